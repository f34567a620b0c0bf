// Package bazaartest fills a catalog for tests and benchmarks.
//
// It writes in bulk the rows that settlements and origin checks would write one
// by one, with real version records. Nothing is ever due for a seeded listing,
// so no worker resolves or requests its host unless a test asks for a recheck.
package bazaartest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/sdk/stellar"
)

// A Listing is one to seed. Its network and owner are those of its first payment option.
type Listing struct {
	Content bazaar.Content
	// State defaults to published.
	State bazaar.State
	// Trust defaults to origin_verified. It is always settled for a pending listing and under mcp://.
	Trust bazaar.Trust
	// Settlements defaults to 1.
	Settlements int64
	// At is when it was paid for and published. It defaults to two hours ago, outside
	// the hourly quotas, and a millisecond later for each listing of the call.
	At    time.Time
	Facts *bazaar.Facts
}

// Seed adds published listings with this content, and returns their ids in order.
func Seed(ctx context.Context, pool *pgxpool.Pool, contents []bazaar.Content) ([]uuid.UUID, error) {
	listings := make([]Listing, len(contents))
	for i, content := range contents {
		listings[i].Content = content
	}
	return SeedListings(ctx, pool, listings...)
}

var listingColumns = []string{
	"id", "identity", "network", "kind", "resource", "operation", "host", "version", "owner", "state", "trust", "first_payer",
	"created_at", "updated_at", "last_settled", "published_at", "confirmed_at", "settlements", "probe_url", "check_result", "facts",
}

// SeedListings adds listings, each with the versions that lead to its state and trust.
func SeedListings(ctx context.Context, pool *pgxpool.Pool, listings ...Listing) ([]uuid.UUID, error) {
	const atOnce = 5000
	start := time.Now().Add(-2 * time.Hour).Truncate(time.Millisecond)
	var ids []uuid.UUID
	for chunk := range slices.Chunk(listings, atOnce) {
		var rows, versions [][]any
		for _, listing := range chunk {
			if listing.At.IsZero() {
				listing.At = start.Add(time.Duration(len(ids)) * time.Millisecond)
			}
			id := uuid.New()
			row, made, err := listing.rows(id)
			if err != nil {
				return nil, fmt.Errorf("seed %s: %w", listing.Content.Resource, err)
			}
			ids, rows, versions = append(ids, id), append(rows, row), append(versions, made...)
		}
		err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			if _, err := tx.CopyFrom(ctx, pgx.Identifier{"listings"}, listingColumns, pgx.CopyFromRows(rows)); err != nil {
				return err
			}
			return copyVersions(ctx, tx, versions)
		})
		if err != nil {
			return nil, fmt.Errorf("seed listings: %w", err)
		}
	}
	if len(listings) < atOnce {
		return ids, nil
	}
	// A catalog that grew this far by sales would have been analyzed on the way.
	_, err := pool.Exec(ctx, `ANALYZE listings, listing_versions`)
	return ids, err
}

func (l Listing) rows(id uuid.UUID) (row []any, versions [][]any, err error) {
	content := l.Content
	location, err := rules.Locate(content.Resource)
	if err != nil {
		return nil, nil, err
	}
	h := history{head: logformat.Record{Listing: id.String(), CreatedAt: l.At}}
	if err := h.setContent(content); err != nil {
		return nil, nil, err
	}
	state, trust := cmp.Or(l.State, bazaar.Published), cmp.Or(l.Trust, bazaar.OriginVerified)
	if state == bazaar.Pending || location.Host == "" {
		trust = bazaar.Settled
	}
	publishedAt, confirmedAt := h.leadTo(content, state, trust)

	var check, facts []byte
	if location.Host != "" {
		result := map[bazaar.State]bazaar.Result{bazaar.Pending: bazaar.Waiting, bazaar.Published: bazaar.Confirmed, bazaar.Quarantined: bazaar.Refused}
		check = fmt.Appendf(nil, `{"result":%q}`, result[state])
	}
	if l.Facts != nil {
		if facts, err = json.Marshal(l.Facts); err != nil {
			return nil, nil, err
		}
	}
	head := h.head
	return []any{
		id, bazaar.Identity(head.Network, content, head.Owner), head.Network, content.Kind, content.Resource, content.Operation(), location.Host,
		head.Version, head.Owner, head.State, head.Trust, stellar.AccountAddress([32]byte{}).String(),
		l.At, l.At, l.At, publishedAt, confirmedAt, max(l.Settlements, 1), cmp.Or(content.ExampleURL, content.Resource), check, facts,
	}, h.rows, h.err
}

// leadTo makes the versions by which a real listing would reach this state and trust.
func (h *history) leadTo(content bazaar.Content, state bazaar.State, trust bazaar.Trust) (publishedAt, confirmedAt *time.Time) {
	at, paid := h.head.CreatedAt, content.Accepts[0]
	first := bazaar.Pending
	if content.Kind == bazaar.MCP {
		first, publishedAt = bazaar.Published, &at
	}
	// No such transaction exists. Ledger 1 is older than any RPC remembers.
	h.add(bazaar.CauseSettlement, first, bazaar.Settled, logformat.Evidence{Settlement: &logformat.Settlement{
		Transaction: logformat.Digest([]byte(h.head.Listing)).String(), Ledger: 1, Asset: paid.Asset, PayTo: paid.PayTo, Amount: paid.Amount,
	}})
	if trust != bazaar.Settled {
		publishedAt, confirmedAt = &at, &at
		h.add(bazaar.CauseOrigin, bazaar.Published, bazaar.OriginVerified, demanded(content))
	}
	if trust == bazaar.DomainVerified {
		h.add(bazaar.CauseDomain, bazaar.Published, trust, logformat.Evidence{Domain: &logformat.Domain{ClaimsOwner: true}})
	}
	if state == bazaar.Quarantined {
		h.add(bazaar.CauseQuarantine, state, trust, gone)
	}
	return publishedAt, confirmedAt
}
