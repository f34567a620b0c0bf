package facilitator

import (
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/sdk/x402"
)

// burst settles payments at once, over the replicas, and counts the answers by code.
func (w *world) burst(count int, caller access.Caller, p func() sandboxtest.Payment) map[string]int {
	var calls []*call
	for i := range count {
		calls = append(calls, w.replicas[i%len(w.replicas)].callAs(w.request(p()), caller, ""))
	}
	waitfor.True(w.t, "each payment to be sent or refused", func() bool {
		left := count - w.Queued()
		for _, c := range calls {
			if c.isDone() {
				left--
			}
		}
		return left == 0
	})
	codes := map[string]int{}
	for _, c := range calls {
		w.stepUntil("an answer", c.isDone)
		codes[c.ErrorReason]++
	}
	return codes
}

func ordinary() sandboxtest.Payment { return sandboxtest.Payment{} }

func TestBudgetIsNeverOvershotAndNobodySpendsItAll(t *testing.T) {
	const hourly = 400_000
	budget := with(func(c *NetworkConfig) { c.Sponsor.Budget.Hourly = hourly })
	w, r := begin(t, channels(20), budget)
	w.start(channels(20), budget)
	offered := func() (total int64) {
		for _, tx := range w.sponsored() {
			total += tx.Envelope.FeeBumpFee()
		}
		return total
	}

	for range 20 {
		r.call(forged(t, w.payment())).expect(x402.CodeInvalidSignature)
	}
	if codes := w.burst(12, access.Caller{}, ordinary); codes[""] < 2 || codes[""]+codes[x402.CodeCallerBudgetExhausted] != 12 || offered() > hourly/2 {
		t.Errorf("keyless callers got %v for %d stroops", codes, offered())
	}
	before := offered()
	if codes := w.burst(4, access.Caller{Subject: "key:small", HourlyFeeBudget: 70_000}, ordinary); codes[""] < 1 || offered()-before > 70_000 {
		t.Errorf("a key with a small budget got %v for %d stroops", codes, offered()-before)
	}
	large := access.Caller{Subject: "key:large", HourlyFeeBudget: 10 * hourly}
	if codes := w.burst(12, large, ordinary); codes[""] < 2 || codes[""]+codes[x402.CodeCallerBudgetExhausted] != 12 || offered() > hourly {
		t.Errorf("a key with a large budget got %v, and %d stroops are offered", codes, offered())
	}

	w.exec(`UPDATE fee_spending SET minute = minute - interval '62 minutes'`)
	r.pay(w.payment())
}

func TestCostlyPaymentsLeaveRoomForOthers(t *testing.T) {
	w, r := begin(t, channels(10), with(func(c *NetworkConfig) { c.Sponsor.Budget.Hourly = 2_000_000 }))
	codes := w.burst(5, access.Caller{}, func() sandboxtest.Payment { return sandboxtest.Payment{To: w.NewSmartAccount(w.seller)} })
	if codes[""] < 1 || codes[""] > 2 || codes[""]+codes[x402.CodeCallerBudgetExhausted] != 5 {
		t.Errorf("got %v", codes)
	}
	r.pay(w.payment())
}

func TestSponsorKeepsItsReserve(t *testing.T) {
	w, r := begin(t)
	landed := w.payment()
	r.send(landed).hangUp()
	w.untilSettled(1)

	w.EditAccount(w.sponsor.Address(), func(account *xdr.AccountEntry) { account.Balance = 6*sponsor.XLM + 10_000 })
	w.stepUntil("the balance to be read", func() bool { return !r.sponsor.FundsReady(t.Context()).OK })
	refused := w.payment()
	r.call(refused).expect(x402.CodeSponsorUnavailable)
	r.call(landed).expect("")

	w.Mint(w.XLM(), w.sponsor.Address(), 100*sponsor.XLM)
	w.stepUntil("the balance to be read", func() bool { return r.sponsor.FundsReady(t.Context()).OK })
	r.pay(refused)
}

func TestPayerCannotSpendOneBalanceManyTimes(t *testing.T) {
	w, _ := begin(t, channels(10))
	w.start(channels(10))
	payer := w.NewAccount(3 * price)
	codes := w.burst(10, access.Caller{}, func() sandboxtest.Payment { return sandboxtest.Payment{Payer: payer} })
	if codes[""] != 3 || codes[x402.CodePayerRateLimited] != 7 {
		t.Errorf("got %v", codes)
	}
	w.expectLedger(3, 3)
}

