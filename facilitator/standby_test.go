//go:build slow

package facilitator

import (
	"testing"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/x402"
)

// These start a primary and a standby of their own.

// newPairedWorld is a world whose database has a standby.
func newPairedWorld(t *testing.T) (*world, *pgtest.Pair) {
	t.Parallel()
	pair := pgtest.NewPair(t)
	w := &world{Sandbox: sandboxtest.Start(t, sandboxtest.Manual), t: t, database: pair.URL, db: pgtest.Open(t, pair.URL), sponsor: keypair.MustRandom()}
	w.buyer, w.seller = w.NewAccount(1000*price), w.NewAccount(0).Address()
	w.Fund(w.sponsor.Address())
	return w, pair
}

func TestNoSuccessIsHandedOutTwiceAcrossAFailover(t *testing.T) {
	t.Parallel()
	for name, survives := range map[string]bool{"the replica survives": true, "a new replica meets the new primary": false} {
		t.Run(name, func(t *testing.T) {
			w, pair := newPairedWorld(t)
			r := w.start(channels(4))
			uncollected, pending, inFlight, unknown, keyed := w.payment(), w.payment(), w.payment(), w.payment(), w.payment()
			r.uncollected(keyed, access.Caller{}, "secret")
			r.send(uncollected).hangUp()
			w.untilSettled(2)
			pendingCall := r.send(pending)
			r.sendNowhere(inFlight).hangUp()
			pair.Cut()

			pendingCall.finish("")
			r.call(uncollected).expect("")
			unknownCall := r.call(unknown)
			waitfor.True(t, "a submission", func() bool { return w.count(`payments`) == 5 })
			w.land(unknown)
			unknownCall.finish("")
			if !survives {
				r.stop()
			}
			pair.Failover()
			if !survives {
				r = w.start(channels(4))
			}

			repeat := r.call(uncollected)
			w.afterNotice()
			w.SetFaults(nil)
			r.call(w.payment()).finish("")
			r.call(inFlight).finish("")
			repeat.expect(x402.CodeAlreadySettled)
			r.call(pending).finish(x402.CodeAlreadySettled)
			r.verifies(pending, x402.CodeNonceUsed)
			r.call(keyed).expect(x402.CodeAlreadySettled)
			r.callAs(keyed, access.Caller{}, "secret").expect("")
			r.call(unknown).expect(x402.CodeNonceUsed)
		})
	}
}

func TestNothingIsWithheldWhenNothingWasLost(t *testing.T) {
	w, pair := newPairedWorld(t)
	first, second := w.start(), w.start()
	beforeCrash, beforeFailover := w.payment(), w.payment()
	first.uncollected(beforeCrash, access.Caller{}, "")
	first.send(beforeFailover).hangUp()
	w.untilSettled(2)

	first.stop()
	pair.Crash()
	w.db.Reset()
	first = w.start()
	first.call(beforeCrash).expect("")
	pair.Failover()
	second.call(beforeFailover).expect("")
	first.call(beforeFailover).expect(x402.CodeAlreadySettled)
}

func TestACallerWhoIsStillWaitingRestoresItsLostClaim(t *testing.T) {
	w, pair := newPairedWorld(t)
	r := w.start(channels(2))
	pair.Cut()
	r.pay(w.payment()) // The standby's channels are now behind the chain.
	waiting := r.send(w.payment())
	pair.Failover()
	w.afterNotice()
	waiting.finish("")
	if w.count(`payments WHERE transaction_hash = $1`, waiting.Transaction) != 1 {
		t.Error("the payment is not on record")
	}
	r.call(w.payment()).finish("")
	w.expectLedger(3, 3)
}

func TestClosingAndCollectingExcludeEachOtherAcrossAFailover(t *testing.T) {
	w, pair := newPairedWorld(t)
	r := w.start(channels(4))
	closedKeyed, closedPlain, collectedKeyed := w.payment(), w.payment(), w.payment()
	for i, request := range []*x402.Request{closedKeyed, closedPlain, collectedKeyed} {
		lost := r.callAs(request, access.Caller{}, []string{"first", "", "third"}[i])
		w.untilQueued(1)
		lost.hangUp()
		lost.expect(x402.CodePending)
		w.untilSettled(i + 1)
	}
	w.outwaitReservations()

	pair.Cut()
	r.closes(closedKeyed, nil)
	r.closes(closedPlain, nil)
	r.callAs(collectedKeyed, access.Caller{}, "third").expect("")
	pair.Failover()
	w.afterNotice()
	if w.count(`payments WHERE collected_at IS NULL`) != 3 {
		t.Fatal("the failover lost nothing")
	}
	// The chain dates the transfers, so the wait that came before the closing is added to the time of the loss.
	waitfor.True(t, "the loss to be noticed", func() bool {
		state, err := r.collector.witness.Refresh(t.Context())
		return err == nil && state.LostAt.Unix() > 0
	})
	_, err := w.db.Exec(t.Context(), `UPDATE database_state SET lost_at = lost_at + $1::interval`, store.ReservedFor)
	w.check(err)
	_, err = r.collector.witness.Refresh(t.Context())
	w.check(err)

	r.callAs(closedKeyed, access.Caller{}, "first").expect(x402.CodeAlreadySettled)
	r.call(closedPlain).expect(x402.CodeAlreadySettled)
	r.closes(collectedKeyed, ErrWithheld)
	r.closes(collectedKeyed, ErrWithheld)
}

func TestAFailoverGivesNoSecondZeroSuccess(t *testing.T) {
	w, pair := newPairedWorld(t)
	r := w.startMetered()
	waived, keyed, open := r.held(shopKey, ""), r.held(nobody, "secret"), r.held(shopKey, "")
	pair.Cut()
	r.callAs(charging(waived, 0), shopKey, "").expect("")
	lost := r.held(nobody, "lost")
	pair.Failover()

	r.callAs(charging(waived, 0), shopKey, "").expect(x402.CodeAlreadySettled)
	r.callAs(charging(keyed, 0), nobody, "secret").expect("")
	w.afterNotice()
	r.callAs(charging(open, price), shopKey, "").finish("")
	r.callAs(charging(lost, price), nobody, "lost").expect(x402.CodeNotClaimant)
	r.verifiesAs(lost, nobody, "lost", "")
	r.callAs(charging(lost, price), nobody, "lost").finish("")
	r.callAs(charging(r.held(shopKey, ""), 0), shopKey, "").expect("")
}
