package bazaartest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/stellar"
)

// Revise publishes one further version for each content, as if the origin had
// said so. Content that pays another account makes a transfer.
func Revise(ctx context.Context, pool *pgxpool.Pool, id uuid.UUID, contents ...bazaar.Content) error {
	return extend(ctx, pool, id, func(h *history) error {
		for _, content := range contents {
			cause, owner, trust := bazaar.CauseOrigin, h.head.Owner, bazaar.Trust(h.head.Trust)
			if err := h.setContent(content); err != nil {
				return err
			}
			if h.head.Owner != owner {
				cause = bazaar.CauseTransfer
			}
			if h.head.Owner != owner || trust == bazaar.Settled {
				trust = bazaar.OriginVerified
			}
			h.add(cause, bazaar.Published, trust, demanded(content))
		}
		return nil
	})
}

// Quarantine withdraws a listing, as if its origin had answered 404.
func Quarantine(ctx context.Context, pool *pgxpool.Pool, id uuid.UUID) error {
	return extend(ctx, pool, id, func(h *history) error {
		h.add(bazaar.CauseQuarantine, bazaar.Quarantined, bazaar.Trust(h.head.Trust), gone)
		return nil
	})
}

var gone = logformat.Evidence{Origin: &logformat.Origin{Status: http.StatusNotFound}, Code: "origin_gone", Reason: "The resource did not ask to be paid."}

func demanded(content bazaar.Content) logformat.Evidence {
	return logformat.Evidence{Origin: &logformat.Origin{Status: http.StatusPaymentRequired, PayTo: []string{content.Accepts[0].PayTo}}}
}

// A history builds the rows of a listing's next versions.
type history struct {
	head          logformat.Record
	leaf, content []byte
	rows          [][]any
	err           error
}

func (h *history) setContent(content bazaar.Content) error {
	if len(content.Accepts) == 0 {
		return errors.New("the content has no payment option")
	}
	payTo, err := stellar.ParseAddress(content.Accepts[0].PayTo)
	if err != nil {
		return fmt.Errorf("payTo is %w", err)
	}
	h.content, err = logformat.Canonical(content)
	h.head.Network, h.head.Owner, h.head.ContentDigest = content.Accepts[0].Network, payTo.Base().String(), logformat.Digest(h.content)
	return err
}

func (h *history) add(cause bazaar.Cause, state bazaar.State, trust bazaar.Trust, evidence logformat.Evidence) {
	if h.head.Version++; h.leaf != nil {
		h.head.Previous = logformat.LeafHash(h.leaf)
	}
	h.head.Cause, h.head.State, h.head.Trust, h.head.Evidence = string(cause), string(state), string(trust), evidence
	leaf, err := h.head.Leaf()
	h.leaf, h.err = leaf, errors.Join(h.err, err)
	withheld := trust == bazaar.Settled && state != bazaar.Published
	h.rows = append(h.rows, []any{uuid.MustParse(h.head.Listing), h.head.Version, leaf, h.content, withheld})
}

func extend(ctx context.Context, pool *pgxpool.Pool, id uuid.UUID, build func(*history) error) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) (err error) {
		var h history
		if _, err := tx.Exec(ctx, `SELECT FROM listings WHERE id = $1 FOR NO KEY UPDATE`, id); err != nil {
			return err
		}
		const latest = `SELECT record, content FROM listing_versions WHERE listing_id = $1 ORDER BY version DESC LIMIT 1`
		if err := tx.QueryRow(ctx, latest, id).Scan(&h.leaf, &h.content); err != nil {
			return fmt.Errorf("read listing %s: %w", id, err)
		}
		if h.head, err = logformat.ParseRecord(h.leaf); err != nil {
			return err
		}
		h.head.CreatedAt = time.Now()
		if err := errors.Join(build(&h), h.err); err != nil {
			return err
		}
		_, err = tx.Exec(ctx, `
			UPDATE listings SET version = $2, owner = $3, state = $4, trust = $5, updated_at = $6, changed = pg_current_xact_id(),
				published_at = coalesce(published_at, CASE WHEN $4 = 'published' THEN $6::timestamptz END),
				confirmed_at = coalesce(confirmed_at, CASE WHEN $5 <> 'settled' THEN $6::timestamptz END)
			WHERE id = $1`, id, h.head.Version, h.head.Owner, h.head.State, h.head.Trust, h.head.CreatedAt)
		if err != nil {
			return err
		}
		return copyVersions(ctx, tx, h.rows)
	})
}

func copyVersions(ctx context.Context, tx pgx.Tx, rows [][]any) error {
	columns := []string{"listing_id", "version", "record", "content", "withheld"}
	if _, err := tx.CopyFrom(ctx, pgx.Identifier{"listing_versions"}, columns, pgx.CopyFromRows(rows)); err != nil {
		return err
	}
	_, err := tx.Exec(ctx, `SELECT pg_notify($1, '')`, bazaar.ChangesChannel)
	return err
}
