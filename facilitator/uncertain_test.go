package facilitator

import (
	"errors"
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/x402"
)

func TestOlderSequenceFromALaggingNodeMovesNothing(t *testing.T) {
	w, current := begin(t)
	lagging, url := w.AddNode()
	behind := w.start(w.nodes(url))
	lagging.Stall()
	behind.stalled = true
	stalledAt := w.Latest().Sequence
	w.CloseLedgers(8)
	first, second := current.send(w.payment()), current.send(w.payment())
	first.finish("")
	second.finish("")
	w.untilChannelsAreFree()
	current.stop()

	// Both channels now have a sequence number that the lagging node has yet to see.
	lagging.SetLag(w.Latest().Sequence - stalledAt)
	c := behind.call(w.payment())
	waitfor.True(t, "a submission", func() bool { return lagging.Stats().Calls["sendTransaction"] > 0 })
	for ledger := stalledAt + 1; ledger <= stalledAt+6; ledger++ {
		w.CloseLedger()
		waitfor.True(t, "a look at the payment", func() bool { return behind.isIdle(ledger) })
	}
	if signed := w.count(`(SELECT DISTINCT inner_hash FROM transactions) AS signed`); signed != 3 {
		t.Fatalf("%d transactions were signed for 3 payments, and each could cost a fee", signed)
	}
	lagging.SetLag(0)
	behind.stalled = false
	c.finish("")
	w.expectLedger(3, 3)
}

func TestNodeWithAShortHistoryCostsNoSecondFee(t *testing.T) {
	w := newWorld(t, func(c *sandbox.Config) { c.Retention = 4 })
	crashed, request := w.start(), w.expiringIn(16)
	crashed.send(request).hangUp()
	crashed.stop()
	// The transaction fails on chain, and then the node forgets it.
	w.Mint(w.USDC(), w.buyer.Address(), -w.Balance(w.USDC(), w.buyer.Address()))
	w.CloseLedgers(6)

	w.start().call(request).finish(x402.CodeTransactionExpired)
	if signed := w.count(`transactions`); signed != 1 {
		t.Errorf("%d transactions were signed, and each could cost a fee", signed)
	}
	w.untilChannelsAreFree()
}

func TestSlowDatabaseDoesNotCostACallerItsSuccess(t *testing.T) {
	w, r := begin(t)
	request := w.payment()
	c := r.send(request)
	c.hangUp()
	c.expect(x402.CodePending)
	w.untilSettled(1)

	tx, err := w.db.Begin(t.Context())
	w.check(err)
	_, err = tx.Exec(t.Context(), `SELECT FROM payments FOR UPDATE`)
	w.check(err)
	retry := r.call(request)
	waitfor.True(t, "the collection to outlast its shortest timeout", func() bool {
		return w.count(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'
			AND query LIKE '%SET collector%' AND query_start < clock_timestamp() - $1::interval`, minCollectTimeout*5/4) > 0
	})
	w.check(tx.Commit(t.Context()))
	retry.expect("")
}

func TestUnknownCommitStaysPendingOnceItsClaimIsSeen(t *testing.T) {
	w, r := begin(t)
	request := w.payment()
	r.send(request)
	p, err := r.config.Check(request, r.sponsor.Owns)
	w.check(err)

	// This is how the queue would hold that payment, had the commit's answer been lost.
	unknown := &unknownCommitError{"hash"}
	retried := &queuedPayment{Payment: p, record: w.record(request), waiting: t.Context(), unknownCommit: unknown, done: make(chan struct{})}
	w.check(r.queue.admit(t.Context(), []*queuedPayment{retried}))
	if !errors.Is(retried.err, unknown) {
		t.Errorf("got %v, which a database outage would turn into a refusal", retried.err)
	}
}

func TestTransactionRefusedForGoodFailsOnlyAtExpiry(t *testing.T) {
	w, r := begin(t, channels(1))
	// The network refuses whatever this channel signs.
	w.SetSigners(r.sponsor.Signers()[1], 1, map[string]byte{w.seller: 1})
	expiry := w.Latest().Sequence + 12
	c := r.call(w.expiringIn(12))
	waitfor.True(t, "a submission", func() bool { return w.count(`transactions`) > 0 })
	c.finish(x402.CodeSubmissionFailed)
	if now := w.Latest().Sequence; now < expiry {
		t.Errorf("failed at ledger %d, though anyone could land it until %d", now, expiry)
	}
	w.expectLedger(0, 0)
	w.untilChannelsAreFree()
}

func TestSentPaymentStaysPendingThroughADatabaseOutage(t *testing.T) {
	w, r := begin(t, with(func(c *NetworkConfig) { c.AnswerTimeout = time.Second }))
	request := w.payment()
	first := r.send(request).expect(x402.CodePending)
	w.exec(`ALTER TABLE payments RENAME TO away`)
	w.CloseLedger()
	if repeat := r.call(request).expect(x402.CodePending); repeat.Transaction != first.Transaction {
		t.Errorf("told %q, and before %q", repeat.Transaction, first.Transaction)
	}
	w.exec(`ALTER TABLE away RENAME TO payments`)
	w.untilSettled(1)
	// On a busy machine, a second may be too short to collect the success.
	var last *call
	waitfor.True(t, "an outcome", func() bool {
		last = r.call(request)
		<-last.done
		return last.ErrorReason != x402.CodePending
	})
	last.expect("")
}
