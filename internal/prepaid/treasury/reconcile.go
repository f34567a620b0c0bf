package treasury

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"

	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// An Auditor compares the ledger with the chain. It needs no secret.
type Auditor struct {
	Pool *pgxpool.Pool
	RPC  *stellarrpc.Client
	Book prepaidapi.Book
}

// A Report is the state of the ledger beside that of the chain. Amounts are base units.
type Report struct {
	Owed int64 `json:"owed,string"` // the sum of all balances
	Held int64 `json:"held,string"` // by the treasury, on chain
	// Pending withdrawals have left the balances, and perhaps not yet the treasury.
	Pending int64 `json:"pending,string"`
	// Unbooked transfers are those from FirstLedger to LastLedger that no entry accounts for. Equal
	// totals do not rule them out: a forgotten deposit can hide a forgotten withdrawal.
	Unbooked    []Transfer `json:"unbooked"`
	FirstLedger uint32     `json:"firstLedger"`
	LastLedger  uint32     `json:"lastLedger"`
	Frozen      bool       `json:"frozen"`
	// Paused means that the database may have lost commits, and that withdrawals wait for the service to reconcile.
	Paused bool `json:"paused"`

	// expiryLedger is the ledger by which every authorization signed before the freeze or pause has expired.
	expiryLedger uint32
}

// Reconcile recomputes every balance and compares the ledger with the chain.
func (a Auditor) Reconcile(ctx context.Context) (report Report, err error) {
	if err := balances.Audit(ctx, a.Pool); err != nil {
		return report, err
	}
	// This is read first. A withdrawal that is refunded after the balance is read would otherwise be counted nowhere.
	err = a.Pool.QueryRow(ctx, `SELECT coalesce(sum(amount), 0)::bigint FROM prepaid_withdrawals WHERE status = 'pending'`).Scan(&report.Pending)
	if err != nil {
		return report, err
	}
	before, err := balances.BalanceOf(ctx, a.Pool, balances.Treasury)
	if err != nil {
		return report, err
	}
	health, err := a.RPC.Health(ctx)
	if err != nil {
		return report, err
	}
	report.FirstLedger, report.LastLedger = firstReadable(health), health.LatestLedger
	if report.Held, err = a.holdings(ctx, health.LatestLedger); err != nil {
		return report, err
	}
	after, err := balances.BalanceOf(ctx, a.Pool, balances.Treasury)
	if err != nil {
		return report, err
	}
	// The smaller of the two debts is used, so that a deposit or a withdrawal made meanwhile does not look like a shortfall.
	report.Owed = -max(before.Available, after.Available)

	seen, err := a.finishedTransfers(ctx, health)
	if err != nil {
		return report, err
	}
	expiry := health.LatestLedger + 2*buyer.Lifetime(authorizationSeconds, health)
	err = withBookLocked(ctx, a.Pool, func(tx pgx.Tx) (err error) {
		if report.Unbooked, err = unbooked(ctx, tx, seen); err != nil {
			return err
		}
		return tx.QueryRow(ctx, `
			UPDATE prepaid_book SET quiet_ledger = CASE WHEN frozen OR paused THEN coalesce(quiet_ledger, $1) END
			RETURNING frozen, paused, coalesce(quiet_ledger, 0)`, expiry).Scan(&report.Frozen, &report.Paused, &report.expiryLedger)
	})
	return report, err
}

