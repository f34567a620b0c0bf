package bazaar

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/x402"
)

// Facts are what the network and the resource's host say about a listing.
// They are not versioned.
type Facts struct {
	CheckedAt time.Time `json:"checkedAt"`
	// Options is unordered; use Option.
	Options  []OptionFacts `json:"options,omitempty"`
	Domain   *DomainFacts  `json:"domain,omitzero"`
	Standard *Standard     `json:"standard,omitzero"`
}

// Option returns what is known about a payment option, which may be nothing.
// It may be called on nil.
func (f *Facts) Option(option x402.Requirements) OptionFacts {
	if f != nil {
		for _, known := range f.Options {
			if known.Asset == option.Asset && known.PayTo == option.PayTo {
				return known
			}
		}
	}
	return OptionFacts{Asset: option.Asset, PayTo: option.PayTo}
}

// OptionFacts describe the token of a payment option, and whether its payee can hold it.
type OptionFacts struct {
	Asset string `json:"asset"`
	PayTo string `json:"payTo"`
	Token
	// Receivable is nil when it cannot be known.
	Receivable *bool `json:"receivable,omitzero"`
}

// A Token is what a token contract says about itself.
type Token struct {
	Symbol   string `json:"symbol,omitzero"`
	Name     string `json:"name,omitzero"`
	Decimals *int   `json:"decimals,omitzero"`
	// Lookalike marks a token named after a known asset that it is not.
	// Its Symbol and Name are left empty.
	Lookalike bool `json:"lookalike,omitzero"`
}

// DomainFacts are the SEP-1 claim of the resource's host.
type DomainFacts struct {
	Host        string `json:"host"`
	ClaimsOwner bool   `json:"claimsOwner"`
	// HomeDomainMatches reports whether the owner's account points back at the host.
	HomeDomainMatches *bool `json:"homeDomainMatches,omitzero"`
	// Problem says why the last read failed. ClaimsOwner is then from the one before.
	Problem string `json:"problem,omitzero"`
}

// A Standard is a provider manifest on the resource's host that agrees with its 402.
type Standard struct {
	Name            string `json:"name"`
	Manifest        string `json:"manifest"`
	Service         string `json:"service"`
	ChargeMode      string `json:"chargeMode"`
	ExpectedSeconds int    `json:"expectedDurationSeconds,omitzero"`
}

// CodeNotReceivable is a warning: the listing stands, but payments fail.
const CodeNotReceivable Code = "payto_not_receivable"

// Warnings names the payment options that no buyer could pay.
func Warnings(options []OptionFacts) (warnings []Problem) {
	for _, option := range options {
		if option.Receivable != nil && !*option.Receivable {
			warnings = append(warnings, Problem{
				Code:   CodeNotReceivable,
				Reason: fmt.Sprintf("%s cannot receive the token %s, so every payment to it fails.", option.PayTo, option.Asset),
				Fix:    "Create the account if it does not exist, and give it an authorized trustline to the asset.",
			})
		}
	}
	return warnings
}

// A FactsClaim is one worker's right, for a minute, to read a published listing's facts.
type FactsClaim struct {
	Listing
	// DueAt is when the facts were asked for. Anything read before then may be out of date.
	DueAt time.Time
}

// A Reading is the result of a FactsClaim.
type Reading struct {
	Facts Facts
	// TOML is the digest of the stellar.toml that the domain facts come from, if there was one.
	TOML logformat.Hash
	// Again, if set, asks for another reading sooner than the usual six hours.
	Again time.Duration
}

// factsDue locks up to $3 listings of network $1 whose facts are due at $2, first those that have none.
// Each half of the index is read by itself, and so only as far as $2.
const factsDue = `SELECT id FROM (VALUES (false), (true)) half (known), LATERAL (
	SELECT id FROM listings WHERE network = $1 AND (facts IS NOT NULL) = known AND facts_due_at <= $2 AND (facts_held_until > $2) IS NOT TRUE
	ORDER BY facts_due_at LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED) due LIMIT $3`

// ClaimFacts claims up to limit listings whose facts are due, and enqueues a job for the rest.
func (c *Catalog) ClaimFacts(ctx context.Context, network string, limit int) ([]FactsClaim, error) {
	now := c.Now()
	rows, _ := c.pool.Query(ctx, `
		WITH l AS (UPDATE listings SET facts_held_until = $4 WHERE id = ANY (ARRAY(`+factsDue+`)) RETURNING *)
		SELECT `+listingColumns+`, l.facts_due_at FROM l`+latestVersion,
		network, now, limit, now.Add(claimPeriod))
	claims, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (claim FactsClaim, err error) {
		claim.Listing, err = scanListing(row, &claim.DueAt)
		return claim, err
	})
	if err == nil && len(claims) == limit {
		_, err = c.jobs.Insert(ctx, FactsArgs{Network: network}, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("claim listings for their facts: %w", err)
	}
	return claims, nil
}

// RecordFacts stores a reading, and raises or lowers the listing's trust by its domain's claim.
func (c *Catalog) RecordFacts(ctx context.Context, claim FactsClaim, reading Reading) error {
	now := c.Now()
	reading.Facts.CheckedAt = now
	facts, err := json.Marshal(reading.Facts, lenient)
	if err != nil {
		return fmt.Errorf("encode the facts of %s: %w", claim.ID, err)
	}
	return c.lanes[claim.Network].changes.do(ctx, &step{id: claim.ID, decide: func(_ context.Context, r *round, e *entry) error {
		if e.factsHeldUntil = (time.Time{}); e.version != claim.Version {
			// The reading may be of another owner or other options. If the listing is still published, it is due again.
			e.factsWanted = e.state == Published
			return r.save(e)
		}
		e.newFacts = facts
		if e.factsWanted = !e.factsDueAt.Equal(claim.DueAt); !e.factsWanted {
			e.factsDueAt = now.Add(cmp.Or(reading.Again, refreshPeriod))
		}
		if err := e.applyDomain(reading, r.now); err != nil {
			return err
		}
		return r.save(e)
	}})
}

// applyDomain leaves an unconfirmed tool as it is: anyone can plant one under a claimed account.
func (e *entry) applyDomain(reading Reading, now time.Time) error {
	domain := reading.Facts.Domain
	if domain == nil || domain.Problem != "" || e.trust == Settled || domain.ClaimsOwner == (e.trust == DomainVerified) {
		return nil
	}
	next := e.standing
	if next.trust = OriginVerified; domain.ClaimsOwner {
		next.trust = DomainVerified
	}
	return e.makeVersion(next, CauseDomain, logformat.Evidence{Domain: &logformat.Domain{ClaimsOwner: domain.ClaimsOwner, Digest: reading.TOML}}, now)
}
