package bazaar

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/internal/platform/jobs"
)

// A catalogTx is one database transaction that changes listings.
//
// Statements are queued in a batch, and sent when a result is needed or the transaction
// ends. That saves round trips while a listing is locked, when other sales may be waiting.
type catalogTx struct {
	pgx.Tx
	catalog *Catalog
	batch   pgx.Batch
	// now is when the latest listing was locked.
	now time.Time

	checkJobs   []river.InsertManyParams
	transitions []Transition
	// These take effect after the commit.
	factsJobs []FactsArgs
	causes    []Cause
}

// transact runs work in a transaction, which is rolled back if work returns an error.
func (c *Catalog) transact(ctx context.Context, work func(*catalogTx) error) error {
	var tx catalogTx
	err := pgx.BeginFunc(ctx, c.pool, func(begun pgx.Tx) error {
		tx = catalogTx{Tx: begun, catalog: c}
		if err := work(&tx); err != nil {
			return err
		}
		if err := tx.flush(ctx); err != nil {
			return fmt.Errorf("save listings: %w", err)
		}
		if len(tx.transitions) > 0 && c.config.OnTransition != nil {
			if err := c.config.OnTransition(ctx, begun, tx.transitions); err != nil {
				return err
			}
		}
		if len(tx.checkJobs) == 0 {
			return nil
		}
		_, err := c.jobs.InsertManyTx(ctx, begun, tx.checkJobs)
		return err
	})
	if err != nil {
		return err
	}
	for _, cause := range tx.causes {
		versionsMade.WithLabelValues(string(cause)).Inc()
	}
	// Many listings share one such job, so inserting it in their transactions would make them
	// wait for each other. If it is not inserted, the next sweep finds that the facts are due.
	for _, job := range tx.factsJobs {
		_, err := c.jobs.Insert(ctx, job, nil)
		jobs.Failed(ctx, job.Kind(), err)
	}
	return nil
}

// update locks a listing, lets change modify it, and saves it. An error from change is returned, and nothing is saved.
func (c *Catalog) update(ctx context.Context, id uuid.UUID, change func(e *entry, now time.Time) error) error {
	return c.transact(ctx, func(tx *catalogTx) error { return tx.update(ctx, id, change) })
}

func (tx *catalogTx) update(ctx context.Context, id uuid.UUID, change func(e *entry, now time.Time) error) error {
	e := tx.queueLock("id", id)
	if err := tx.flush(ctx); err != nil {
		return fmt.Errorf("lock listing %s: %w", id, err)
	}
	if !e.exists() {
		return ErrNotFound
	}
	if err := change(e, tx.now); err != nil {
		return err
	}
	tx.save(e)
	return nil
}

// updateWhere updates every listing l that meets an SQL condition, and returns their ids.
func (tx *catalogTx) updateWhere(ctx context.Context, change func(*entry, time.Time) error, where string, args ...any) ([]uuid.UUID, error) {
	rows, _ := tx.Query(ctx, `SELECT id FROM listings l WHERE `+where+` ORDER BY id FOR NO KEY UPDATE`, args...)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[uuid.UUID])
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		if err := tx.update(ctx, id, change); err != nil {
			return nil, err
		}
	}
	return ids, nil
}

// flush sends the queued statements.
func (tx *catalogTx) flush(ctx context.Context) error {
	batch := tx.batch
	if tx.batch = (pgx.Batch{}); batch.Len() == 0 {
		return nil
	}
	return tx.SendBatch(ctx, &batch).Close()
}

// queryRow sends the queued statements and then a query, whose one row it scans into dest.
func (tx *catalogTx) queryRow(ctx context.Context, sql string, args []any, dest ...any) error {
	tx.batch.Queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(dest...) })
	return tx.flush(ctx)
}
