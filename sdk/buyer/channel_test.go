package buyer

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/batch/contract"
	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const channelPrice = 100_000

// A channelDeal sells through a payment channel, and then under exact. It is its own facilitator, and not always an honest one.
type channelDeal struct {
	*deal
	facilitator *keypair.Full
	request     Request
	budget      countingBudget

	mu      sync.Mutex
	extra   channel.Extra
	highest channel.Voucher
	// answer is given each voucher, after it has been noted in highest.
	answer func(http.ResponseWriter, channel.Payload)
}

// A countingBudget allows so many reservations of deposits.
type countingBudget struct{ deposits, most atomic.Int32 }

func (*countingBudget) Check(Spend) error                             { return nil }
func (*countingBudget) Record(landing.Authorization, landing.Outcome) {}
func (c *countingBudget) Reserve(_ context.Context, spend Spend) error {
	if spend.Deposit && c.deposits.Add(1) > c.most.Load() {
		return errors.New("no more deposits")
	}
	return nil
}

func newChannelDeal(t *testing.T) *channelDeal {
	d := &channelDeal{deal: newDeal(t, stellar.Testnet)}
	d.facilitator, d.Channels, d.Budget, d.answer = d.NewAccount(0), &Channels{Key: sessionKey}, &d.budget, d.serve
	d.budget.most.Store(1)
	d.extra = channel.Extra{VoucherManager: channel.ManagedByFacilitator, Terms: channel.Terms{
		FeesSponsored: true, WithdrawDelay: 3600, ReceiverAuthorizer: stellar.MustAddress(d.facilitator.Address()),
		Contract: stellar.MustAddress(d.Install(d.facilitator.Address(), contract.Wasm)),
	}}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		d.mu.Lock()
		defer d.mu.Unlock()
		var payment x402.Payload
		if x402.DecodeHeader(r.Header.Get(x402.HeaderPaymentSignature), &payment) != nil {
			d.refuse(w, "", channel.Correction{})
		} else if payload, err := channel.ParsePayload(payment.Payload); err != nil {
			set(w, x402.HeaderPaymentResponse, x402.SettleResponse{Success: true, Transaction: d.settle(payment)})
		} else {
			if payload.Voucher.MaxClaimable.Exceeds(d.highest.MaxClaimable) {
				d.highest = payload.Voucher
			}
			d.answer(w, payload)
		}
	}))
	t.Cleanup(server.Close)
	d.request = Request{Method: http.MethodGet, URL: server.URL}
	return d
}

func (d *channelDeal) option(correction channel.Correction) x402.Requirements {
	option, extra := d.terms, d.extra
	extra.Correction = correction
	option.Scheme, option.Extra = x402.SchemeBatch, extra.JSON()
	return option
}

func (d *channelDeal) refuse(w http.ResponseWriter, reason string, correction channel.Correction) {
	set(w, x402.HeaderPaymentRequired, x402.PaymentRequired{Version: 2, Error: reason, Accepts: []x402.Requirements{d.terms, d.option(correction)}})
	w.WriteHeader(http.StatusPaymentRequired)
}

func (d *channelDeal) serve(w http.ResponseWriter, payload channel.Payload) {
	receipt := x402.SettleResponse{Success: true}
	if deposit := payload.Deposit; deposit != nil {
		c := channel.New(stellar.Testnet, d.extra.Contract, payload.Config)
		entry, entryErr := deposit.Entry(c)
		envelope, err := d.Prepare(d.facilitator, 100, soroban.Operation(c.Deposit(deposit.Amount).Args, entry.XDR))
		if err == nil {
			receipt.Transaction, err = d.Submit(envelope)
		}
		if d.CloseLedger(); entryErr != nil || err != nil {
			d.t.Error(entryErr, err)
		}
	}
	set(w, x402.HeaderPaymentResponse, receipt)
}

func (d *channelDeal) answerWith(answer func(http.ResponseWriter, channel.Payload)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.answer = answer
}

func (d *channelDeal) open(deposit string) channel.ID {
	d.t.Helper()
	purchase, err := d.OpenChannel(d.t.Context(), d.request, deposit)
	if err != nil || purchase.Deposited() != deposit+" USDC" {
		d.t.Fatalf("got %+v, %v", purchase, err)
	}
	return purchase.Channel.ID
}

func (d *channelDeal) buy() (*Purchase, error) { return d.Buyer.Pay(d.t.Context(), d.request) }