func TestPartyThatFailsOnChainIsRefused(t *testing.T) {
	limit := with(func(c *NetworkConfig) { c.FailureLimit = 2 })
	t.Run("payer", func(t *testing.T) {
		w, r := begin(t, limit)
		treacherous := sandboxtest.Payment{From: w.NewSmartAccount(w.buyer.Address(), func(c *soroban.Call) {
			if !c.Simulated() {
				c.Fail(1)
			}
		})}
		w.Mint(w.USDC(), treacherous.From, 10*price)
		for range 2 {
			r.send(w.request(treacherous))
			w.untilChannelsAreFree()
		}
		r.call(w.request(treacherous)).expect(x402.CodePayerCooldown)
		r.pay(w.payment())
		w.expectLedger(1, 3)

		w.exec(`UPDATE payments SET blamed_at = blamed_at - interval '61 minutes'`)
		r.send(w.request(treacherous))
	})
	t.Run("recipient", func(t *testing.T) {
		w, r := begin(t, limit)
		fickle := sandboxtest.Payment{To: w.NewAccount(0).Address()}
		for range 2 {
			r.send(w.request(fickle))
			w.SetLimit(w.USDC(), fickle.To, 1)
			w.untilChannelsAreFree()
			w.SetLimit(w.USDC(), fickle.To, 10*price)
		}
		r.call(w.request(fickle)).expect(x402.CodePayToRateLimited)
		r.pay(w.payment())
	})
	t.Run("but not a recipient whose trustline others fill", func(t *testing.T) {
		w, r := begin(t, limit)
		small := sandboxtest.Payment{To: w.NewAccount(0).Address()}
		w.SetLimit(w.USDC(), small.To, 10*price)
		for range 2 {
			r.send(w.request(small))
			w.Mint(w.USDC(), small.To, 10*price)
			w.untilChannelsAreFree()
			w.Mint(w.USDC(), small.To, -10*price)
		}
		r.pay(w.request(small))
	})
}

func TestOneCallerCannotSpendTheWholeCostlyShare(t *testing.T) {
	w, r := begin(t, channels(10), with(func(c *NetworkConfig) { c.Sponsor.Budget.Hourly = 2_000_000 }))
	costly := func() sandboxtest.Payment { return sandboxtest.Payment{To: w.NewSmartAccount(w.seller)} }
	if codes := w.burst(8, access.Caller{}, costly); codes[""] == 0 || codes[""] == 8 {
		t.Fatalf("keyless callers got %v", codes)
	}
	r.callAs(w.request(costly()), access.Caller{Subject: "key:seller"}, "").finish("")
}

func TestPayerThatSpendsItsNonceElsewhereIsRefused(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.FailureLimit = 1 }))
	c := r.sendNowhere(w.request(sandboxtest.Payment{Nonce: 7}))
	w.land(w.request(sandboxtest.Payment{Nonce: 7, Amount: 1, To: w.NewAccount(0).Address()}))
	c.finish(x402.CodeNonceUsed)
	w.untilChannelsAreFree()
	r.call(w.payment()).finish(x402.CodePayerCooldown)
}

func TestNoMoreIsSentThanALedgerHolds(t *testing.T) {
	w := newWorld(t, func(c *sandbox.Config) { c.LedgerBytes = 4000 }) // three transfers
	r := w.start(channels(8))
	var calls []*call
	for range 8 {
		calls = append(calls, r.call(w.payment()))
	}
	for _, sent := range []int{3, 3, 2} {
		w.untilQueued(sent)
		waitfor.True(t, "the rest to wait", func() bool { return r.waiting()+w.count(`payments`) == len(calls) })
		if w.count(`payments`) != len(w.sponsored())+sent {
			t.Fatal("the sponsor's transactions compete for a ledger")
		}
		w.CloseLedger()
	}
	for _, c := range calls {
		c.expect("")
	}
	inner := xdr.TransactionEnvelope{Type: xdr.EnvelopeTypeEnvelopeTypeTx, V1: w.stored().FeeBump.Tx.InnerTx.V1}
	encoded, err := inner.MarshalBinary()
	if w.check(err); w.count(`channels WHERE leased_bytes NOT IN (0, $1)`, len(encoded)) > 0 {
		t.Errorf("a lease does not count its transaction's %d bytes", len(encoded))
	}
}

func TestStuckPaymentGivesUpItsShareOfTheLedger(t *testing.T) {
	w := newWorld(t, func(c *sandbox.Config) { c.LedgerBytes = 1500 }) // one transfer
	r := w.start()
	r.sendNowhere(w.payment())
	r.call(w.payment())
	waitfor.True(t, "the second to wait", func() bool { return r.waiting() == 1 })
	w.CloseLedgers(2)
	waitfor.True(t, "both to be in flight", func() bool { return w.count(`payments WHERE state = 'pending'`) == 2 })
}
