package prepaid

import (
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/prepaid/treasury"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
)

func (w *world) unfreeze() error {
	return w.auditor.Unfreeze(w.t.Context(), must(w.auditor.Reconcile(w.t.Context())))
}

// passQuietLedger closes ledgers until nothing signed before the freeze can land.
func (w *world) passQuietLedger() {
	must(w.auditor.Reconcile(w.t.Context()))
	w.CloseLedgers(int(w.count(`SELECT quiet_ledger FROM prepaid_book`)) - int(w.Latest().Sequence))
}

func TestNothingIsSpentWhileFrozen(t *testing.T) {
	w := newWorld(t)
	var calls atomic.Int32
	seller := w.openTool(mcpbilling.ProtocolJSONRPC, func(rw http.ResponseWriter, r *http.Request) {
		calls.Add(1)
		must(treasury.Freeze(r.Context(), w.db))
		bareEcho(rw, r)
	})
	payer := w.newUser(dollar)
	token, unused := w.authorize(payer, seller, "0.5"), w.authorize(payer, seller, "0.5")
	w.verify(token, seller.did).want(200, `"valid":true`)
	w.call(payer, echoCall).want(200) // Work that began before the freeze is paid for.

	w.call(payer, echoCall).want(503, "PREPAID_FROZEN")
	w.post(mcpbilling.Path+"/meter", payer.consumer, echoCall).want(503, "PREPAID_FROZEN")
	w.post(authorizePath, payer.Bearer, object{"target_agent_did": seller.did, "amount": "0.1"}).want(503, account.CodeFrozen)
	w.verify(unused, seller.did).want(503, account.CodeFrozen)
	w.verify(token, seller.did).want(503, account.CodeFrozen)
	w.settle(payer, token, true).want(503, account.CodeFrozen)
	if w.wantBalance(seller, 25*cent/10); calls.Load() != 1 {
		t.Errorf("the tool ran %d times", calls.Load())
	}

	w.passQuietLedger()
	w.check(w.unfreeze())
	w.settle(payer, token, true).want(200)
	w.wantBalance(seller, 525*cent/10)
}

func TestFreezeLastsUntilEveryEarlierTransferIsBooked(t *testing.T) {
	w := newWorld(t)
	ctx, u, operator := t.Context(), w.newUser(0), w.newUser(0)
	payIn := func(from *user) string {
		return w.land(w.Envelope(sandboxtest.Payment{Payer: from.key, To: w.config.Treasury.Address(), Amount: dollar}))
	}
	forgotten, topUp := payIn(u), payIn(operator)
	must(treasury.Freeze(ctx, w.db))
	w.passQuietLedger()
	payIn(u) // A stranger cannot prolong the freeze.
	for _, hash := range []string{forgotten, topUp} {
		if err := w.unfreeze(); err == nil || !strings.Contains(err.Error(), hash) {
			t.Fatalf("got %v, want %s to be missed", err, hash)
		}
		must(w.auditor.BookTransfers(ctx, hash == topUp, hash))
	}
	w.check(w.unfreeze())
	w.wantBalance(u, dollar)
	w.wantBalance(operator, 0)
	w.get(prepaidapi.Path+"/deposits", operator.Bearer).want(200, "[]")
}

func TestRestoreRevivesNoKeyAndNoAllowance(t *testing.T) {
	w := newWorld(t)
	seller, payer := w.openTool(mcpbilling.ProtocolJSONRPC, bareEcho), w.newUser(dollar)
	w.put("/allowances/"+seller.address, payer.consumer, object{"remaining_cents": 8}).want(200)
	if !must(FreezeAndRevoke(t.Context(), w.db)) {
		t.Fatal("nothing was frozen")
	}
	w.passQuietLedger()
	w.check(w.unfreeze())
	w.call(payer, echoCall).want(401)
	w.post(mcpbilling.Path+"/meter", must(seller.NewKey(t.Context(), "provider")).Secret, object{"tool_name": "echo", "agent_id": payer.address}).
		want(403, mcpbilling.CodeAllowanceExceeded)
}

