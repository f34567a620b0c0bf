package batch

import (
	"context"
	"testing"
	"time"

	"github.com/souk402/souk/sdk/x402"
)

// In these, a replica starts with other settings or on another network than its calls began with.

func TestARaisedDelayRefusesOnlyNewCalls(t *testing.T) {
	w, r, b := begin(t)
	verified, charged := r.verify(b.call()), r.verify(b.call().keyed("secret"))
	r.settle(charged)
	r.stop()
	w.settings.WithdrawDelaySeconds *= 2
	r = w.start()
	for _, p := range []payment{verified, charged} {
		if got := r.trySettle(p); !got.Success {
			t.Errorf("got %s", got.ErrorReason)
		}
	}
	r.invalid(b.call(), x402.CodeDelayMismatch)
	r.invalid(b.call().depositing(deposit), x402.CodeDelayMismatch)
	r.unsettled(b.call(), x402.CodeDelayMismatch)
}

func TestARaisedMinimumStillAnswersForADepositThatWasSent(t *testing.T) {
	w := newWorld(t)
	r := w.start()
	p := r.verify(r.newBuyer().call().depositing(deposit).keyed("secret"))
	r.holdBack()
	ctx, hangUp := context.WithCancel(t.Context())
	left := make(chan struct{})
	go func() {
		defer close(left)
		_, _ = r.facilitator.Settle(ctx, p.request(), p.caller, p.idempotencyKey)
	}()
	w.until(`payments WHERE state = 'pending'`)
	hangUp()
	<-left
	r.stop()

	w.settings.MinDeposit = "0.2"
	r = w.start()
	w.until(`payments WHERE state = 'settled'`)
	if got := r.trySettle(p); !got.Success || got.Transaction == "" {
		t.Errorf("got %+v", got)
	}
}

func TestTheMarginForBuyersDoesNotStopPayouts(t *testing.T) {
	w, r, b := begin(t)
	r.stop()
	w.margin = 250
	w.start().pay(b.refund())
	if paid := w.Balance(w.USDC(), w.seller.Address()); paid != price {
		t.Errorf("the seller was paid %d", paid)
	}
}

func TestAPayoutFromBeforeAResetDoesNotStopTheKeeper(t *testing.T) {
	w := newWorld(t)
	w.CloseLedgers(3000)
	r := w.start()
	r.open()
	r.holdBack()
	w.pass(10 * time.Minute)
	w.until(`payments WHERE state = 'pending'`)
	// The replica stops between recording the payout's success and updating its channel.
	lock, err := w.db.Begin(t.Context())
	w.check(err)
	_, err = lock.Exec(t.Context(), `SELECT FROM payment_channels FOR UPDATE`)
	w.check(err)
	r.node.SetFaults(nil)
	w.until(`payments WHERE state = 'settled' AND pay_to LIKE 'G%'`)
	r.stop()
	w.check(lock.Rollback(t.Context()))

	w.Reset()
	w.pass(10 * time.Minute)
	w.Fund(w.sponsor.Address())
	w.Install(w.sponsor.Address(), Scheme{}.Wasm())
	_, err = w.db.Exec(t.Context(), `DELETE FROM channels`)
	w.check(err)
	w.start()
	w.until(`payment_channels WHERE payout_nonce IS NULL`)
}
