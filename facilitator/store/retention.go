package store

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
)

const (
	// MetadataRetention outlasts every retry of a catalog job.
	MetadataRetention = 7 * 24 * time.Hour
	// PaymentRetention is for sellers' lookups. No invariant needs it: once an
	// authorization has expired, no copy of it can be sent or collected anew.
	PaymentRetention   = 90 * 24 * time.Hour
	prunedPerStatement = 5000
)

// Prune deletes what is past its retention. It keeps every open payment, and each API key's daily counts.
func (s Store) Prune(ctx context.Context, now time.Time) error {
	return errors.Join(
		s.pruneInSteps(ctx, now.Add(-MetadataRetention), `
			UPDATE payments SET resource = NULL, extensions = NULL, client = NULL, served = NULL WHERE id = ANY (ARRAY(
			    SELECT id FROM payments
			    WHERE id < $1 AND (resource IS NOT NULL OR extensions IS NOT NULL OR client IS NOT NULL) AND state <> 'pending' ORDER BY id LIMIT $2))`),
		s.pruneInSteps(ctx, now.Add(-PaymentRetention), `
			WITH pruned AS (
			    DELETE FROM payments WHERE id = ANY (ARRAY(
			        SELECT id FROM payments WHERE id < $1 AND state <> 'pending'
			          AND id NOT IN (SELECT payment_id FROM channels JOIN payment_transactions USING (transaction_id)) ORDER BY id LIMIT $2))
			    RETURNING subject, (created_at AT TIME ZONE 'UTC')::date AS day, state
			), counted AS (
			    INSERT INTO pruned_payments AS c
			    SELECT subject, day, count(*) FILTER (WHERE state = 'settled'), count(*) FILTER (WHERE state = 'failed')
			    FROM pruned WHERE subject LIKE 'key:%' GROUP BY subject, day
			    ON CONFLICT (day, subject) DO UPDATE SET settled = c.settled + excluded.settled, failed = c.failed + excluded.failed
			) SELECT FROM pruned`),
		s.pruneInSteps(ctx, now.Add(-PaymentRetention), `
			DELETE FROM transactions WHERE id = ANY (ARRAY(
			    SELECT id FROM transactions t
			    WHERE id < $1 AND NOT EXISTS (SELECT FROM payment_transactions WHERE transaction_id = t.id) ORDER BY id LIMIT $2))`))
}

// pruneInSteps repeats a statement on rows older than the cutoff, so that each database transaction is short.
func (s Store) pruneInSteps(ctx context.Context, cutoff time.Time, statement string) error {
	for {
		result, err := s.Pool.Exec(ctx, statement, firstIDAt(cutoff), prunedPerStatement)
		if err != nil {
			return fmt.Errorf("prune payments: %w", err)
		}
		if result.RowsAffected() < prunedPerStatement {
			return nil
		}
	}
}

// firstIDAt relies on a version 7 id starting with its time in milliseconds.
func firstIDAt(t time.Time) (id uuid.UUID) {
	binary.BigEndian.PutUint64(id[:], uint64(max(t.UnixMilli(), 0))<<16)
	return id
}
