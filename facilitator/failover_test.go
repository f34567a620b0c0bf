package facilitator

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// newPairedWorld is a world whose database has a standby.
func newPairedWorld(t *testing.T) (*world, *pgtest.Pair) {
	t.Parallel()
	pair := pgtest.NewPair(t)
	w := &world{Sandbox: sandboxtest.Start(t, sandboxtest.Manual), t: t, database: pair.URL, db: pgtest.Open(t, pair.URL), sponsor: keypair.MustRandom()}
	w.buyer, w.seller = w.NewAccount(1000*price), w.NewAccount(0).Address()
	w.Fund(w.sponsor.Address())
	return w, pair
}

// afterNotice waits until ledgers close later than the failover or restore was noticed.
func (w *world) afterNotice() {
	w.db.Reset()
	state, err := postgres.ReadState(w.t.Context(), w.db)
	w.check(err)
	waitfor.True(w.t, "the next second", func() bool { return time.Now().After(state.NoticedAt) && time.Now().After(state.LostAt) })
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

func TestADeclaredRestoreWithholdsWhatItLists(t *testing.T) {
	w, r := begin(t)
	uncollected, keyed := w.payment(), w.payment()
	r.uncollected(keyed, access.Caller{}, "secret")
	r.send(uncollected).hangUp()
	w.untilSettled(2)

	state, err := postgres.DeclareRestore(t.Context(), w.db)
	w.check(err)
	if withheld, err := r.store.Uncollected(t.Context(), stellar.Testnet.ID, state.LostAt); err != nil || len(withheld) != 1 {
		t.Errorf("got %+v, %v", withheld, err)
	}
	r.call(uncollected).expect(x402.CodeAlreadySettled)
	r.callAs(keyed, access.Caller{}, "secret").expect("")
	r.pay(w.payment())
}

func TestANodeThatMissesTheNewestLedgerWithholdsNoSuccess(t *testing.T) {
	w, r := begin(t)
	_, err := postgres.DeclareRestore(t.Context(), w.db)
	w.check(err)
	w.afterNotice()
	_, err = r.collector.witness.Refresh(t.Context())
	w.check(err)

	var missed atomic.Bool
	w.SetFaults(func(request sandbox.Request) sandbox.Fault {
		if request.Method == "getTransaction" && missed.CompareAndSwap(false, true) {
			return sandbox.Overtaken
		}
		return sandbox.NoFault
	})
	c := r.send(w.payment())
	w.step()
	if c.expect(""); !missed.Load() {
		t.Error("the transaction was not looked up")
	}
}
