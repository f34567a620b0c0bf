package buyer

import (
	"errors"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

// A meteredDeal sells for up to 0.01 USDC, and is its own facilitator.
type meteredDeal struct {
	*deal
	facilitator *keypair.Full
	extra       upto.Extra
}

func newMeteredDeal(t *testing.T) *meteredDeal {
	d := &meteredDeal{deal: newDeal(t, stellar.Testnet)}
	d.facilitator = d.NewAccount(0)
	d.extra = upto.Extra{
		FeesSponsored: true, Facilitator: stellar.MustAddress(d.facilitator.Address()),
		Contract: stellar.MustAddress(d.Install(d.facilitator.Address(), contract.Wasm)),
	}
	d.terms.Scheme, d.terms.Extra = x402.SchemeUpto, d.extra.JSON()
	return d
}

func (d *meteredDeal) operation(payload x402.Payload, amount int64) xdr.Operation {
	terms, entry, err := upto.Parse(payload.Payload)
	if err != nil {
		d.t.Error(err)
	}
	return terms.Operation(entry.XDR, big.NewInt(amount))
}

func (d *meteredDeal) send(op xdr.Operation) (hash string) {
	envelope, err := d.Prepare(d.facilitator, 100, op)
	if err == nil {
		hash, err = d.Submit(envelope)
	}
	if err != nil {
		d.t.Error(err)
	}
	d.CloseLedger()
	return hash
}

func (d *meteredDeal) sign() *Payment {
	payment, _, err := d.Accept(d.t.Context(), Request{}, x402.PaymentRequired{Accepts: []x402.Requirements{d.terms}})
	if err != nil {
		d.t.Fatal(err)
	}
	return payment
}

func TestTheChargeIsReadFromTheChainAndNotFromTheReceipt(t *testing.T) {
	d := newMeteredDeal(t)
	owner, seller := keypair.MustRandom(), stellar.MustAddress(d.terms.PayTo)
	smartAccount := d.NewSmartAccount(owner.Address())
	d.Mint(d.USDC(), smartAccount, 1_000_000)
	for _, signer := range []Signer{d.Signer, KeySigner{Key: owner, Account: smartAccount}} {
		for _, payTo := range []string{seller.String(), stellar.MuxedAddress(seller.Key(), 7).String(), d.NewSmartAccount(owner.Address())} {
			d.Signer, d.terms.PayTo = signer, payTo
			before := d.Balance(d.USDC(), payTo)
			purchase, err := d.buyFrom(func(w http.ResponseWriter, payload x402.Payload) {
				set(w, x402.HeaderPaymentResponse, x402.SettleResponse{Success: true, Transaction: d.send(d.operation(payload, 70_000)), Amount: "0"})
			})
			if err != nil || purchase.Waived() || !strings.HasPrefix(purchase.Summary(), "0.007 USDC, of up to 0.01 USDC, was paid") || d.Balance(d.USDC(), payTo)-before != 70_000 {
				t.Fatalf("from %.1s to %.1s: got %+v, %v", signer.Address(), payTo, purchase, err)
			}
			if offer := d.OfferOf(purchase.Payment); offer.Price != "up to 0.01 USDC" {
				t.Errorf("a saved payment's price is %q", offer.Price)
			}
		}
	}
}

func TestNothingIsSignedForAnUnknownContract(t *testing.T) {
	d := newMeteredDeal(t)
	budget := d.spy()
	impostor := d.Deploy(func(*soroban.Call) xdr.ScVal { return scval.Void() })
	for _, address := range []string{impostor, d.USDC(), stellar.ContractAddress([32]byte{1}).String()} {
		d.extra.Contract = stellar.MustAddress(address)
		d.terms.Extra = d.extra.JSON()
		_, err := d.buyFrom(func(http.ResponseWriter, x402.Payload) { t.Error("the seller got a payment") })
		if !errors.Is(err, ErrContract) || len(budget.calls) > 0 {
			t.Errorf("got %v, after %v", err, budget.calls)
		}
	}
	both := x402.PaymentRequired{Accepts: []x402.Requirements{d.terms, terms(stellar.Testnet, d.terms.PayTo)}}
	if payment, _, err := d.Accept(t.Context(), Request{}, both); err != nil || payment.Payload.Accepted.Scheme != x402.SchemeExact {
		t.Errorf("with an exact option beside it: got %+v, %v", payment, err)
	}
}

func TestAChargeOfNothingIsOnlyTheSellersWord(t *testing.T) {
	d := newMeteredDeal(t)
	purchase, err := d.buyFrom(func(w http.ResponseWriter, _ x402.Payload) {
		set(w, x402.HeaderPaymentResponse, x402.SettleResponse{Success: true, Amount: "0"})
	})
	if err != nil || !purchase.Waived() || purchase.Outcome.Status != landing.Pending || !strings.Contains(purchase.Summary(), "can collect up to 0.01 USDC") {
		t.Fatalf("got %+v, %v", purchase, err)
	}
	d.send(d.operation(purchase.Payment.Payload, 100_000))
	if outcome, err := d.Confirm(t.Context(), purchase.Payment, "", 0); err != nil || outcome.Status != landing.Landed || outcome.Amount.Int64() != 100_000 {
		t.Errorf("after the seller has collected: got %+v, %v", outcome, err)
	}
}

func TestASmallChargeDoesNotHideALargeOneInTheSameTransaction(t *testing.T) {
	d := newMeteredDeal(t)
	payments := []*Payment{d.sign(), d.sign(), d.sign()}
	var auth []xdr.SorobanAuthorizationEntry
	var calls []*xdr.InvokeContractArgs
	for i, amount := range []int64{1, 90_000, 2} {
		invoke := d.operation(payments[i].Payload, amount).Body.InvokeHostFunctionOp
		auth, calls = append(auth, invoke.Auth...), append(calls, invoke.HostFunction.InvokeContract)
	}
	bundler := d.Deploy(func(c *soroban.Call) xdr.ScVal {
		for _, call := range calls {
			c.Invoke(call.ContractAddress, "settle", call.Args...)
		}
		return scval.Void()
	})
	hash := d.send(soroban.Operation(xdr.InvokeContractArgs{ContractAddress: scval.MustAddress(bundler), FunctionName: "run"}, auth...))
	for i, payment := range payments {
		if outcome, err := d.Confirm(t.Context(), payment, hash, 0); err != nil || outcome.Status != landing.Landed || outcome.Amount.Int64() != 90_000 {
			t.Errorf("payment %d: got %+v, %v", i, outcome, err)
		}
	}
}

func TestAStreamsReceiptComesInItsTrailer(t *testing.T) {
	d := newMeteredDeal(t)
	seller := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get(x402.HeaderPaymentSignature) == "" {
			set(w, x402.HeaderPaymentRequired, x402.PaymentRequired{Version: 2, Accepts: []x402.Requirements{d.terms}})
			w.WriteHeader(http.StatusPaymentRequired)
			return
		}
		w.Header().Set("Trailer", x402.HeaderPaymentResponse)
		_, _ = io.WriteString(w, "tokens")
		set(w, x402.HeaderPaymentResponse, x402.SettleResponse{Success: true, Amount: "0"})
	}))
	defer seller.Close()
	if purchase, err := d.Buyer.Pay(t.Context(), Request{Method: http.MethodGet, URL: seller.URL, Output: io.Discard}); err != nil || !purchase.Waived() {
		t.Errorf("Pay: got %+v, %v", purchase, err)
	}
	response, err := (&http.Client{Transport: d.Buyer}).Get(seller.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || string(body) != "tokens" || response.Trailer.Get(x402.HeaderPaymentResponse) == "" {
		t.Errorf("RoundTrip: got %q with the trailer %v, %v", body, response.Trailer, err)
	}
}
