package buyer

import (
	"errors"
	"io"
	"math/big"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"
	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

func terms(network stellar.Network, payTo string) x402.Requirements {
	return x402.Requirements{
		Scheme: x402.SchemeExact, Network: network.ID, Asset: network.USDC, PayTo: payTo,
		Amount: "100000", MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
	}
}

func on(network stellar.Network, rpc *stellarrpc.Client) *Buyer {
	return &Buyer{Max: "0.01", Chains: []Chain{{Network: network, RPC: rpc, Assets: []stellar.Asset{network.DefaultAsset()}}}}
}

func TestChoose(t *testing.T) {
	t.Parallel()
	b, good := on(stellar.Testnet, nil), terms(stellar.Testnet, stellar.Testnet.USDCIssuer)
	for says, change := range map[string]func(*x402.Requirements){
		"no exact or upto payment": func(r *x402.Requirements) { r.Network = "eip155:8453" },
		"payment on Stellar":       func(r *x402.Requirements) { r.Scheme = "deferred" },
		"settlementContract":       func(r *x402.Requirements) { r.Scheme = x402.SchemeUpto },
		ErrNetwork.Error():         func(r *x402.Requirements) { *r = terms(stellar.Pubnet, r.PayTo) },
		ErrAsset.Error():           func(r *x402.Requirements) { r.Asset, r.Extra = stellar.Pubnet.USDC, []byte(`{"symbol":"USDC"}`) },
		"it is 0.0100001 USDC":     func(r *x402.Requirements) { r.Amount = "100001" },
		"amount is not":            func(r *x402.Requirements) { r.Amount = "-5" },
		"payTo is not":             func(r *x402.Requirements) { r.PayTo = "me" },
		"fees are sponsored":       func(r *x402.Requirements) { r.Extra = []byte(`{"areFeesSponsored":false}`) },
		"maxTimeoutSeconds is ":    func(r *x402.Requirements) { r.MaxTimeoutSeconds = 0 },
	} {
		bad := good
		change(&bad)
		if _, err := b.Choose(Request{}, []x402.Requirements{bad}); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
		if offer, err := b.Choose(Request{}, []x402.Requirements{bad, good}); err != nil || offer.Price != "0.01 USDC" {
			t.Errorf("%s, then a good option: got %v", says, err)
		}
	}
}

func TestNoOfferIsAboveTheLimit(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		limit := rapid.Int64Range(1, 1<<60).Draw(t, "limit")
		amount := max(1, limit+rapid.Int64Range(-2, 2).Draw(t, "over"))
		b, option := on(stellar.Testnet, nil), terms(stellar.Testnet, stellar.Testnet.USDCIssuer)
		b.Chains[0].Assets[0].Decimals = rapid.IntRange(0, 18).Draw(t, "decimals")
		b.Max, option.Amount = stellar.FormatUnits(big.NewInt(limit), b.Chains[0].Assets[0].Decimals), strconv.FormatInt(amount, 10)
		if _, err := b.Choose(Request{}, []x402.Requirements{option}); errors.Is(err, ErrPrice) != (amount > limit) || (err == nil) != (amount <= limit) {
			t.Fatalf("%d under a limit of %s: got %v", amount, b.Max, err)
		}
	})
}

func TestABuyerHeldToAListingPaysOnlyItsPayeeAndAtMostItsPrice(t *testing.T) {
	t.Parallel()
	owner := stellar.Testnet.USDCIssuer
	muxed, _ := xdr.MuxedAccountFromAccountId(owner, 7)
	payees := []string{owner, stellar.Pubnet.USDCIssuer, muxed.Address()}
	seeded.Check(t, func(t *rapid.T) {
		b, listed := on(stellar.Testnet, nil), terms(stellar.Testnet, owner)
		listed.Amount = "5"
		b.Listed = []x402.Requirements{listed}
		accepts := rapid.SliceOfN(rapid.Custom(func(t *rapid.T) x402.Requirements {
			option := terms(stellar.Testnet, rapid.SampledFrom(payees).Draw(t, "payee"))
			option.Amount = strconv.Itoa(rapid.IntRange(4, 6).Draw(t, "amount"))
			return option
		}), 1, 4).Draw(t, "accepts")

		offer, err := b.Choose(Request{}, accepts)
		switch first := slices.IndexFunc(accepts, func(o x402.Requirements) bool { return o.PayTo == owner && o.Amount != "6" }); {
		case first >= 0 && (err != nil || !reflect.DeepEqual(offer.Requirements, accepts[first])):
			t.Fatalf("took %+v, want option %d: %v", offer.Requirements, first, err)
		case first < 0 && !errors.Is(err, ErrUnlisted) && !errors.Is(err, ErrListedPrice):
			t.Fatalf("got %+v, %v", offer.Requirements, err)
		}
	})
}

