package batch

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestCallsAreSummedByRouteAndSenderAndCiteTheWholeTransfer(t *testing.T) {
	w, r, b := begin(t)
	const key = "key:0123"
	// The buyer echoes one resource throughout, whatever it is served.
	for i, call := range []struct{ subject, route string }{{key, "/rain/:city"}, {key, "/rain/:city"}, {key, "/wind/:city"}, {"key:4567", "/wind/:city"}} {
		p := b.call()
		p.caller = access.Caller{Subject: call.subject}
		request := r.verify(p).request()
		request.Served = x402.Served{Method: "GET", URL: fmt.Sprint("https://api.example/any/", i), Route: call.route}.Header()
		if response, _ := r.facilitator.Settle(t.Context(), request, p.caller, ""); !response.Success {
			t.Fatalf("got %+v", response)
		}
	}
	for seller, calls := range map[string]int64{w.seller.Address(): 5, key: 3} {
		got, err := Unredeemed(t.Context(), w.db, stellar.Testnet.ID, seller)
		if want := []Earnings{{w.USDC(), calls, fmt.Sprint(calls * price)}}; err != nil || !slices.Equal(got, want) {
			t.Errorf("%s has earned %v (%v), want %v", seller, got, err, want)
		}
	}

	w.pass(10 * time.Minute)
	w.untilRedeemed(5, 5*price)
	var sales []store.Payment
	w.check(pgx.BeginFunc(t.Context(), w.db, func(tx pgx.Tx) error {
		ids, err := store.TakeChanges(t.Context(), tx, 100)
		w.check(err)
		sales, err = ReadChanged(t.Context(), tx, ids)
		return err
	}))
	var got []string
	for _, sale := range sales {
		var served x402.Served
		_ = x402.DecodeHeader(string(sale.Served), &served)
		got = append(got, fmt.Sprint(sale.Amount, " ", sale.Calls, " ", served.Route))
		if cited, err := LoadSale(t.Context(), w.db, sale.ID); err != nil || cited.Amount != fmt.Sprint(5*price) {
			t.Errorf("the catalog would cite %s (%v), which is no transfer on the chain", cited.Amount, err)
		}
	}
	if slices.Sort(got); !slices.Equal(got, []string{"10000 1 ", "10000 1 /wind/:city", "10000 1 /wind/:city", "20000 2 /rain/:city"}) {
		t.Errorf("got %q", got)
	}
}