// finishedTransfers returns the treasury's transfers, without those of withdrawals that are still pending in the ledger.
// A payout counts as a pending withdrawal's only if it spent that withdrawal's authorization. One that merely
// has the same account and amount may be a later withdrawal, which a restored ledger has forgotten.
func (a Auditor) finishedTransfers(ctx context.Context, health protocol.GetHealthResponse) ([]Transfer, error) {
	seen, err := a.transfers(ctx, health)
	if err != nil {
		return nil, fmt.Errorf("cannot list the treasury's transfers: %w", err)
	}
	rows, _ := a.Pool.Query(ctx, `SELECT id, account, amount, payment FROM prepaid_withdrawals WHERE status = 'pending'`)
	pending, err := pgx.CollectRows(rows, pgx.RowToStructByPos[pendingWithdrawal])
	if err != nil {
		return nil, err
	}
	finder := landing.NewFinder(a.RPC.AtLeast(health.LatestLedger), a.Book.Network)
	for _, w := range pending {
		resembles := func(t Transfer) bool { return t.Account == w.Account && t.Amount == -w.Amount }
		if !slices.ContainsFunc(seen, resembles) {
			continue
		}
		_, outcome, err := w.find(ctx, finder)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(seen, func(t Transfer) bool { return resembles(t) && t.Transaction == outcome.Hash }); i >= 0 && outcome.Status == landing.Landed {
			seen = slices.Delete(seen, i, i+1)
		}
	}
	return seen, nil
}

// unbooked returns the transfers that the ledger has no record of.
func unbooked(ctx context.Context, tx pgx.Tx, seen []Transfer) ([]Transfer, error) {
	hashes := make([]string, len(seen))
	for i, transfer := range seen {
		hashes[i] = transfer.Transaction
	}
	rows, _ := tx.Query(ctx, `SELECT transaction, account, amount FROM prepaid_transfers WHERE transaction = ANY ($1)`, hashes)
	known := map[Transfer]int{}
	var record Transfer
	_, err := pgx.ForEachRow(rows, []any{&record.Transaction, &record.Account, &record.Amount}, func() error {
		known[record]++
		return nil
	})
	return slices.DeleteFunc(seen, func(t Transfer) bool {
		match := Transfer{Transaction: t.Transaction, Account: t.Account, Amount: t.Amount}
		known[match]--
		return known[match] >= 0
	}), err
}

// Discrepancy says why the ledger and the chain disagree, if they do. Unbooked money that came in
// is not an error, since it may be the operator's own. It does not count as held either, since it may be a user's.
func (a Auditor) Discrepancy(report Report) error {
	cover := report.Held
	for _, t := range report.Unbooked {
		if t.Amount < 0 {
			return fmt.Errorf("the ledger does not know that %s left the treasury in transaction %s", a.Book.Format(-t.Amount), t.Transaction)
		}
		if t.Ledger <= report.LastLedger { // A later one may not be in what is held.
			cover -= t.Amount
		}
	}
	if cover < report.Owed {
		return fmt.Errorf("the treasury holds %s less than the ledger owes, leaving out any money that is not booked", a.Book.Format(report.Owed-cover))
	}
	return nil
}

// ErrTooSoon is wrapped when the ledger may be right, but that cannot be known yet.
var ErrTooSoon = errors.New("it is too soon to lift the freeze")

// Unfreeze ends a freeze or a pause, if the report shows that it is safe.
func (a Auditor) Unfreeze(ctx context.Context, report Report) error {
	switch err := a.Discrepancy(report); {
	case err != nil || !report.Frozen && !report.Paused:
		return err
	case report.LastLedger < report.expiryLedger:
		return fmt.Errorf("%w: a withdrawal that the ledger has forgotten could land for %d more ledgers", ErrTooSoon, report.expiryLedger-report.LastLedger)
	case report.Pending > 0:
		return fmt.Errorf("%w: some withdrawals are pending, and need a running service to end them", ErrTooSoon)
	}
	// Later transfers cannot have been forgotten, and a stranger could send them without end.
	if i := slices.IndexFunc(report.Unbooked, func(t Transfer) bool { return t.Ledger <= report.expiryLedger }); i >= 0 {
		t := report.Unbooked[i]
		return fmt.Errorf("the ledger does not know whose %s reached the treasury in transaction %s", a.Book.Format(t.Amount), t.Transaction)
	}
	lifted, err := a.Pool.Exec(ctx, `
		UPDATE prepaid_book SET frozen = false, paused = false, quiet_ledger = NULL, checked_run = database_run() WHERE quiet_ledger = $1 AND frozen = $2`,
		report.expiryLedger, report.Frozen)
	if err == nil && lifted.RowsAffected() == 0 {
		return fmt.Errorf("%w: balances were frozen again meanwhile", ErrTooSoon)
	}
	return err
}
