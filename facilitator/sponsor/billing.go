package sponsor

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// keyAndDay are the API key among a fee_spending row's names, which is null if there is none, and the row's UTC day.
const keyAndDay = `substring(subject FROM 'key:\w+') AS subject, (minute AT TIME ZONE 'UTC')::date AS day`

// FeesByKey returns, by subject, the stroops that API keys reserved from the first UTC day through the last.
func FeesByKey(ctx context.Context, pool *pgxpool.Pool, first, last time.Time) (map[string]int64, error) {
	rows, _ := pool.Query(ctx, `
		SELECT subject, sum(stroops)::bigint
		FROM (SELECT subject, day, stroops FROM pruned_fees UNION ALL SELECT `+keyAndDay+`, stroops FROM fee_spending) AS fees
		WHERE subject IS NOT NULL AND day BETWEEN $1 AND $2 GROUP BY subject`, first, last)
	bySubject := map[string]int64{}
	var subject string
	var stroops int64
	if _, err := pgx.ForEachRow(rows, []any{&subject, &stroops}, func() error {
		bySubject[subject] = stroops
		return nil
	}); err != nil {
		return nil, fmt.Errorf("add up fees: %w", err)
	}
	return bySubject, nil
}

// Prune folds the spending that no budget counts any more into each key's daily total, and drops the queues of replicas that have gone.
func Prune(ctx context.Context, pool *pgxpool.Pool) error {
	_, err := pool.Exec(ctx, `
		WITH pruned AS (DELETE FROM fee_spending WHERE minute < now() - interval '1 day' RETURNING `+keyAndDay+`, stroops)
		INSERT INTO pruned_fees AS f SELECT subject, day, sum(stroops) FROM pruned WHERE subject IS NOT NULL GROUP BY subject, day
		ON CONFLICT (day, subject) DO UPDATE SET stroops = f.stroops + excluded.stroops;
		DELETE FROM channel_queues WHERE expires_at < now() - interval '1 minute'`)
	if err != nil {
		return fmt.Errorf("prune fee spending and queues: %w", err)
	}
	return nil
}
