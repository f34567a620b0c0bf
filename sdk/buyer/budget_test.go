package buyer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

var errTooMuch = errors.New("too much")

// A spy is a budget and a signer that notes each call.
type spy struct {
	Signer
	most     int64
	refusal  error // of Reserve
	calls    []string
	reserved Spend
}

func (d *deal) spy() *spy {
	s := &spy{Signer: d.Signer, most: 100_000}
	d.Signer, d.Budget, d.Max = s, s, ""
	return s
}

func (s *spy) Check(spend Spend) error {
	if spend.Amount.Int64() > s.most {
		return errTooMuch
	}
	return nil
}

func (s *spy) Reserve(_ context.Context, spend Spend) error {
	s.calls, s.reserved = append(s.calls, "reserve"), spend
	return s.refusal
}

func (s *spy) Record(a landing.Authorization, outcome landing.Outcome) {
	if fmt.Sprint(a) != fmt.Sprint(s.reserved.Authorization) {
		s.calls = append(s.calls, "not what was reserved")
	}
	s.calls = append(s.calls, map[landing.Status]string{landing.Landed: "landed", landing.Expired: "expired"}[outcome.Status])
}

func (s *spy) SignAuthorization(ctx context.Context, network stellar.Network, entry xdr.SorobanAuthorizationEntry) (xdr.ScVal, error) {
	s.calls = append(s.calls, "sign")
	return s.Signer.SignAuthorization(ctx, network, entry)
}

func (s *spy) expect(t *testing.T, calls ...string) {
	t.Helper()
	if !slices.Equal(s.calls, calls) {
		t.Errorf("the calls are %q, want %q", s.calls, calls)
	}
	s.calls = nil
}

func TestABudgetThatRefusesAnOptionIsOfferedTheNext(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	budget, costly := d.spy(), d.terms
	costly.Amount = "100001"
	if offer, err := d.Choose(Request{}, []x402.Requirements{costly, d.terms}); err != nil || offer.Price != "0.01 USDC" {
		t.Errorf("got %+v, %v", offer, err)
	}
	if _, err := d.Choose(Request{}, []x402.Requirements{costly, terms(stellar.Pubnet, costly.PayTo)}); !errors.Is(err, ErrBudget) || !errors.Is(err, errTooMuch) {
		t.Errorf("got %v", err)
	}
	budget.expect(t)

	d.Budget = nil
	if _, err := d.Choose(Request{}, []x402.Requirements{d.terms}); err == nil {
		t.Error("a buyer with neither a budget nor a limit took an offer")
	}
}

func TestNothingIsSignedBeforeItIsReserved(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	budget := d.spy()
	b := d.Buyer
	offer, _ := b.Choose(Request{}, []x402.Requirements{d.terms})
	for _, sign := range []func(context.Context, Offer) (*Payment, error){b.Sign, b.SignUnsimulated} {
		budget.refusal = errTooMuch
		if _, err := sign(t.Context(), offer); !errors.Is(err, ErrBudget) || !errors.Is(err, errTooMuch) {
			t.Errorf("got %v", err)
		}
		budget.expect(t, "reserve")

		budget.refusal = nil
		if _, err := sign(t.Context(), offer); err != nil {
			t.Error(err)
		}
		budget.expect(t, "reserve", "sign")
	}
}

func TestOnlyAFinalOutcomeIsRecorded(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	budget := d.spy()
	url := d.serve(d.charge(goods))
	if _, err := d.Buyer.Pay(t.Context(), Request{URL: url}); err != nil || budget.reserved.Request.URL != url {
		t.Errorf("reserved %+v: %v", budget.reserved, err)
	}
	budget.expect(t, "reserve", "sign", "landed")

	kept, _ := d.buyFrom(func(http.ResponseWriter, x402.Payload) {})
	budget.expect(t, "reserve", "sign")
	d.CloseLedgers(int(budget.reserved.Expiration - d.Latest().Sequence))
	if _, err := d.Confirm(t.Context(), kept.Payment, "", 0); err != nil {
		t.Error(err)
	}
	budget.expect(t, "expired")
}

func TestAPaymentThatCannotBeSavedIsNotSent(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	full := errors.New("the disk is full")
	purchase, err := d.Buyer.Pay(t.Context(), Request{URL: d.serve(d.charge(goods)), Save: func(*Payment) error { return full }})
	if purchase != nil || !errors.Is(err, full) || d.received() != 0 {
		t.Errorf("got %+v, %v", purchase, err)
	}
}

func TestAResumedRequestSendsTheSavedPayment(t *testing.T) {
	d := newDeal(t, stellar.Testnet)
	budget := d.spy()
	var seller atomic.Pointer[http.HandlerFunc]
	var saved []byte
	request := Request{URL: d.serve(func(w http.ResponseWriter, r *http.Request) { (*seller.Load())(w, r) })}
	request.Save = func(payment *Payment) (err error) {
		saved, err = json.Marshal(payment)
		return err
	}
	var first atomic.Value
	whenPaid := func(status int, settles bool) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			payload, paid := d.paymentIn(w, r)
			if !paid {
				return
			}
			if header := r.Header.Get(x402.HeaderPaymentSignature); !first.CompareAndSwap(nil, header) && first.Load() != header {
				t.Error("another payment was sent")
			}
			if settles {
				d.settle(payload)
			}
			w.WriteHeader(status)
		}
	}
	for _, step := range []struct {
		name             string
		seller           http.HandlerFunc
		paid, unfinished bool
	}{
		{"an outage", whenPaid(503, false), false, true},
		{"a refusal of a payment that can still land", whenPaid(402, false), false, true},
		{"settled and not served", whenPaid(500, true), true, false},
		{"a failure before the payment is asked for", http.NotFound, true, true},
		{"no answer", func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }, true, true},
		{"served", whenPaid(200, false), true, false},
		{"a refusal of a spent payment", whenPaid(402, false), true, false},
	} {
		seller.Store(&step.seller)
		purchase, err := d.Buyer.Pay(t.Context(), request)
		if purchase == nil || (err == nil) != (step.name == "served") || purchase.Paid() != step.paid || purchase.IsUnfinished() != step.unfinished || purchase.Offer.Price != "0.01 USDC" {
			t.Fatalf("%s: got %+v, %v", step.name, purchase, err)
		}
		request.Resume = nil
		if err := json.Unmarshal(saved, &request.Resume); err != nil {
			t.Fatal(err)
		}
	}
	budget.calls = slices.Compact(budget.calls)
	budget.expect(t, "reserve", "sign", "landed")

	if unanswered := (Purchase{Payment: request.Resume}); !unanswered.IsUnfinished() {
		t.Error("a purchase with no response is finished")
	}
}
