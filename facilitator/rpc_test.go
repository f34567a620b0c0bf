package facilitator

import (
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/x402"
)

func TestSettleReusesOnlyAFreshSimulationOfTheSameCall(t *testing.T) {
	w, r := begin(t, channels(3))
	simulations := func(between func(), verified, settled sandboxtest.Payment) int {
		before := w.Stats().Calls["simulateTransaction"]
		request := w.request(verified)
		r.verifies(request, "")
		if between(); settled.Amount != verified.Amount {
			request = w.request(settled)
		}
		r.send(request)
		return w.Stats().Calls["simulateTransaction"] - before
	}
	if got := simulations(func() {}, ordinary(), ordinary()); got != 1 {
		t.Errorf("a paid call took %d simulations", got)
	}
	if got := simulations(func() {}, sandboxtest.Payment{Nonce: 7}, sandboxtest.Payment{Nonce: 7, Amount: 1}); got != 2 {
		t.Errorf("two calls with one nonce took %d simulations", got)
	}
	if got := simulations(func() { w.step(); w.step() }, ordinary(), ordinary()); got != 2 {
		t.Errorf("a call verified two ledgers ago took %d simulations", got)
	}
}

func TestIdleReplicaMakesThreeCallsAPollAndStillPays(t *testing.T) {
	const idlePoll = 900 * time.Millisecond
	w := newWorld(t)
	r := w.start(with(func(c *NetworkConfig) { c.IdlePoll = idlePoll }))
	var ready httpapi.Readiness
	r.AddChecks(&ready)
	nextPoll := func() {
		_, next := r.follower.Next()
		w.CloseLedgers(12)
		<-next
	}
	var began time.Time
	before := 0
	// On a busy machine, the last of its start-up work may wake it once more.
	waitfor.True(t, "the replica to stay idle for three polls", func() bool {
		nextPoll()
		began, before = time.Now(), w.Stats().Total()
		for range 3 {
			if !r.follower.IsIdle() {
				return false
			}
			if nextPoll(); !ready.Report(t.Context()).Ready {
				t.Fatal("an idle replica is not ready")
			}
		}
		return r.follower.IsIdle()
	})
	// The last two calls of the poll before may be counted too.
	if calls, polls := w.Stats().Total()-before, int(time.Since(began)/idlePoll)+1; calls > 3*polls+2 {
		t.Errorf("%d calls in %v: %v", calls, time.Since(began), w.Stats().Calls)
	}
	w.CloseLedgers(12)
	r.pay(w.payment())
}

func TestIdleReplicaFinishesACrashedOnesPayment(t *testing.T) {
	w, crashed := begin(t)
	idle := w.start(with(func(c *NetworkConfig) { c.IdlePoll = 3 * time.Second }))
	waitfor.True(t, "the replica to go idle", idle.follower.IsIdle)
	crashed.send(w.payment()).hangUp()
	crashed.stop()
	waitfor.True(t, "it to wake", func() bool { return !idle.follower.IsIdle() })
	w.untilSettled(1)
}

func TestLaggingPoolRefusesNoPaymentAndDelaysNoProof(t *testing.T) {
	w, r := begin(t, channels(10))
	w.CloseLedgers(6)
	w.SetPool(0, 3, 5)
	for round := 1; round <= 3; round++ {
		// Only the foremost node knows this payer, and the channels' sequence numbers.
		payer := w.NewAccount(10 * price)
		ledger := w.CloseLedger().Sequence
		waitfor.True(t, "the ledger to be seen", func() bool { return r.follower.Latest() == ledger })
		var calls []*call
		for range 10 {
			calls = append(calls, r.call(w.request(sandboxtest.Payment{Payer: payer})))
		}
		waitfor.True(t, "the claims", func() bool { return w.count(`payments`) == 10*round })
		w.untilQueued(1)
		w.stepUntil("the transfers", func() bool { return len(w.sponsored()) == 10*round })
		for _, c := range calls {
			c.expect("")
		}
	}
	w.expectLedger(30, 30)
}

func TestSettledPaymentIsNotValidOnALaggingNode(t *testing.T) {
	w, r := begin(t)
	request := w.payment()
	r.pay(request)
	w.step()
	w.SetLag(3)
	r.verifies(request, x402.CodeNonceUsed)
}

func TestRentThatFallsDueFailsNoGoodPayment(t *testing.T) {
	for name, tt := range map[string]struct {
		rent int64
		fees int
	}{"within the headroom": {1500, 1}, "beyond it": {20_000, 2}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.SetRent(tt.rent)
			r := w.start(with(func(c *NetworkConfig) { c.FailureLimit = 1 }))
			w.TopUpIn(1, w.USDC())
			r.pay(w.payment())
			w.expectLedger(1, tt.fees)
			var offered int64
			for _, tx := range w.sponsored() {
				offered += tx.Envelope.FeeBumpFee()
			}
			if w.count(`(SELECT FROM fee_spending WHERE subject = 'public' HAVING sum(stroops) = $1) AS reserved`, offered) != 1 {
				t.Errorf("the %d stroops offered were not what was reserved", offered)
			}
			r.pay(w.payment())
		})
	}
}

func TestResetFreesChannelsThatWereAllLeased(t *testing.T) {
	w := newWorld(t)
	w.CloseLedgers(500)
	r := w.start()
	r.sendNowhere(w.payment())
	r.sendNowhere(w.payment())
	r.stop()
	w.SetFaults(func(sandbox.Request) sandbox.Fault { return sandbox.NoFault })
	w.Reset()
	w.buyer, w.seller = w.NewAccount(price), w.NewAccount(0).Address()

	r = w.launch()
	w.stepUntil("new channels", func() bool {
		return w.Account(r.sponsor.Signers()[1]) != nil && r.sponsor.ChannelsReady(t.Context()).OK
	})
	r.pay(w.payment())
}
