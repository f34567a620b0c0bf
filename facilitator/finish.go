package facilitator

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// successesPerCommit lets the first callers be answered while the rest are recorded.
const successesPerCommit = 32

// recordAll records a ledger's successes in a few transactions.
func (t *tracker) recordAll(ctx context.Context, ledger uint32, proofs []proof) {
	var commits sync.WaitGroup
	for some := range slices.Chunk(proofs, successesPerCommit) {
		commits.Go(func() {
			together := t.commitSuccesses(ctx, some, false)
			for _, p := range some {
				var err error
				if together != nil {
					// One payment's trouble must not hold up the others.
					err = t.recordOne(ctx, p)
				}
				t.rest(ctx, ledger, err, p.flight)
			}
		})
	}
	commits.Wait()
}

func (t *tracker) recordOne(ctx context.Context, p proof) error {
	if err := t.commitSuccesses(ctx, []proof{p}, true); err != nil {
		return fmt.Errorf("record the success of %s: %w", p.Hash, err)
	}
	return nil
}

// commitSuccesses records successes with all that follows from them. With isolate set, a
// catalog that cannot enqueue does not stop the commit.
func (t *tracker) commitSuccesses(ctx context.Context, proofs []proof, isolate bool) error {
	records := make([]*record, len(proofs))
	err := pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) error {
		var batch pgx.Batch
		for i, p := range proofs {
			batch.Queue(`
				UPDATE settlements s
				SET state = 'settled', transaction = $2, transfer_index = unclaimed.index, ledger = $3, finished_at = now(),
				    failure_code = NULL, failure_reason = NULL
				FROM (SELECT min(index) AS index FROM unnest($4::integer[]) AS index
				      WHERE NOT EXISTS (SELECT FROM settlements WHERE transaction = $2 AND transfer_index = index)) AS unclaimed
				WHERE id = $1 AND state = 'pending' AND unclaimed.index IS NOT NULL
				RETURNING `+recordColumns, p.id, p.Hash, int64(p.Ledger), p.Transfers,
			).QueryRow(func(row pgx.Row) (err error) {
				records[i], err = scanRecord(row)
				return err
			})
			if p.freesChannel {
				sponsor.Release(&batch, *p.channel, p.id, new(p.channel.Sequence+1))
			}
		}
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		var sales []x402.Sale
		for _, r := range records {
			if r != nil {
				sales = append(sales, r.sale)
			}
		}
		return t.runHooks(ctx, tx, sales, isolate)
	})
	if err != nil {
		return err
	}

	signal(t.queue.wake)
	for i, p := range proofs {
		if records[i] != nil {
			t.announce(p.flight, records[i])
		} else if err := t.failIfTaken(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

// failIfTaken is for a proof that recorded nothing. Each matching transfer may prove
// another payment. Otherwise the payment was final already, or a failover has lost its claim.
func (t *tracker) failIfTaken(ctx context.Context, p proof) error {
	var taken int
	err := t.pool.QueryRow(ctx, `SELECT count(*) FROM settlements WHERE transaction = $1 AND transfer_index = ANY ($2) AND id <> $3`,
		p.Hash, p.Transfers, p.id).Scan(&taken)
	switch {
	case err != nil:
		return err
	case taken == len(p.Transfers):
		return t.fail(ctx, p.flight, p.Ledger, landing.Superseded)
	}
	t.announce(p.flight, nil)
	return nil
}

func (t *tracker) runHooks(ctx context.Context, tx pgx.Tx, sales []x402.Sale, isolate bool) error {
	if len(sales) == 0 {
		return nil
	}
	for _, hook := range t.hooks {
		if err := hook(ctx, tx, sales...); err != nil {
			return err
		}
	}
	if t.catalog == nil {
		return nil
	}
	enqueue := func(tx pgx.Tx) (err error) {
		defer func() {
			if value := recover(); value != nil {
				err = fmt.Errorf("the catalog panicked: %v", value)
			}
		}()
		return t.catalog.Enqueue(ctx, tx, sales...)
	}
	if !isolate {
		return enqueue(tx)
	}
	jobs.Failed(ctx, "catalog_enqueue", pgx.BeginFunc(ctx, tx, enqueue))
	return nil
}

func (t *tracker) announce(f *flight, final *record) {
	t.mu.Lock()
	defer t.mu.Unlock()
	f.watch.end(final)
}

var (
	errLapsed     = rules.Refuse(CodeTransactionExpired, "The authorization expired before the network included it. Nothing was paid; sign a new payment.")
	errSuperseded = rules.Refuse(rules.CodeNonceUsed, "The payer's nonce was spent without making this transfer.")
)

// fail records a proven failure. A payment that is not superseded has lapsed, and
// keeps the cause that our own transaction met, if it met one. Only a payer can
// supersede its payment, by signing twice with one nonce, and it counts against them.
func (t *tracker) fail(ctx context.Context, f *flight, ledger uint32, fate landing.Status) error {
	keep, cause := true, errLapsed
	if fate == landing.Superseded {
		keep, cause = false, errSuperseded
	}
	r, err := scanRecord(t.pool.QueryRow(ctx, `
		UPDATE settlements s SET state = 'failed', ledger = $2, finished_at = now(),
		    failure_code = CASE WHEN $3 THEN coalesce(failure_code, $4) ELSE $4 END,
		    failure_reason = CASE WHEN $3 THEN coalesce(failure_reason, $5) ELSE $5 END,
		    blamed = CASE WHEN $3 THEN blamed ELSE payer END, blamed_at = CASE WHEN $3 THEN blamed_at ELSE now() END
		WHERE id = $1 AND state = 'pending' RETURNING `+recordColumns, f.id, int64(ledger), keep, cause.Code, cause.Reason))
	if err != nil {
		return err
	}
	if r != nil {
		settlementsReconciled.WithLabelValues(t.id).Inc()
		slog.InfoContext(ctx, "a payment failed", "network", t.id, "transaction", r.hash(), "code", r.failure.Code)
	}
	t.announce(f, r)
	return nil
}

// An abandonment is the end of our own transaction, though not of the payment.
type abandonment struct {
	cause    *rules.Refusal
	blamed   stellar.Address // the zero address blames nobody
	hash     string          // of the transaction, if it is on the chain
	sequence *int64          // the channel's
}

func (t *tracker) abandon(ctx context.Context, f *flight, a abandonment) error {
	var batch pgx.Batch
	batch.Queue(`
		UPDATE settlements SET failure_code = $2, failure_reason = $3, blamed = nullif($4, ''), blamed_at = now(), transaction = nullif($5, '')
		WHERE id = $1 AND state = 'pending' AND failure_code IS NULL`, f.id, a.cause.Code, a.cause.Reason, a.blamed.String(), a.hash)
	sponsor.Release(&batch, *f.channel, f.id, a.sequence)
	return t.commitRelease(ctx, &batch)
}

func (t *tracker) release(ctx context.Context, f *flight, sequence *int64) error {
	var batch pgx.Batch
	sponsor.Release(&batch, *f.channel, f.id, sequence)
	return t.commitRelease(ctx, &batch)
}

func (t *tracker) commitRelease(ctx context.Context, batch *pgx.Batch) error {
	if err := t.pool.SendBatch(ctx, batch).Close(); err != nil {
		return fmt.Errorf("release a channel: %w", err)
	}
	signal(t.queue.wake)
	return nil
}
