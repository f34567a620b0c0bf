package store

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// Counts are how many payments ended each way.
type Counts struct{ Settled, Failed int64 }

// CountByKey counts, by subject, the payments that API keys sent from the first UTC day through the last, pruned ones too.
func (s Store) CountByKey(ctx context.Context, first, last time.Time) (map[string]Counts, error) {
	rows, _ := s.Pool.Query(ctx, `
		SELECT subject, sum(settled)::bigint, sum(failed)::bigint FROM (
		    SELECT subject, day, settled, failed FROM pruned_payments
		    UNION ALL
		    SELECT subject, (created_at AT TIME ZONE 'UTC')::date, (state = 'settled')::int, (state = 'failed')::int FROM payments WHERE subject LIKE 'key:%'
		) AS sent WHERE day BETWEEN $1 AND $2 GROUP BY subject`, first, last)
	bySubject := map[string]Counts{}
	var subject string
	var counts Counts
	if _, err := pgx.ForEachRow(rows, []any{&subject, &counts.Settled, &counts.Failed}, func() error {
		bySubject[subject] = counts
		return nil
	}); err != nil {
		return nil, fmt.Errorf("count payments: %w", err)
	}
	return bySubject, nil
}
