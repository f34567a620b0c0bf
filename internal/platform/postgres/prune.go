package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
)

const pruneStep = 10_000

// Prune deletes a table's rows that meet a condition. It commits in steps, so work that is cut
// short still counts. The table and the condition are SQL, and must be constants.
func Prune(ctx context.Context, pool *pgxpool.Pool, table, condition string, args ...any) error {
	sql := fmt.Sprintf(`DELETE FROM %[1]s WHERE ctid = ANY (ARRAY (SELECT ctid FROM %[1]s WHERE %[2]s LIMIT %[3]d)) AND (%[2]s)`,
		table, condition, pruneStep)
	for {
		deleted, err := pool.Exec(ctx, sql, args...)
		if err != nil {
			return fmt.Errorf("prune %s: %w", table, err)
		}
		if deleted.RowsAffected() < pruneStep {
			return nil
		}
	}
}
