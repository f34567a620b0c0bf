package bazaar

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/httpapi"
)

// ErrNotFound means that no listing has the id.
var ErrNotFound = &httpapi.Error{Status: http.StatusNotFound, Code: CodeListingNotFound, Reason: "No listing has this id."}

// ParseID reads a listing's id, which is a UUID in lower case. For any other text it returns ErrNotFound.
func ParseID(text string) (uuid.UUID, error) {
	id, err := uuid.Parse(text)
	if err != nil || id.String() != text {
		return id, ErrNotFound
	}
	return id, nil
}

const listingColumns = `
	l.id, l.network, l.owner, l.state, l.trust, l.version, l.kind, l.resource, l.operation,
	CASE WHEN NOT (v.withheld OR l.blocked) THEN v.content END AS content,
	l.settlements, l.created_at, l.published_at, l.updated_at, l.last_settled,
	CASE WHEN NOT l.blocked THEN l.facts END AS facts`

// withLatestVersion joins each listing l to its latest version v. With a plain join, Postgres may plan to read all of a listing's versions.
const withLatestVersion = ` FROM listings l JOIN LATERAL (SELECT * FROM listing_versions WHERE (listing_id, version) = (l.id, l.version) LIMIT 1) v ON true `

// withNoVersion is withLatestVersion for a reader that needs no content, which is most of a listing's size.
const withNoVersion = ` FROM listings l, (SELECT true AS withheld, NULL::bytea AS content) v `

// hostKey is the expression by which the index listings_host is ordered.
const hostKey = `reverse('.' || l.host)`

// scanListing reads listingColumns, and the further columns of the query into more.
func scanListing(row pgx.CollectableRow, more columns) (Listing, error) {
	var (
		l                   Listing
		kind                Kind
		resource, operation string
		content             *Content
	)
	err := columns{
		"id": (*[16]byte)(&l.ID), "network": &l.Network, "owner": &l.Owner, "state": &l.State, "trust": &l.Trust, "version": &l.Version,
		"kind": &kind, "resource": &resource, "operation": &operation, "content": asJSON(&content), "facts": asJSON(&l.Facts),
		"settlements": &l.Settlements, "last_settled": &l.LastSettled,
		"created_at": &l.CreatedAt, "published_at": nullable(&l.PublishedAt), "updated_at": &l.UpdatedAt,
	}.with(more).scan(row)
	for _, t := range []*time.Time{&l.CreatedAt, &l.PublishedAt, &l.UpdatedAt, &l.LastSettled} {
		*t = t.UTC()
	}
	if l.ContentWithheld = content == nil; l.ContentWithheld {
		l.Content = rules.Outline(kind, resource, operation)
	} else {
		l.Content = *content
	}
	return l, err
}

// Get returns a listing in any state, with the status of its origin check.
func Get(ctx context.Context, db *pgxpool.Pool, id uuid.UUID) (Listing, error) {
	listings, err := selectChecked(ctx, db, withLatestVersion, `l.id = $1`, id)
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
	location, err := rules.Locate(url)
	if err != nil {
		return nil, err
	}
	listings, err := selectChecked(ctx, db, withLatestVersion, hostKey+` = reverse('.' || $1)
		AND CASE WHEN l.resource LIKE '%/:%' THEN '' ELSE l.resource END IN ('', $2) AND NOT EXISTS (
			SELECT FROM unnest(string_to_array(l.resource, '/'), string_to_array($2, '/')) segments (listed, asked)
			WHERE (listed = asked OR l.kind = 'http' AND listed LIKE ':_%' AND asked <> '') IS NOT TRUE)
		ORDER BY l.state = 'published' DESC, l.trust = 'settled', l.created_at LIMIT $3`, location.Host, location.String(), limit)
	if err != nil {
		return nil, fmt.Errorf("find listings by URL: %w", err)
	}
	return listings, nil
}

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

// selectChecked returns the listings l that meet an SQL condition, with their Check and Example.
func selectChecked(ctx context.Context, db *pgxpool.Pool, from, where string, args ...any) ([]Listing, error) {
	rows, _ := db.Query(ctx, `SELECT `+listingColumns+`, l.check_result, l.probe_example, l.check_due_at, l.check_asked <> 0 AS queued`+
		from+`WHERE `+where, args...)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (Listing, error) {
		var (
			check   *Check
			example rules.Example
			due     time.Time
			queued  bool
		)
		l, err := scanListing(row, columns{"check_result": asJSON(&check), "probe_example": asJSON(&example), "check_due_at": nullable(&due), "queued": &queued})
		if l.Check, l.Example = check, example; check != nil {
			check.NextAttempt, check.Queued = due.UTC(), queued
			if l.Facts != nil {
				check.Warnings = append(check.Warnings, Warnings(l.Facts.Options)...)
			}
		}
		return l, err
	})
}