func (d *channelDeal) wantSignedAtMost(calls int64) {
	d.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.highest.MaxClaimable.Exceeds(channel.Units(calls * channelPrice)) {
		d.t.Errorf("the seller holds a voucher for %s, after %d calls", d.highest.MaxClaimable, calls)
	}
}

func TestRefusingVouchersGetsASellerNoMoreThanServingThem(t *testing.T) {
	d := newChannelDeal(t)
	d.open("0.1")
	d.answerWith(func(w http.ResponseWriter, _ channel.Payload) {
		d.refuse(w, x402.CodeCumulativeMismatch, claiming(d.highest))
	})
	var calls sync.WaitGroup
	for range 4 {
		calls.Go(func() {
			if purchase, err := d.buy(); err == nil || purchase.Paid() || !strings.Contains(err.Error(), "it holds a voucher for 0.01 USDC") {
				t.Errorf("got %+v, %v", purchase, err)
			}
		})
	}
	calls.Wait()
	d.wantSignedAtMost(5)
	if paid := d.Balance(d.USDC(), d.terms.PayTo); paid != 0 {
		t.Errorf("the seller was also paid %d under exact", paid)
	}
}

func TestACorrectionNeedsTheBuyersOwnSignature(t *testing.T) {
	d := newChannelDeal(t)
	d.open("0.1")
	d.answerWith(func(w http.ResponseWriter, payload channel.Payload) {
		payload.Voucher.MaxClaimable = channel.Units(8 * channelPrice)
		d.refuse(w, x402.CodeCumulativeMismatch, claiming(payload.Voucher))
	})
	if _, err := d.buy(); !errors.Is(err, channel.ErrUnproven) {
		t.Errorf("got %v", err)
	}
	d.answerWith(d.serve)
	if _, err := d.buy(); err != nil {
		t.Error(err)
	}
	d.wantSignedAtMost(2)
}

func TestOnlyTheChainOpensAChannelAndAnUnusedDepositIsSentAgain(t *testing.T) {
	d := newChannelDeal(t)
	d.answerWith(func(w http.ResponseWriter, _ channel.Payload) {
		set(w, x402.HeaderPaymentResponse, x402.SettleResponse{Success: true, Amount: "500000"})
	})
	opening, err := d.OpenChannel(t.Context(), d.request, "0.05")
	if err == nil || !strings.Contains(err.Error(), "a deposit of 0.05 USDC can land until ledger") {
		t.Fatalf("got %v", err)
	}
	if _, err := d.CloseChannel(t.Context(), opening.Channel.ID, Closing{}); err == nil || !strings.Contains(err.Error(), "a deposit can land") {
		t.Errorf("closing gave %v", err)
	}
	if purchase, err := d.buy(); err != nil || purchase.Channel != nil {
		t.Errorf("got %+v, %v; want an exact payment", purchase, err)
	}
	d.answerWith(d.serve)
	d.open("0.05")
}

func TestAChannelOutlivesAProcessThatDiedToppingItUp(t *testing.T) {
	d := newChannelDeal(t)
	d.budget.most.Store(3)
	id := d.open("0.01")
	dying := d.request
	dying.Save = func(*Payment) error { runtime.Goexit(); return nil }
	var process sync.WaitGroup
	process.Go(func() { _, _ = d.Buyer.Pay(t.Context(), dying) })
	process.Wait()
	if _, err := d.Channels.updateAccount(id, func(a *ChannelAccount) {
		a.Tally.LastSigned, a.DepositingUntil = a.Tally.LastSigned-time.Hour.Milliseconds(), time.Time{}
	}); err != nil {
		t.Fatal(err)
	}
	if p, err := d.buy(); err != nil || p.Channel == nil {
		t.Errorf("an hour later, a call did not use the channel: %v", err)
	}
}

func TestATopUpThatTheBudgetRefusesLeavesTheOtherOptions(t *testing.T) {
	d := newChannelDeal(t)
	d.open("0.02")
	for i, throughChannel := range []bool{true, false} {
		if purchase, err := d.buy(); err != nil || !purchase.Paid() || (purchase.Channel != nil) != throughChannel {
			t.Errorf("call %d: got %+v, %v", i, purchase, err)
		}
	}
	d.wantSignedAtMost(2)
}

