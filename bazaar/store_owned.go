package bazaar

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
)

// withNoVersion is withLatestVersion for a reader that needs no content, which is most of a listing's size.
const withNoVersion = ` FROM listings l, (SELECT true AS withheld, NULL::bytea AS content) v `

// OwnedBy returns some accounts' listings in any state, with their checks and only the outline of their content.
// Those that are not published, or whose last check failed, come first.
func OwnedBy(ctx context.Context, db *pgxpool.Pool, network string, owners []string, limit int) ([]Listing, error) {
	listings, err := selectChecked(ctx, db, withNoVersion, `l.owner = ANY ($1) AND l.network = $2
		ORDER BY l.state = 'published', l.check_failures = 0, l.resource, l.operation LIMIT $3`, owners, network, limit)
	if err != nil {
		return nil, fmt.Errorf("read an owner's listings: %w", err)
	}
	return listings, nil
}
