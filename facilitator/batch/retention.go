package batch

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
)

// emptyRetention is how long a channel with no escrow keeps its row. The chain has all that a new deposit needs.
const emptyRetention = 24 * time.Hour

// SchedulePruning has a worker delete what is past its retention. It needs no sponsor key.
func SchedulePruning(plan *jobs.Plan, pool *pgxpool.Pool) {
	plan.Every(time.Minute, "prune_payment_channels", func(ctx context.Context) error { return prune(ctx, pool, time.Now()) })
}

func prune(ctx context.Context, pool *pgxpool.Pool, now time.Time) error {
	_, err := pool.Exec(ctx, `
		UPDATE channel_sales SET resource = NULL, extensions = NULL, served = NULL, client = NULL
		WHERE finished_at < $1 AND num_nonnulls(resource, extensions, served, client) > 0`, now.Add(-store.MetadataRetention))
	return errors.Join(err,
		postgres.Prune(ctx, pool, "voucher_calls", "keep_until < $1", now),
		postgres.Prune(ctx, pool, "channel_sales", "finished_at < $1", now.Add(-store.PaymentRetention)),
		postgres.Prune(ctx, pool, "payment_channels", "balance = total_claimed AND payout_nonce IS NULL AND read_at < $1", now.Add(-emptyRetention)))
}
