package treasury

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
)

// A database that has lost commits may have forgotten a withdrawal, and would pay it again.
// So withdrawals pause until the ledger has been reconciled with the chain. Unlike a
// freeze, a pause stops no spending, and it begins and ends without the operator.

// CodePaused refuses a withdrawal during a pause.
const CodePaused = "prepaid_withdrawals_paused"

// maxReconcileInterval spares the RPC, since each reconciliation reads all of its history.
const maxReconcileInterval = 30 * time.Second

var errPaused = &httpapi.Error{
	Status: http.StatusServiceUnavailable, Code: CodePaused, Retryable: true,
	Reason: "Withdrawals are paused while the ledger is checked against the chain. That usually takes about two minutes.",
}

// IsPaused reports whether withdrawals wait for the service to reconcile. While balances are frozen, that is the operator's job.
func IsPaused(ctx context.Context, db balances.Querier) (paused bool, err error) {
	err = db.QueryRow(ctx, `SELECT EXISTS (SELECT FROM prepaid_book, database_state WHERE (paused OR known_loss < lost_at) AND NOT frozen)`).Scan(&paused)
	return paused, err
}

// checkOpen returns the database's state if withdrawals may be made in it, and otherwise errPaused or account.ErrFrozen.
func (t *Treasury) checkOpen(ctx context.Context) (postgres.State, error) {
	for {
		state, err := t.witness.State(ctx)
		if err != nil {
			return state, err
		}
		if state.Undecided {
			return state, errPaused
		}
		var frozen, paused, checked bool
		var batch pgx.Batch
		batch.Queue(`UPDATE prepaid_book SET paused = true, quiet_ledger = NULL, known_loss = $1 WHERE known_loss < $1`, state.LostAt)
		batch.Queue(`SELECT frozen, paused, checked_run = $1 FROM prepaid_book`, state.Run).
			QueryRow(func(row pgx.Row) error { return row.Scan(&frozen, &paused, &checked) })
		switch err = t.witness.Send(ctx, t.Pool, state, &batch); {
		case err != nil:
		case frozen:
			return state, account.ErrFrozen
		case paused:
			return state, errPaused
		case checked:
			return state, nil
		default:
			_, err, _ = t.checking.Do(state.Run, func() (any, error) { return nil, t.checkRun(ctx, state) })
		}
		if err != nil && !errors.Is(err, postgres.ErrChanged) {
			return state, err
		}
	}
}

// checkRun runs once after each restart of Postgres. A restored copy of the server's files looks like a
// restart, so this declares a loss of commits if the chain has a payout that the ledger does not know.
func (t *Treasury) checkRun(ctx context.Context, state postgres.State) error {
	var forgotten bool
	err := t.auditor.withUnbooked(ctx, func(_ pgx.Tx, open []Transfer) error {
		forgotten = slices.ContainsFunc(open, func(t Transfer) bool { return t.Amount < 0 })
		return nil
	})
	if err != nil {
		return account.ChainUnavailable(ctx, err)
	}
	if forgotten {
		if _, err := postgres.DeclareLoss(ctx, t.Pool); err != nil {
			return err
		}
	}
	_, err = t.Pool.Exec(ctx, `UPDATE prepaid_book SET checked_run = $1`, state.Run)
	return err
}

// endPauses reconciles during each pause, until ctx ends. At other times it makes no RPC call, except for one check after a restart.
func (t *Treasury) endPauses(ctx context.Context) {
	for wait := time.Duration(0); retry.Sleep(ctx, wait) == nil; {
		state, err := t.checkOpen(ctx)
		if errors.Is(err, errPaused) && !state.Undecided {
			err = t.reconcile(ctx)
		}
		if err == nil || errors.Is(err, errPaused) || errors.Is(err, account.ErrFrozen) {
			wait = pollInterval
			continue
		}
		if wait = min(max(2*wait, pollInterval), maxReconcileInterval); !errors.Is(err, ErrTooSoon) {
			jobs.Failed(ctx, "prepaid_reconcile", err)
		}
	}
}

// reconcile books what the ledger has forgotten, and ends the pause if the ledger then agrees with the chain.
func (t *Treasury) reconcile(ctx context.Context) error {
	report, err := t.auditor.Reconcile(ctx)
	if err != nil || report.Frozen || !report.Paused {
		return err
	}
	if slices.ContainsFunc(report.Unbooked, report.mayBeForgotten) {
		if err := t.auditor.bookForgotten(ctx, report); err != nil {
			return err
		}
		return fmt.Errorf("%w: transfers have just been booked", ErrTooSoon)
	}
	if err := t.auditor.Unfreeze(ctx, report); err != nil {
		return err
	}
	slog.InfoContext(ctx, "the prepaid ledger agrees with the chain, and withdrawals have resumed")
	return nil
}

// mayBeForgotten reports whether lost commits may have recorded an unbooked transfer.
// Money that comes in later may be the operator's own, sent to cover a shortfall.
func (r Report) mayBeForgotten(t Transfer) bool { return t.Amount < 0 || t.Ledger <= r.expiryLedger }

// bookForgotten books one account at a time, so that one which has to wait holds up no other.
func (a Auditor) bookForgotten(ctx context.Context, report Report) error {
	var failures error
	err := a.withUnbooked(ctx, func(tx pgx.Tx, open []Transfer) error {
		byAccount := map[string][]Transfer{}
		for _, t := range open {
			if report.mayBeForgotten(t) {
				byAccount[t.Account] = append(byAccount[t.Account], t)
			}
		}
		for owner, some := range byAccount {
			slog.WarnContext(ctx, "booking transfers that the prepaid ledger has lost", "account", owner, "count", len(some))
			failures = errors.Join(failures, pgx.BeginFunc(ctx, tx, func(tx pgx.Tx) error { return bookTransfers(ctx, tx, some, false) }))
		}
		return nil
	})
	return errors.Join(err, failures)
}
