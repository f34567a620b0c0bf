//go:build slow

package batch

import (
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/x402"
)

// This starts a primary and a standby of its own.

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
