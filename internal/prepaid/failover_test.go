package prepaid

import (
	"strings"
	"testing"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/treasury"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
)

// awaitResumption closes ledgers until the pause has ended.
func (w *world) awaitResumption() {
	waitfor.True(w.t, "a reconciliation", func() bool { return w.count(`SELECT count(quiet_ledger) FROM prepaid_book`) == 1 })
	w.CloseLedgers(int(w.count(`SELECT quiet_ledger FROM prepaid_book`)) - int(w.Latest().Sequence))
	waitfor.True(w.t, "withdrawals to resume", func() bool { return w.count(`SELECT count(*) FROM prepaid_book WHERE paused`) == 0 })
}

func TestAPauseLastsWhileTheTreasuryIsShort(t *testing.T) {
	w := newWorld(t)
	holder, stranger := w.newUser(10*dollar), w.newUser(0)
	w.land(w.Envelope(sandboxtest.Payment{Payer: w.config.Treasury, To: stranger.address, Amount: dollar}))
	must(postgres.DeclareRestore(t.Context(), w.db))
	w.startSender()
	waitfor.True(t, "the payout to be booked", func() bool { return w.count(`SELECT count(*) FROM prepaid_transfers`) == 1 })
	w.passQuietLedger()
	if err := w.unfreeze(); err == nil || !strings.Contains(err.Error(), "1 USDC less") {
		t.Errorf("got %v", err)
	}
	w.post(withdrawalsPath, holder.Bearer, object{"amount": "1"}).want(503, treasury.CodePaused)
	w.Mint(w.USDC(), w.config.Treasury.Address(), dollar)
	waitfor.True(t, "withdrawals to resume", func() bool { return !must(treasury.IsPaused(t.Context(), w.db)) })
}

func TestACallInProgressDoesNotProlongAPause(t *testing.T) {
	w := newWorld(t)
	u := w.newUser(10 * dollar)
	w.land(w.Envelope(sandboxtest.Payment{Payer: w.config.Treasury, To: u.address, Amount: 7 * dollar}))
	must(balances.Hold(t.Context(), w.db, "a call that never ends", u.address, 9*dollar))
	must(postgres.DeclareRestore(t.Context(), w.db))
	w.startSender()
	w.awaitResumption()
	w.wantBalance(u, 3*dollar)
}
