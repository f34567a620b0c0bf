package store

import (
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
)

// HasChanges reports whether TakeChanges would find any, or another caller has yet to commit some that it took.
func (s Store) HasChanges(ctx context.Context) (found bool, err error) {
	err = s.Pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM payment_changes)`).Scan(&found)
	return found, err
}

// TakeChanges returns the ids of settled payments that are new, or whose success has changed hands, and those that a deferred
// scheme has added. They are not returned again once tx commits, unless they change again. It locks no payment.
//
// Callers take turns until they commit, so that none writes down an older state after a newer one.
func TakeChanges(ctx context.Context, tx pgx.Tx, limit int) (ids []uuid.UUID, err error) {
	if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('souk payment changes'))`); err != nil {
		return nil, fmt.Errorf("wait to take changed payments: %w", err)
	}
	err = tx.QueryRow(ctx, `
		WITH taken AS (DELETE FROM payment_changes WHERE ctid = ANY (ARRAY(SELECT ctid FROM payment_changes LIMIT $1)) RETURNING payment_id)
		SELECT array_agg(payment_id) FROM taken`, pgx.QueryExecModeCacheDescribe, limit).Scan(&ids)
	if err != nil {
		return nil, fmt.Errorf("take changed payments: %w", err)
	}
	return ids, nil
}

// ReadChanged returns the payments among the ids that TakeChanges gave.
func ReadChanged(ctx context.Context, tx pgx.Tx, ids []uuid.UUID) ([]Payment, error) {
	// Planned on each call, since a plan that was made while the table was empty would scan it when full.
	rows, _ := tx.Query(ctx, `
		SELECT `+coreColumns+`, p.transaction_hash, p.finished_at, p.resource, p.extensions, p.served,
		       p.collected_at IS NOT NULL AS collected, p.collector, p.closed
		FROM payments p WHERE id = ANY ($1)`, pgx.QueryExecModeCacheDescribe, ids)
	changed, err := pgx.CollectRows(rows, pgx.RowToStructByNameLax[Payment])
	if err != nil {
		return nil, fmt.Errorf("read changed payments: %w", err)
	}
	return changed, nil
}
