package bazaar

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/sdk/x402"
)

// refusalInterval is the least time between two stored refusals of one kind, so that a busy route does not cost a write for each payment.
const refusalInterval = time.Minute

// A Refusal says why the last payment for a resource made no listing. Anyone can pay
// in any resource's name, so it quotes nothing from the payment.
type Refusal struct {
	Problem
	Network   string    `json:"network"`
	RefusedAt time.Time `json:"refusedAt"`
}

func refusalKey(url, operation string) []byte { return rules.Digest([]byte(url), []byte(operation)) }

// saveRefusal stores a rejection for the seller's next dry run. A failure is only logged, since it does not change the outcome.
func (c *Catalog) saveRefusal(ctx context.Context, sale x402.Sale, outcome Outcome) {
	const timeout = 500 * time.Millisecond
	var keys [][]byte
	operation, urls := rules.NamedBy(sale)
	for _, url := range urls {
		keys = append(keys, refusalKey(url, operation))
	}
	reason := cmp.Or(rules.Summary(outcome.Code), rejectionReasons[outcome.Code])
	if outcome.Code == CodeRateLimited {
		reason = outcome.RejectedReason // It says which quota, and quotes nothing from the payment.
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// A refusal is dated by its payment, so that a sale's job, which runs later, does not replace a newer one.
	_, err := c.pool.Exec(ctx, `
		INSERT INTO catalog_refusals (subject, network, code, reason, refused_at)
		SELECT key, $2, $3, $4, $5 FROM unnest($1::bytea[]) key WHERE NOT EXISTS (
			SELECT FROM catalog_refusals WHERE subject = key AND (refused_at > $5 OR code = $3 AND refused_at > $6))
		ON CONFLICT (subject) DO UPDATE SET network = $2, code = $3, reason = $4, refused_at = $5`,
		keys, sale.Requirements.Network, outcome.Code, reason, sale.SettledAt, sale.SettledAt.Add(-refusalInterval))
	jobs.Failed(ctx, "catalog_refusal", err)
}

// LastRefusal returns the latest refusal of a payment for the operation at any of the canonical URLs or templates, or nil.
func LastRefusal(ctx context.Context, db *pgxpool.Pool, operation string, urls ...string) (*Refusal, error) {
	var keys [][]byte
	for _, url := range urls {
		keys = append(keys, refusalKey(url, operation), refusalKey(url, ""))
	}
	var r Refusal
	err := db.QueryRow(ctx, `SELECT network, code, reason, refused_at FROM catalog_refusals WHERE subject = ANY ($1) ORDER BY refused_at DESC LIMIT 1`,
		keys).Scan(&r.Network, &r.Code, &r.Reason, &r.RefusedAt)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the last refusal: %w", err)
	}
	r.RefusedAt = r.RefusedAt.UTC()
	return &r, nil
}
