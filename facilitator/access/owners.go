package access

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
)

// Owners returns, by subject, the accounts that made those of the keys that are self-service keys, revoked or not.
func Owners(ctx context.Context, tx pgx.Tx, subjects []string) (map[string]string, error) {
	// A subject holds the start of its key's digest.
	rows, _ := tx.Query(ctx, `
		SELECT subject, owner FROM unnest($1::text[]) AS subject, decode(substr(subject, length('key:') + 1), 'hex') AS start,
		LATERAL (SELECT digest, owner FROM api_keys WHERE digest >= start ORDER BY digest LIMIT 1) AS key
		WHERE owner IS NOT NULL AND position(start IN digest) = 1`, subjects)
	owners := map[string]string{}
	var subject, owner string
	if _, err := pgx.ForEachRow(rows, []any{&subject, &owner}, func() error {
		owners[subject] = owner
		return nil
	}); err != nil {
		return nil, fmt.Errorf("read the owners of keys: %w", err)
	}
	return owners, nil
}