func TestAChannelIsChosenOnlyOnItsOwnTermsAndAtNoHigherPrice(t *testing.T) {
	d := newChannelDeal(t)
	d.open("0.05")
	same, cheap := d.option(channel.Correction{}), d.terms
	cheap.Amount = "99999"
	otherPayee := same
	otherPayee.PayTo = d.facilitator.Address()
	d.extra.WithdrawDelay++
	for name, tt := range map[string]struct {
		accepts []x402.Requirements
		want    string
	}{
		"the same price": {[]x402.Requirements{d.terms, same}, x402.SchemeBatch},
		"a higher price": {[]x402.Requirements{same, cheap}, x402.SchemeExact},
		"another payee":  {[]x402.Requirements{otherPayee, d.terms}, x402.SchemeExact},
		"another delay":  {[]x402.Requirements{d.option(channel.Correction{}), d.terms}, x402.SchemeExact},
	} {
		if offer, err := d.Choose(Request{}, tt.accepts); err != nil || offer.Requirements.Scheme != tt.want {
			t.Errorf("%s: took %q, want %s: %v", name, offer.Requirements.Scheme, tt.want, err)
		}
	}
	if _, err := d.Choose(Request{}, []x402.Requirements{otherPayee}); !errors.Is(err, ErrNoChannel) {
		t.Errorf("with no other option: got %v", err)
	}
}

func TestNothingIsDepositedWithAnUnknownContract(t *testing.T) {
	d := newChannelDeal(t)
	d.extra.Contract = stellar.MustAddress(d.XLM())
	if _, err := d.OpenChannel(t.Context(), d.request, "0.05"); !errors.Is(err, ErrContract) || d.budget.deposits.Load() != 0 {
		t.Errorf("got %v", err)
	}
	d.wantSignedAtMost(0)
}

func TestASmartAccountWithdrawsAloneAfterTheDelay(t *testing.T) {
	d, owner := newChannelDeal(t), keypair.MustRandom()
	account, feePayer := d.NewSmartAccount(owner.Address()), d.NewAccount(0)
	d.Mint(d.USDC(), account, 10*channelPrice)
	d.Signer = KeySigner{Key: owner, Account: account}
	id := d.open("0.1")
	withdraw := func() Closed {
		t.Helper()
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		go func() {
			for sleep(ctx, 10*time.Millisecond) == nil {
				if d.Queued() > 0 {
					d.CloseLedger()
				}
			}
		}()
		closed, err := d.Withdraw(ctx, id, feePayer)
		if err != nil {
			t.Fatal(err)
		}
		return closed
	}

	begun := withdraw()
	if early := withdraw(); begun.WithdrawAt.IsZero() || !early.WithdrawAt.Equal(begun.WithdrawAt) || d.Balance(d.USDC(), account) != 0 {
		t.Fatalf("got %+v, and then %+v", begun, early)
	}
	if _, err := d.OpenChannel(t.Context(), d.request, "0.1"); !errors.Is(err, errWithdrawing) {
		t.Errorf("opening it meanwhile: got %v", err)
	}
	d.AdvanceTime(time.Hour)
	d.CloseLedger()
	if closed := withdraw(); !closed.WithdrawAt.IsZero() || closed.Refunded.Cmp(channel.Units(10*channelPrice)) != 0 || d.Balance(d.USDC(), account) != 10*channelPrice {
		t.Errorf("got %+v, and a balance of %d", closed, d.Balance(d.USDC(), account))
	}
}

func TestAnEmptyChannelIsNotClosedWhileItsWithdrawalRuns(t *testing.T) {
	d := newChannelDeal(t)
	id := d.open("0.1")
	record, _ := d.Channels.store().Channel(id)
	c, err := record.Terms.Channel()
	if err != nil {
		t.Fatal(err)
	}
	// The buyer began to withdraw, and the seller then redeemed all that was left.
	d.EditEntry(c.Key(), func(entry *ledger.Entry) {
		state := **entry.Data.ContractData.Val.Vec
		state[1], state[3] = state[0], xdr.ScVal{Type: xdr.ScValTypeScvU64, U64: new(xdr.Uint64(noon.Unix()))}
	})
	if closed, err := d.CloseChannel(t.Context(), id, Closing{}); err != nil || !closed.WithdrawAt.Equal(noon.Add(time.Hour)) {
		t.Errorf("got %+v, %v; want the end of the delay", closed, err)
	}
}
