package facilitator

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/jobs"
)

const (
	// metadataRetention outlasts every retry of a catalog job.
	metadataRetention = 7 * 24 * time.Hour
	// settlementRetention is for sellers' lookups. No invariant needs it: once an
	// authorization has expired, no copy of it can be sent or collected anew.
	settlementRetention = 90 * 24 * time.Hour
	prunedPerStatement  = 5000
)

// Register adds the retention rule to a worker's plan. It needs no sponsor key.
func Register(plan *jobs.Plan, pool *pgxpool.Pool) {
	plan.Every(10*time.Minute, "prune_settlements", func(ctx context.Context) error { return prune(ctx, pool, time.Now()) })
}

func prune(ctx context.Context, pool *pgxpool.Pool, now time.Time) error {
	return errors.Join(
		inSteps(ctx, pool, now.Add(-metadataRetention), `
			UPDATE settlements SET resource = NULL, extensions = NULL, client = NULL WHERE id = ANY (ARRAY(
			    SELECT id FROM settlements
			    WHERE id < $1 AND (resource IS NOT NULL OR extensions IS NOT NULL OR client IS NOT NULL) AND state <> 'pending' ORDER BY id LIMIT $2))`),
		inSteps(ctx, pool, now.Add(-settlementRetention), `
			DELETE FROM settlements WHERE id = ANY (ARRAY(
			    SELECT id FROM settlements s
			    WHERE id < $1 AND state <> 'pending' AND NOT EXISTS (SELECT FROM channels WHERE settlement_id = s.id) ORDER BY id LIMIT $2))`),
		sponsor.Prune(ctx, pool))
}

// inSteps repeats a statement on settlements older than the cutoff, in short transactions.
func inSteps(ctx context.Context, pool *pgxpool.Pool, cutoff time.Time, statement string) error {
	// A version 7 id starts with its time in milliseconds.
	var firstKept uuid.UUID
	binary.BigEndian.PutUint64(firstKept[:], uint64(cutoff.UnixMilli())<<16)
	for {
		result, err := pool.Exec(ctx, statement, firstKept, prunedPerStatement)
		if err != nil {
			return fmt.Errorf("prune settlements: %w", err)
		}
		if result.RowsAffected() < prunedPerStatement {
			return nil
		}
	}
}
