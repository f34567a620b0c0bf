package facilitator

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// afterNotice waits until ledgers close later than the failover or restore was noticed.
func (w *world) afterNotice() {
	w.db.Reset()
	state, err := postgres.ReadState(w.t.Context(), w.db)
	w.check(err)
	waitfor.True(w.t, "the next second", func() bool { return time.Now().After(state.NoticedAt) && time.Now().After(state.LostAt) })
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
