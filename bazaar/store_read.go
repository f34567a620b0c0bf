package bazaar

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"
)

// ErrNotFound means that no listing has the id.
var ErrNotFound = errors.New("no such listing")

const listingColumns = `
	l.id, l.network, l.owner, l.state, l.trust, l.version, l.kind, l.resource, l.operation,
	CASE WHEN NOT (v.withheld OR l.blocked) THEN v.content END,
	l.settlements, l.created_at, l.published_at, l.updated_at, l.last_settled,
	CASE WHEN NOT l.blocked THEN l.facts END`

// latestVersion is a lookup by the whole key. As a plain join it may be planned as a walk of all the listing's versions.
const latestVersion = ` JOIN LATERAL (SELECT * FROM listing_versions WHERE (listing_id, version) = (l.id, l.version) LIMIT 1) v ON true `

const withLatestVersion = ` FROM listings l` + latestVersion

// hostKey is how the index of hosts spells one.
const hostKey = `reverse('.' || l.host)`

// scanListing reads listingColumns, and any further columns into more.
func scanListing(row pgx.Row, more ...any) (Listing, error) {
	var (
		l                   Listing
		kind                Kind
		resource, operation string
		content, facts      pgtype.DriverBytes
	)
	columns := append([]any{
		(*[16]byte)(&l.ID), &l.Network, &l.Owner, &l.State, &l.Trust, &l.Version, &kind, &resource, &operation, &content,
		&l.Settlements, &l.CreatedAt, into(&l.PublishedAt), &l.UpdatedAt, &l.LastSettled, &facts,
	}, more...)
	if err := row.Scan(columns...); err != nil {
		return Listing{}, err
	}
	for _, t := range []*time.Time{&l.CreatedAt, &l.PublishedAt, &l.UpdatedAt, &l.LastSettled} {
		*t = t.UTC()
	}
	l.Content, l.ContentWithheld = outline(kind, resource, operation), content == nil
	return l, errors.Join(decodeColumn(content, &l.Content), decodeColumn(facts, &l.Facts))
}

// decodeColumn reads a JSON column, and leaves v alone if the column is NULL.
func decodeColumn(column []byte, v any) error {
	if column == nil {
		return nil
	}
	// We wrote it, and looking for repeated names is a quarter of the work.
	return json.Unmarshal(column, v, jsontext.AllowDuplicateNames(true))
}

// Get returns a listing in any state, with the status of its origin check.
func Get(ctx context.Context, db *pgxpool.Pool, id uuid.UUID) (Listing, error) {
	listings, err := selectChecked(ctx, db, `l.id = $1`, id)
	if err != nil {
		return Listing{}, fmt.Errorf("read listing %s: %w", id, err)
	}
	if len(listings) == 0 {
		return Listing{}, ErrNotFound
	}
	return listings[0], nil
}

// Find returns the listings of a URL in any state, those under a route template that fits it included.
// Published ones come first, and confirmed ones first of those. Its error is a *Problem if the URL could never be listed.
func Find(ctx context.Context, db *pgxpool.Pool, url string) ([]Listing, error) {
	const limit = 50
	location, err := Locate(url)
	if err != nil {
		return nil, err
	}
	listings, err := selectChecked(ctx, db, hostKey+` = reverse('.' || $1)
		AND CASE WHEN l.resource LIKE '%/:%' THEN '' ELSE l.resource END IN ('', $2) AND NOT EXISTS (
			SELECT FROM unnest(string_to_array(l.resource, '/'), string_to_array($2, '/')) segments (listed, asked)
			WHERE (listed = asked OR l.kind = 'http' AND listed LIKE ':_%' AND asked <> '') IS NOT TRUE)
		ORDER BY l.state = 'published' DESC, l.trust = 'settled', l.created_at LIMIT $3`, location.Host, location.String(), limit)
	if err != nil {
		return nil, fmt.Errorf("find listings by URL: %w", err)
	}
	return listings, nil
}

func selectChecked(ctx context.Context, db *pgxpool.Pool, where string, args ...any) ([]Listing, error) {
	rows, _ := db.Query(ctx, `SELECT `+listingColumns+`, l.check_result, l.probe_example, l.check_due_at, l.check_asked <> 0 OR l.check_again <> 0`+
		withLatestVersion+`WHERE `+where, args...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (Listing, error) {
		var (
			result, example []byte
			due             time.Time
			queued          bool
		)
		l, err := scanListing(row, &result, &example, into(&due), &queued)
		if err == nil {
			err = errors.Join(decodeColumn(result, &l.Check), decodeColumn(example, &l.Example))
		}
		if l.Check != nil {
			l.Check.NextAttempt, l.Check.Queued = due.UTC(), queued
			if l.Facts != nil {
				l.Check.Warnings = append(l.Check.Warnings, Warnings(l.Facts.Options)...)
			}
		}
		return l, err
	})
}
