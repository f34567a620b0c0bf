package batch

import (
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestALossOfCommitsChargesNobodyTwice(t *testing.T) {
	t.Parallel()
	pair := pgtest.NewPair(t)
	w := worldOn(t, pair.URL)
	w.settings.RedeemAt = "0.004"
	r := w.start()
	b := r.open()
	inFlight, keyed := r.verify(b.call()), r.verify(b.call().keyed("secret"))

	// The standby never hears of four charges, nor of the redemption of the first three.
	pair.Cut()
	redeemed, forgotten := b.call(), b.call()
	r.settle(inFlight)
	r.pay(redeemed)
	r.settle(keyed)
	w.untilRedeemed(4, 4*price)
	r.pay(forgotten)
	pair.Failover()
	w.db.Reset()
	waitfor.True(t, "the loss to be noticed", func() bool {
		state, err := postgres.ReadState(t.Context(), w.db)
		return err == nil && time.Since(state.LostAt) > 0 && time.Since(state.LostAt) < time.Hour
	})

	for _, used := range []payment{inFlight, keyed, redeemed, forgotten} {
		r.unsettled(used, x402.CodeVoucherExpired)
	}
	r.invalid(forgotten, x402.CodeVoucherExpired)
	r.pay(b.call())
	r.pay(b.refund())
	// Of six calls, the forgotten one is forfeited.
	if paid := w.Balance(w.USDC(), w.seller.Address()); paid != 5*price || b.balance() != funds-paid {
		t.Errorf("the seller holds %d, and the buyer %d", paid, b.balance())
	}
}

func TestTheWitnessIsToldOfEachSuccessAndNoOther(t *testing.T) {
	changeOf := func(id channel.CallID, token string, rule func(*entry) error) *change {
		return &change{attempt: &attempt{request: &request{Payload: channel.Payload{Voucher: channel.Voucher{CallID: id}}}, token: []byte(token)}, rule: rule}
	}
	look := func(*entry) error { return nil }
	old, fresh := channel.CallID{1}, channel.CallID{2}
	changes := []*change{
		changeOf(fresh, "first", func(e *entry) error { e.call = &call{collector: []byte("first")}; return nil }),
		changeOf(old, "repeat", look),
		changeOf(old, "stranger", look),
	}
	rows := lockAndRead(new(pgx.Batch), stellar.Testnet, changes, moment{})
	rows.calls[callKey{call: old}] = &call{collector: []byte("repeat")}
	for _, c := range changes {
		if err := rows.apply(c, moment{}); err != nil {
			t.Fatal(err)
		}
	}
	if !slices.Equal(rows.successes, []*attempt{changes[0].attempt, changes[1].attempt}) {
		t.Errorf("got %d successes, want the new one and the repeat", len(rows.successes))
	}
}
