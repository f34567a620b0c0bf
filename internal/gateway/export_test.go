package gateway

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// DropExpired runs the retention job as of some other time.
func DropExpired(ctx context.Context, pool *pgxpool.Pool, now time.Time) error {
	return store{pool: pool}.dropExpired(ctx, now)
}

// CheckJobs makes one check for a gateway that is not serving.
func (g *Gateway) CheckJobs(ctx context.Context) error { return g.checkJobs(ctx) }

// IsIdle reports whether the gateway has stopped following every ledger.
func (g *Gateway) IsIdle() bool { return g.ledgers.IsIdle() }