func TestLifetimeIsWithinWhatTheOfficialFacilitatorAllows(t *testing.T) {
	t.Parallel()
	week := protocol.GetHealthResponse{OldestLedger: 1, LatestLedger: 120_961, OldestLedgerCloseTime: 1, LatestLedgerCloseTime: 1 + 120_960*56/10}
	// At 5.6 s a ledger it allows a sixth of the timeout, and two more. Older nodes give no close times.
	for _, health := range []protocol.GetHealthResponse{week, {OldestLedger: 1, LatestLedger: 120_961}} {
		for seconds, want := range map[int]uint32{1: 1, 60: 10, 300: 50, 1 << 40: 50} {
			if got := Lifetime(seconds, health); got != want {
				t.Errorf("%d s: got %d ledgers, want %d", seconds, got, want)
			}
		}
	}
}

// A deal is a buyer and a seller who settles by hand.
type deal struct {
	*sandboxtest.Sandbox
	*Buyer
	t     *testing.T
	terms x402.Requirements
}

func newDeal(t *testing.T, network stellar.Network, options ...sandboxtest.Option) *deal {
	t.Parallel()
	return openDeal(t, network, options...)
}

func openDeal(t *testing.T, network stellar.Network, options ...sandboxtest.Option) *deal {
	d := &deal{Sandbox: sandboxtest.Start(t, append(options, sandboxtest.Manual)...), t: t}
	rpc, err := stellarrpc.New(d.Passphrase(), d.URL)
	if err != nil {
		t.Fatal(err)
	}
	d.Buyer, d.terms = on(network, rpc), terms(network, d.NewAccount(0).Address())
	d.Signer = KeySigner{Key: d.NewAccount(1_000_000)}
	return d
}

func envelopeOf(payload x402.Payload) (envelope xdr.TransactionEnvelope) {
	_ = xdr.SafeUnmarshalBase64(payload.Transaction(), &envelope)
	return envelope
}

func (d *deal) settle(payload x402.Payload) string {
	hash, err := d.Land(envelopeOf(payload))
	if err != nil {
		d.t.Error(err)
	}
	d.CloseLedger()
	return hash
}

func (d *deal) buyFrom(whenPaid func(http.ResponseWriter, x402.Payload)) (*Purchase, error) {
	seller := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var payload x402.Payload
		if x402.DecodeHeader(r.Header.Get(x402.HeaderPaymentSignature), &payload) == nil {
			whenPaid(w, payload)
			return
		}
		set(w, x402.HeaderPaymentRequired, x402.PaymentRequired{
			Version: 2, Resource: x402.Resource{URL: "https://shop.example/a"}, Accepts: []x402.Requirements{d.terms}, Extensions: []byte(`{"bazaar":{}}`),
		})
		w.WriteHeader(http.StatusPaymentRequired)
	}))
	defer seller.Close()
	return d.Buyer.Pay(d.t.Context(), Request{Method: http.MethodPost, URL: seller.URL})
}

func set(w http.ResponseWriter, name string, value any) {
	encoded, _ := x402.EncodeHeader(value)
	w.Header().Set(name, encoded)
}

func TestPaySaysPaidOnlyOfWhatIsOnChain(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	var earlier string
	purchase, err := d.buyFrom(func(w http.ResponseWriter, payload x402.Payload) {
		if string(payload.Extensions) != `{"bazaar":{}}` || !strings.Contains(string(payload.Resource), "shop.example") || envelopeOf(payload).V1.Tx.Ext.SorobanData == nil || envelopeOf(payload).TimeBounds() == nil {
			t.Errorf("the payment is %+v", payload)
		}
		earlier = d.settle(payload)
		set(w, x402.HeaderPaymentResponse, x402.SettleResponse{Success: true, Transaction: "not a hash"})
		_, _ = io.WriteString(w, "goods")
	})
	if err != nil || !purchase.Paid() || purchase.Outcome.Hash != earlier || string(purchase.Response.Body) != "goods" {
		t.Fatalf("got %+v, %v", purchase, err)
	}

	purchase, _ = d.buyFrom(func(w http.ResponseWriter, payload x402.Payload) {
		a, _ := (&Payment{Payload: payload}).Authorization()
		d.CloseLedgers(int(a.Expiration - d.Latest().Sequence))
		set(w, x402.HeaderPaymentResponse, x402.SettleResponse{Success: true, Transaction: earlier})
	})
	if purchase.Outcome.Status != landing.Expired {
		t.Errorf("an earlier payment's receipt: got %+v", purchase.Outcome)
	}
}