func TestRestoredLedgerStaysFrozenUntilReconciled(t *testing.T) {
	w := newWorld(t)
	ctx, vault := t.Context(), w.config.Treasury
	leaver, joiner := w.newUser(10*dollar), w.newUser(0)

	// After the backup, one user withdrew as much as another deposited, so the totals agree.
	out := w.land(w.Envelope(sandboxtest.Payment{Payer: vault, To: leaver.address, Amount: 7 * dollar}))
	in := w.land(w.Envelope(sandboxtest.Payment{Payer: joiner.key, To: vault.Address(), Amount: 7 * dollar}))
	if !must(treasury.Freeze(ctx, w.db)) {
		t.Fatal("nothing was frozen")
	}
	w.post(withdrawalsPath, leaver.Bearer, object{"amount": "10"}).want(503, account.CodeFrozen)
	if err := w.unfreeze(); err == nil || !strings.Contains(err.Error(), out) {
		t.Fatalf("got %v", err)
	}
	if _, err := w.auditor.BookTransfers(ctx, false, out, "unknown"); err == nil {
		t.Error("an unknown transaction was booked")
	}
	must(w.auditor.BookTransfers(ctx, false, out, in))
	if _, err := w.auditor.BookTransfers(ctx, false, in); err == nil {
		t.Error("a transaction was booked twice")
	}
	w.wantBalance(leaver, 3*dollar)
	w.wantBalance(joiner, 7*dollar)
	if err := w.unfreeze(); !errors.Is(err, treasury.ErrTooSoon) {
		t.Fatalf("got %v", err)
	}

	// A forgotten authorization lands late, for more than the restored balance.
	late := w.land(w.Envelope(sandboxtest.Payment{Payer: vault, To: leaver.address, Amount: 4 * dollar}))
	w.passQuietLedger()
	must(w.auditor.BookTransfers(ctx, false, late))
	if err := w.unfreeze(); err == nil || !strings.Contains(err.Error(), "1 USDC less") {
		t.Fatalf("got %v", err)
	}
	w.Mint(w.USDC(), vault.Address(), dollar)
	w.check(w.unfreeze())
	w.wantReconciled(7 * dollar)
	w.post(withdrawalsPath, joiner.Bearer, object{"amount": "7"}).want(202)

	// A freeze also holds back what was accepted before it.
	must(treasury.Freeze(ctx, w.db))
	w.startSender()
	w.awaitWithdrawal(joiner, account.CodeFrozen)
}

func TestRefundDuringReconciliationDoesNotHideAShortfall(t *testing.T) {
	w := newWorld(t)
	ctx, u := t.Context(), w.newUser(6*dollar)
	w.post(withdrawalsPath, u.Bearer, object{"amount": "4"}).want(202)
	// The treasury is short by as much as is pending, with no transfer to show for it.
	must(w.db.Exec(t.Context(), `INSERT INTO prepaid_entries (kind, reference, debit, credit, amount) VALUES ('deposit', 'lost', 'treasury', $1, $2)`, u.address, 4*dollar))
	must(treasury.Freeze(ctx, w.db))
	w.passQuietLedger()

	w.SetFaults(func(r sandbox.Request) sandbox.Fault {
		if r.Method == "getEvents" {
			w.exec(`WITH w AS (UPDATE prepaid_withdrawals SET status = 'refunded' WHERE status = 'pending' RETURNING *)
				INSERT INTO prepaid_entries (kind, reference, debit, credit, amount) SELECT 'refund', id, 'treasury', account, amount FROM w`)
		}
		return sandbox.NoFault
	})
	for _, want := range []string{"pending", "4 USDC less"} {
		if err := w.unfreeze(); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %s", err, want)
		}
	}
}

func TestForgottenWithdrawalIsBookedWithTheDepositThatFundedIt(t *testing.T) {
	w := newWorld(t)
	ctx, vault, u := t.Context(), w.config.Treasury, w.newUser(0)
	in := w.land(w.Envelope(sandboxtest.Payment{Payer: u.key, To: vault.Address(), Amount: 5 * dollar}))
	out := w.land(w.Envelope(sandboxtest.Payment{Payer: vault, To: u.address, Amount: 5 * dollar}))
	// Alone, it would find nothing to debit, and the deposit would then be credited in full.
	if _, err := w.auditor.BookTransfers(ctx, false, out); err == nil || !strings.Contains(err.Error(), in) {
		t.Errorf("got %v", err)
		must(w.auditor.BookTransfers(ctx, false, in))
	} else {
		must(w.auditor.BookTransfers(ctx, false, out, in))
	}
	w.wantBalance(u, 0)
	w.wantReconciled(0)
}

func TestForgottenWithdrawalIsNotBookedAheadOfTheRefundThatFundedIt(t *testing.T) {
	w := newWorld(t)
	ctx, u := t.Context(), w.newUser(10*dollar)
	w.post(withdrawalsPath, u.Bearer, object{"amount": "10"}).want(202)
	// After the backup, that one was refunded and another was paid.
	w.passExpiry(w.pendingPayment())
	out := w.land(w.Envelope(sandboxtest.Payment{Payer: w.config.Treasury, To: u.address, Amount: 9 * dollar}))
	must(treasury.Freeze(ctx, w.db))
	if _, err := w.auditor.BookTransfers(ctx, false, out); err == nil || !strings.Contains(err.Error(), "in progress") {
		t.Fatalf("got %v", err)
	}
	w.startSender()
	w.awaitWithdrawal(u, prepaidapi.Refunded)
	must(w.auditor.BookTransfers(ctx, false, out))
	w.wantReconciled(dollar)
}

