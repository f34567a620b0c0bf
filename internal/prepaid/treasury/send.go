package treasury

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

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
	// attemptLease only saves work: one authorization pays once however often it is sent.
	attemptLease = 30 * time.Second
	maxInFlight  = 64
)

type pendingWithdrawal struct {
	ID      uuid.UUID
	Account string
	Amount  int64
	Payment []byte
}

// Run sends pending withdrawals, and ends each when the chain has decided it. It is a loop
// beside the facilitator, not a job, because a worker has no sponsor to pay the fee.
func (t *Treasury) Run(ctx context.Context) error {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	attempts.Go(func() { t.witness.Run(ctx) })
	attempts.Go(func() { t.endPauses(ctx) })
	var inFlight atomic.Int32
	for {
		rows, _ := t.Pool.Query(ctx, `
			UPDATE prepaid_withdrawals SET attempt_at = now() + $2::interval WHERE id IN (
				SELECT id FROM prepaid_withdrawals WHERE status = 'pending' AND attempt_at <= now()
				ORDER BY attempt_at LIMIT $1 FOR UPDATE SKIP LOCKED)
			RETURNING id, account, amount, payment`, maxInFlight-inFlight.Load(), attemptLease)
		due, err := pgx.CollectRows(rows, pgx.RowToStructByPos[pendingWithdrawal])
		jobs.Failed(ctx, "prepaid_withdrawal", err)
		for _, w := range due {
			inFlight.Add(1)
			attempts.Go(func() {
				defer inFlight.Add(-1)
				jobs.Failed(ctx, "prepaid_withdrawal", t.attempt(ctx, w))
			})
		}
		select {
		case <-ctx.Done():
			return nil
		case <-t.wake:
		case <-time.After(pollInterval):
		}
	}
}

// attempt takes a withdrawal as far as it can go now, and makes it due again if that is not its end.
func (t *Treasury) attempt(ctx context.Context, w pendingWithdrawal) error {
	refusal, err := t.advance(ctx, w)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), attemptLease)
	defer cancel()
	_, retryErr := t.Pool.Exec(ctx, `
		UPDATE prepaid_withdrawals SET attempt_at = now() + $2::interval, refusal = coalesce(nullif($3, ''), refusal)
		WHERE id = $1 AND status = 'pending'`, w.ID, pollInterval/2, refusal)
	if err = errors.Join(err, retryErr); err != nil {
		return fmt.Errorf("withdrawal %s: %w", w.ID, err)
	}
	return nil
}

func (t *Treasury) advance(ctx context.Context, w pendingWithdrawal) (refusal string, err error) {
	var payment buyer.Payment
	if err := json.Unmarshal(w.Payment, &payment); err != nil {
		return "", err
	}
	authorization, err := payment.Authorization()
	if err != nil {
		return "", err
	}
	// A refusal by the facilitator proves nothing: the authorization has been shown to an RPC.
	switch outcome, err := t.finder.Find(ctx, authorization); {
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
	settled, _ := t.config.Settler.Settle(ctx, &request, t.caller(balances.Withdrawal), "")
	if !settled.Success {
		return settled.ErrorReason, nil
	}
	return "", t.finish(ctx, w, prepaidapi.Paid, settled.Transaction)
}

// checkDebited comes before anyone is shown an authorization. It makes sure that withdrawals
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