func TestAFailureSaysWhatBecameOfTheMoney(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	for says, seller := range map[string]func(http.ResponseWriter, x402.Payload){
		"HTTP 500; 0.01 USDC was paid in transaction": func(w http.ResponseWriter, payload x402.Payload) {
			d.settle(payload)
			w.WriteHeader(http.StatusInternalServerError)
		},
		"refused the payment (no_thanks); no payment is confirmed, but the seller can collect": func(w http.ResponseWriter, _ x402.Payload) {
			set(w, x402.HeaderPaymentRequired, x402.PaymentRequired{Version: 2, Error: "no_thanks"})
			w.WriteHeader(http.StatusPaymentRequired)
		},
		`redirects to "/elsewhere", which is not followed`: func(w http.ResponseWriter, _ x402.Payload) {
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(http.StatusTemporaryRedirect)
		},
	} {
		if _, err := d.buyFrom(seller); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want %q", err, says)
		}
	}
	d.Signer = KeySigner{Key: d.NewAccount(1)}
	if _, err := d.buyFrom(nil); err == nil || !strings.Contains(err.Error(), "balance is too low") {
		t.Errorf("a poor payer: got %v", err)
	}
}

func TestALostAnswerIsAskedForWithTheSamePayment(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	var first atomic.Value
	purchase, err := d.buyFrom(func(_ http.ResponseWriter, payload x402.Payload) {
		if first.CompareAndSwap(nil, payload.Transaction()) {
			d.settle(payload)
			panic(http.ErrAbortHandler)
		} else if first.Load() != payload.Transaction() {
			t.Error("a second payment was signed")
		}
	})
	if err != nil || !purchase.Paid() || d.Balance(d.USDC(), d.terms.PayTo) != 100_000 {
		t.Errorf("got %v", err)
	}
}

func TestAPendingPaymentIsSentUntilTheSellerDecides(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	var calls atomic.Int32
	purchase, err := d.buyFrom(func(w http.ResponseWriter, payload x402.Payload) {
		switch calls.Add(1) {
		case 1:
			w.WriteHeader(http.StatusBadGateway)
		case 2:
			set(w, x402.HeaderPaymentResponse, x402.SettleResponse{ErrorReason: "settlement_pending"})
			w.WriteHeader(http.StatusPaymentRequired)
		case 3:
			d.settle(payload)
			set(w, x402.HeaderPaymentRequired, x402.PaymentRequired{Version: 2, Error: "settle_exact_stellar_settlement_in_progress"})
			w.WriteHeader(http.StatusPaymentRequired)
		default:
			_, _ = io.WriteString(w, "goods")
		}
	})
	if err != nil || !purchase.Paid() || string(purchase.Response.Body) != "goods" {
		t.Errorf("got %v after %d calls", err, calls.Load())
	}
}

func TestAnOutageDoesNotDecideAPendingPayment(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	var calls atomic.Int32
	purchase, err := d.buyFrom(func(w http.ResponseWriter, payload x402.Payload) {
		switch calls.Add(1) {
		case 1:
			d.settle(payload)
			set(w, x402.HeaderPaymentResponse, x402.SettleResponse{ErrorReason: "settlement_pending"})
			w.WriteHeader(http.StatusPaymentRequired)
		case 2:
			set(w, x402.HeaderPaymentRequired, x402.PaymentRequired{Version: 2, Error: "unexpected_verify_error"})
			w.WriteHeader(http.StatusPaymentRequired)
		case 3:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			_, _ = io.WriteString(w, "goods")
		}
	})
	if err != nil || !purchase.Paid() || string(purchase.Response.Body) != "goods" {
		t.Errorf("got %v after %d calls", err, calls.Load())
	}
}

func TestAnEnvelopeCannotBeRebuiltFromTheChain(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	sequences := map[xdr.SequenceNumber]bool{}
	for range 2 {
		payment, _, err := d.Accept(t.Context(), Request{URL: "https://shop.example"}, x402.PaymentRequired{Accepts: []x402.Requirements{d.terms}})
		if err != nil {
			t.Fatal(err)
		}
		sequences[envelopeOf(payment.Payload).V1.Tx.SeqNum] = true
	}
	if len(sequences) != 2 {
		t.Errorf("the sequence numbers are %v", sequences)
	}
}

func TestATokenThatWantsMoreThanItsTransferGetsNoSignature(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	usdc := stellar.MustAddress(d.USDC()).ScAddress()
	d.terms.Asset = d.Deploy(func(call *soroban.Call) xdr.ScVal {
		call.RequireAuth(*call.Args[0].Address)
		return call.Invoke(usdc, "transfer", call.Args...)
	})
	d.Chains[0].Assets[0].Contract = d.terms.Asset
	if purchase, err := d.buyFrom(nil); purchase != nil || err == nil {
		t.Errorf("got %+v, %v", purchase, err)
	}
}

func TestPubnetIsPaidOnlyOverHTTPS(t *testing.T) {
	d := newDeal(t, stellar.Pubnet, sandboxtest.Pubnet)
	challenge := x402.PaymentRequired{Accepts: []x402.Requirements{d.terms}}
	for from, allowed := range map[string]bool{"https://shop.example": true, "http://127.0.0.1:1": true, "http://shop.example": false} {
		if _, _, err := d.Accept(t.Context(), Request{URL: from}, challenge); (err == nil) != allowed {
			t.Errorf("%s: got %v", from, err)
		}
	}
}
