package bazaar

import (
	"context"
	"errors"
	"fmt"

	"github.com/souk402/souk/internal/platform/postgres"
)

const (
	// unconfirmedLifetime is how long the content that a buyer proposed is kept while no origin confirms it.
	unconfirmedLifetime = 7 * day
	// saleRetention is how long a payment is remembered as cataloged.
	saleRetention = 30 * day
)

// Prune erases what is past its retention. No version's record is ever deleted.
func (c *Catalog) Prune(ctx context.Context) error {
	now := c.Now()
	_, err := c.pool.Exec(ctx, `
		WITH expired AS (
			UPDATE listings SET expires_at = NULL, probe_example = NULL
			WHERE id = ANY (ARRAY(SELECT id FROM listings WHERE expires_at <= $1 FOR NO KEY UPDATE SKIP LOCKED)) RETURNING id)
		UPDATE listing_versions SET content = NULL WHERE listing_id IN (SELECT id FROM expired)`, now)
	if err != nil {
		return fmt.Errorf("erase unconfirmed content: %w", err)
	}
	_, err = c.pool.Exec(ctx, `
		UPDATE listings SET sender = ''
		WHERE id = ANY (ARRAY(SELECT id FROM listings WHERE sender <> '' AND created_at <= $1 FOR NO KEY UPDATE SKIP LOCKED))`, now.Add(-unconfirmedLifetime))
	if err != nil {
		return fmt.Errorf("erase senders' addresses: %w", err)
	}
	return errors.Join(
		postgres.Prune(ctx, c.pool, "listing_fallbacks", `paid_at <= $1`, now.Add(-unconfirmedLifetime)),
		postgres.Prune(ctx, c.pool, "catalog_refusals", `refused_at <= $1`, now.Add(-saleRetention)),
		postgres.Prune(ctx, c.pool, "listing_claimants", `last_settled <= $1`, now.Add(-recoveryPeriod)),
		postgres.Prune(ctx, c.pool, "catalog_sales", `settled_at < $1`, now.Add(-saleRetention)))
}
