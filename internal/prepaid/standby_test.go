//go:build slow

package prepaid

import (
	"testing"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/prepaid/treasury"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
)

// These start a primary and a standby of their own.

// newPairedWorld is a world whose database has a standby.
func newPairedWorld(t *testing.T, options ...func(*world)) (w *world, pair *pgtest.Pair) {
	w = newWorld(t, append(options, func(w *world) {
		pair = pgtest.NewPair(t)
		w.database, w.db = pair.URL, pgtest.Open(t, pair.URL)
		w.config.Pool = w.db
	})...)
	return w, pair
}

func TestAFailoverDoesNotPayAWithdrawalTwice(t *testing.T) {
	w, pair := newPairedWorld(t, liveChain)
	w.startFacilitator()
	w.startSender()
	leaver, joiner := w.newUser(10*dollar), w.newUser(0)
	pair.Cut()
	w.post(withdrawalsPath, leaver.Bearer, object{"amount": "7"}).want(202)
	w.awaitWithdrawal(leaver, prepaidapi.Paid)
	w.post("/settle", "", w.payment(sandboxtest.Payment{Payer: joiner.key, To: w.config.Treasury.Address(), Amount: 50 * cent})).want(200, `"success":true`)
	pair.Failover()
	w.db.Reset()

	w.post(withdrawalsPath, leaver.Bearer, object{"amount": "7"}).want(503, treasury.CodePaused)
	w.authorize(leaver, joiner, "0.5") // Spending goes on.
	w.awaitResumption()
	w.wantBalance(leaver, 3*dollar)
	w.wantBalance(joiner, 50*cent)
	w.post(withdrawalsPath, leaver.Bearer, object{"amount": "7"}).want(402)
	w.post(withdrawalsPath, leaver.Bearer, object{"amount": "3"}).want(202)
	waitfor.True(t, "the rest", func() bool { return w.onChain(leaver.address) == 110*dollar })
}

func TestARestartPausesWithdrawalsOnlyIfTheChainShowsAForgottenOne(t *testing.T) {
	w, pair := newPairedWorld(t)
	first, second := w.newUser(10*dollar), w.newUser(10*dollar)
	restart := func() {
		pair.Crash()
		w.db.Reset()
	}
	restart()
	w.post(withdrawalsPath, first.Bearer, object{"amount": "1"}).want(202)

	// A copy of the server's files, started again, looks like this.
	w.land(w.Envelope(sandboxtest.Payment{Payer: w.config.Treasury, To: second.address, Amount: 7 * dollar}))
	restart()
	w.post(withdrawalsPath, second.Bearer, object{"amount": "7"}).want(503, treasury.CodePaused)
	w.startSender()
	w.awaitResumption()
	w.wantBalance(first, 10*dollar)
	w.wantBalance(second, 3*dollar)
}

func TestAFailoverThatLosesOnlyTheEndOfAWithdrawalDoesNotRefundIt(t *testing.T) {
	w, pair := newPairedWorld(t, liveChain)
	w.startFacilitator()
	u := w.newUser(10 * dollar)
	w.post(withdrawalsPath, u.Bearer, object{"amount": "7"}).want(202)
	pair.Cut()
	w.startSender()
	w.awaitWithdrawal(u, prepaidapi.Paid)
	pair.Failover()
	w.db.Reset()

	w.post(withdrawalsPath, u.Bearer, object{"amount": "3"}).want(503, treasury.CodePaused)
	w.awaitWithdrawal(u, prepaidapi.Paid)
	w.awaitResumption()
	if w.wantReconciled(3 * dollar); w.onChain(u.address) != 107*dollar {
		t.Errorf("the account holds %d", w.onChain(u.address))
	}
}

func TestAPendingWithdrawalDoesNotHideAForgottenOneOfTheSameAmount(t *testing.T) {
	w, pair := newPairedWorld(t)
	u := w.newUser(7 * dollar)
	w.newUser(10 * dollar)
	w.post(withdrawalsPath, u.Bearer, object{"amount": "7"}).want(202)
	// The server's files are copied here. Then that withdrawal expires and is refunded, and a second is paid.
	w.passExpiry(w.pendingPayment())
	w.land(w.Envelope(sandboxtest.Payment{Payer: w.config.Treasury, To: u.address, Amount: 7 * dollar}))
	if report := must(w.auditor.Reconcile(t.Context())); len(report.Unbooked) != 1 {
		t.Errorf("unbooked: %+v", report.Unbooked)
	}
	pair.Crash()
	w.db.Reset()
	w.startSender()
	waitfor.True(t, "a pause", func() bool { return must(treasury.IsPaused(t.Context(), w.db)) })
	w.awaitWithdrawal(u, prepaidapi.Refunded)
	w.awaitResumption()
	if balance := must(balances.BalanceOf(t.Context(), w.db, u.address)); balance.Available != 0 {
		t.Errorf("the balance that was paid out is %+v", balance)
	}
}
