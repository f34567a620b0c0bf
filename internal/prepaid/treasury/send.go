package treasury

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

const (
	pollInterval = time.Second
	// jobPeriod is how long one job retries a withdrawal before the next takes over. A new job for each
	// period resumes a withdrawal soon after a crash, where River's own rescue would come after its
	// authorization had expired. Two jobs at once are harmless: an authorization can pay only once.
	jobPeriod       = 30 * time.Second
	withdrawalQueue = "prepaid_withdrawals"
	maxInFlight     = 64
)

type withdrawalArgs struct {
	ID uuid.UUID `json:"id"`
}

func (withdrawalArgs) Kind() string { return "prepaid_withdrawal" }

func (withdrawalArgs) InsertOpts() river.InsertOpts {
	return river.InsertOpts{Queue: withdrawalQueue, UniqueOpts: river.UniqueOpts{ByArgs: true, ByPeriod: jobPeriod}}
}

type pendingWithdrawal struct {
	ID      uuid.UUID
	Account string
	Amount  int64
	Payment []byte
}

// find returns a withdrawal's signed payment, and what the chain proves of it.
func (w pendingWithdrawal) find(ctx context.Context, finder *landing.Finder) (payment buyer.Payment, _ landing.Outcome, _ error) {
	if err := json.Unmarshal(w.Payment, &payment); err != nil {
		return payment, landing.Outcome{}, err
	}
	authorization, err := payment.Authorization()
	if err != nil {
		return payment, landing.Outcome{}, err
	}
	outcome, err := finder.Find(ctx, authorization)
	return payment, outcome, err
}

// Run sends pending withdrawals until ctx ends, and finishes each when the chain has decided it.
// Facilitator replicas work this queue themselves, because a worker has no sponsor to pay the fee.
func (t *Treasury) Run(ctx context.Context) error {
	plan := jobs.NewPlan()
	plan.WorkOnly, plan.Queues = true, map[string]river.QueueConfig{withdrawalQueue: {MaxWorkers: maxInFlight}}
	river.AddWorker(plan.Workers, river.WorkFunc(t.work))

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return jobs.Run(ctx, t.Pool, plan) })
	tasks.Go(func() error { t.witness.Run(ctx); return nil })
	tasks.Go(func() error { t.endPauses(ctx); return nil })
	jobs.Repeat(ctx, pollInterval, "prepaid_withdrawal", t.enqueuePending)
	return tasks.Wait()
}

// enqueuePending gives a job to each pending withdrawal that has had none in this period.
func (t *Treasury) enqueuePending(ctx context.Context) error {
	rows, _ := t.Pool.Query(ctx, `SELECT id FROM prepaid_withdrawals WHERE status = 'pending' ORDER BY id`)
	pending, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (river.InsertManyParams, error) {
		args, err := pgx.RowToStructByPos[withdrawalArgs](row)
		return river.InsertManyParams{Args: args}, err
	})
	if err == nil && len(pending) > 0 {
		_, err = t.jobs.InsertMany(ctx, pending)
	}
	return err
}

// work takes a withdrawal as far as it can go now, and snoozes the job if it is still pending.
func (t *Treasury) work(ctx context.Context, job *river.Job[withdrawalArgs]) error {
	rows, _ := t.Pool.Query(ctx, `SELECT id, account, amount, payment FROM prepaid_withdrawals WHERE id = $1 AND status = 'pending'`, job.Args.ID)
	w, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[pendingWithdrawal])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	var refusal string
	if err == nil {
		refusal, err = t.advance(ctx, w)
	}
	if refusal != "" {
		_, err = t.Pool.Exec(ctx, `UPDATE prepaid_withdrawals SET refusal = $2 WHERE id = $1 AND status = 'pending'`, w.ID, refusal)
	}
	if err != nil {
		jobs.Failed(ctx, "prepaid_withdrawal", fmt.Errorf("withdrawal %s: %w", job.Args.ID, err))
	}
	age := time.Since(job.CreatedAt)
	if finished := err == nil && refusal == ""; finished || age > jobPeriod {
		return nil
	}
	// Each attempt costs RPC calls, so the wait grows.
	return river.JobSnooze(min(pollInterval/2+age/4, 5*time.Second))
}

// advance finishes a withdrawal, or returns the code of what keeps it pending.
func (t *Treasury) advance(ctx context.Context, w pendingWithdrawal) (refusal string, err error) {
	// A refusal by the facilitator proves nothing: the authorization has been shown to an RPC.
	payment, outcome, err := w.find(ctx, t.finder)
	switch {
	case err != nil:
		return "", err
	case outcome.Status == landing.Landed:
		return "", t.finish(ctx, w, prepaidapi.Paid, outcome.Hash)
	case outcome.Status != landing.Pending:
		return "", t.finish(ctx, w, prepaidapi.Refunded, "")
	}
	if err := t.checkDebited(ctx, w); err != nil {
		if refusal, ok := errors.AsType[*httpapi.Error](err); ok {
			return refusal.Code, nil
		}
		return "", err
	}
	request := x402.Request{Version: x402.Version, Payload: payment.Payload, Requirements: payment.Payload.Accepted}
	settled, _ := t.config.Facilitator.Settle(ctx, &request, t.caller(balances.Withdrawal, w.Account), "")
	if !settled.Success {
		return settled.ErrorReason, nil
	}
	return "", t.finish(ctx, w, prepaidapi.Paid, settled.Transaction)
}

// checkDebited must pass before a withdrawal's authorization is sent anywhere. It checks that withdrawals
// are open, and that no failover can lose this one's debit without that being noticed.
func (t *Treasury) checkDebited(ctx context.Context, w pendingWithdrawal) error {
	const debited = `SELECT FROM prepaid_withdrawals WHERE id = $1`
	state, err := t.checkOpen(ctx)
	if err != nil {
		return err
	}
	var batch pgx.Batch
	batch.Queue(debited, w.ID).QueryRow(func(row pgx.Row) error { return row.Scan() })
	if err := t.witness.Send(ctx, t.Pool, state, &batch); err != nil {
		return err
	}
	return t.witness.Remember(state, debited, w.ID)
}

// finish ends a withdrawal, unless another replica has.
func (t *Treasury) finish(ctx context.Context, w pendingWithdrawal, status, transaction string) error {
	return withBookLocked(ctx, t.Pool, func(tx pgx.Tx) error {
		ended, err := tx.Exec(ctx, `
			UPDATE prepaid_withdrawals SET status = $2, transaction = $3, refusal = CASE WHEN $2 = 'paid' THEN '' ELSE refusal END
			WHERE id = $1 AND status = 'pending'`, w.ID, status, transaction)
		if err != nil || ended.RowsAffected() == 0 {
			return err
		}
		var batch pgx.Batch
		if status == prepaidapi.Paid {
			queueRecord(&batch, Transfer{ID: w.ID.String(), Transaction: transaction, Account: w.Account, Amount: -w.Amount}, byService)
		} else {
			balances.Post(&batch, balances.Entry{Kind: balances.Refund, Reference: w.ID.String(), Debit: balances.Treasury, Credit: w.Account, Amount: w.Amount})
		}
		return tx.SendBatch(ctx, &batch).Close()
	})
}