func TestUnbookedMoneyCoversNoShortfall(t *testing.T) {
	w := newWorld(t)
	ctx, vault := t.Context(), w.config.Treasury
	holder, earner, joiner, operator := w.newUser(3*dollar), w.newUser(0), w.newUser(0), w.newUser(0)
	out := w.land(w.Envelope(sandboxtest.Payment{Payer: vault, To: earner.address, Amount: 2 * dollar}))
	must(treasury.Freeze(ctx, w.db))
	must(w.auditor.BookTransfers(ctx, false, out))
	w.passQuietLedger()

	w.land(w.Envelope(sandboxtest.Payment{Payer: joiner.key, To: vault.Address(), Amount: 5 * dollar}))
	if err := w.unfreeze(); err == nil || !strings.Contains(err.Error(), "2 USDC less") {
		t.Fatalf("another user's money made up the loss: %v", err)
	}
	topUp := w.land(w.Envelope(sandboxtest.Payment{Payer: operator.key, To: vault.Address(), Amount: 2 * dollar}))
	must(w.auditor.BookTransfers(ctx, true, topUp))
	w.check(w.unfreeze())
	w.wantBalance(holder, 3*dollar)
}

func TestPendingWithdrawalIsNotBookedInPlaceOfItsLookalike(t *testing.T) {
	w := newWorld(t)
	ctx, u := t.Context(), w.newUser(12*dollar)
	earlier := w.land(w.Envelope(sandboxtest.Payment{Payer: w.config.Treasury, To: u.address, Amount: 4 * dollar}))
	w.post(withdrawalsPath, u.Bearer, object{"amount": "4"}).want(202)
	var envelope xdr.TransactionEnvelope
	w.check(xdr.SafeUnmarshalBase64(w.pendingPayment().Payload.Transaction(), &envelope))
	if _, err := w.auditor.BookTransfers(ctx, false, w.land(envelope)); err == nil {
		t.Error("a withdrawal was debited twice")
	}
	w.startSender()
	w.awaitWithdrawal(u, prepaidapi.Paid)
	must(w.auditor.BookTransfers(ctx, false, earlier))
	w.wantBalance(u, 4*dollar)
	w.wantReconciled(4 * dollar)
}

func TestWithdrawalThatEndsDuringABookingIsNotDebitedAgain(t *testing.T) {
	w := newWorld(t)
	ctx, vault, u := t.Context(), w.config.Treasury, w.newUser(12*dollar)
	w.land(w.Envelope(sandboxtest.Payment{Payer: vault, To: u.address, Amount: 4 * dollar}))
	in := w.land(w.Envelope(sandboxtest.Payment{Payer: w.newUser(0).key, To: vault.Address(), Amount: dollar}))
	w.post(withdrawalsPath, u.Bearer, object{"amount": "4"}).want(202)
	var envelope xdr.TransactionEnvelope
	w.check(xdr.SafeUnmarshalBase64(w.pendingPayment().Payload.Transaction(), &envelope))
	out := w.land(envelope)
	if _, err := w.auditor.BookTransfers(ctx, false, in, out); err == nil {
		t.Error("a pending withdrawal's own transfer was booked")
	}

	// This stops the booking after it has listed what is unbooked.
	obstacle := must(pgtest.Open(t, w.database).Begin(ctx))
	defer func() { _ = obstacle.Rollback(ctx) }()
	must(obstacle.Exec(ctx, `SELECT FROM prepaid_pockets WHERE account = 'treasury' FOR UPDATE`))
	blocked := func() int64 {
		return w.count(`SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`)
	}
	var booking sync.WaitGroup
	booking.Go(func() {
		if _, err := w.auditor.BookTransfers(ctx, false, in); err != nil {
			t.Error(err)
		}
	})
	waitfor.True(t, "the booking", func() bool { return blocked() == 1 })
	w.startSender()
	waitfor.True(t, "the sender", func() bool {
		return blocked() == 2 || w.count(`SELECT count(*) FROM prepaid_withdrawals WHERE status = 'paid'`) == 1
	})
	w.check(obstacle.Rollback(ctx))
	booking.Wait()
	w.awaitWithdrawal(u, prepaidapi.Paid)
	if _, err := w.auditor.BookTransfers(ctx, false, out); err == nil {
		t.Error("a paid withdrawal's transfer was booked again")
	}
	w.wantBalance(u, 8*dollar)
}
