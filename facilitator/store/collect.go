package store

import (
	"context"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A Collection is the result of asking for a payment's one success.
type Collection struct {
	Settled bool // false if a failover has lost the payment's outcome
	Granted bool // the token holds the success
	Repeat  bool // and held it before this call
}

// Collect queues the taking of a success under a token. It is granted unless another token has it, or has reserved it.
func Collect(batch *pgx.Batch, id uuid.UUID, token []byte) *Collection {
	c := new(Collection)
	batch.Queue(`
		WITH taken AS (
			UPDATE payments SET collector = $2, collected_at = coalesce(collected_at, now())
			WHERE id = $1 AND state = 'settled' AND (collector = $2 OR collector IS NULL AND collected_at IS NULL)
			RETURNING collected_at <> now() AS repeat)
		SELECT count(*) > 0 OR EXISTS (SELECT FROM payments WHERE id = $1 AND state = 'settled'), count(*) > 0, coalesce(bool_or(repeat), false)
		FROM taken`, id, token).QueryRow(func(row pgx.Row) error { return row.Scan(&c.Settled, &c.Granted, &c.Repeat) })
	return c
}

// StillCollected returns a row for as long as the database remembers that payment $1 was collected with token $2.
const StillCollected = `SELECT FROM payments WHERE id = $1 AND collector = $2 AND collected_at IS NOT NULL`

// Uncollect undoes a Collect whose caller was never told, so that a repeat of the request can have the success.
// It locks the row whoever holds the success, and so waits for a Collect that has yet to commit.
func (s Store) Uncollect(ctx context.Context, id uuid.UUID, token []byte) error {
	_, err := s.Pool.Exec(ctx, `
		UPDATE payments SET collector = nullif(collector, $2), collected_at = CASE WHEN collector = $2 THEN NULL ELSE collected_at END
		WHERE id = $1`, id, token)
	return err
}

// Withhold marks a success as collected by nobody, unless it is reserved for another token. It reports whether it did.
func (s Store) Withhold(ctx context.Context, id uuid.UUID, token []byte) (bool, error) {
	result, err := s.Pool.Exec(ctx, `
		UPDATE payments SET collector = NULL, collected_at = now()
		WHERE id = $1 AND collected_at IS NULL AND (collector IS NULL OR collector = $2)`, id, token)
	return result.RowsAffected() > 0, err
}

// ReservedFor is how long a success that is reserved for an idempotency key cannot be closed. After a
// loss of commits, that key gets it only if it is younger, since only then can no closing have been lost.
const ReservedFor = 10 * time.Minute

// Close queues the taking of a success for nobody, even from a token that has reserved it, once the payment
// has been settled for ReservedFor. The result says whether it is closed, by this call or an earlier one.
func Close(batch *pgx.Batch, id uuid.UUID) *bool {
	closed := new(bool)
	batch.Queue(`
		UPDATE payments SET closed = true, collector = NULL, collected_at = coalesce(collected_at, now())
		WHERE id = $1 AND state = 'settled' AND (closed OR collected_at IS NULL AND (collector IS NULL OR finished_at <= now() - $2::interval))`,
		id, ReservedFor).Exec(func(result pgconn.CommandTag) error {
		*closed = result.RowsAffected() > 0
		return nil
	})
	return closed
}

// StillClosed returns a row for as long as the database remembers that payment $1 was closed.
const StillClosed = `SELECT FROM payments WHERE id = $1 AND closed`
