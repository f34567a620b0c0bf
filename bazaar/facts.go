package bazaar

import (
	"cmp"
	"context"
	"fmt"
	"time"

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

// CodeNotReceivable is a warning: the resource stays listed, but payments to it fail.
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

// DueFacts is a published listing whose facts are due to be read.
type DueFacts struct {
	Listing
	// DueAt is when the facts were asked for. Anything read before then may be out of date.
	DueAt time.Time
}

// A Reading is the result of reading one listing's facts.
type Reading struct {
	Facts Facts
	// TOML is the digest of the stellar.toml that the domain facts come from, if there was one.
	TOML logformat.Hash
	// RereadIn, if set, asks for another reading sooner than the usual six hours.
	RereadIn time.Duration
}

// factsAreDue selects the listings l of network $1 whose facts are due at $2. $3 is true for a refresh, and false for a first reading.
const factsAreDue = `l.network = $1 AND l.facts_due_at <= $2 AND (l.facts IS NOT NULL) = $3`

// FactsDue returns up to limit listings for the job to read, starting with those that have waited longest.
func (c *Catalog) FactsDue(ctx context.Context, job FactsArgs, limit int) ([]DueFacts, error) {
	rows, _ := c.pool.Query(ctx, `SELECT `+listingColumns+`, l.facts_due_at`+withLatestVersion+`WHERE `+factsAreDue+` ORDER BY l.facts_due_at LIMIT $4`,
		job.Network, c.Now(), job.Refresh, limit)
	listings, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (due DueFacts, err error) {
		due.Listing, err = scanListing(row, columns{"facts_due_at": &due.DueAt})
		return due, err
	})
	if err != nil {
		return nil, fmt.Errorf("find listings whose facts are due: %w", err)
	}
	return listings, nil
}

// RecordFacts stores a reading, and raises or lowers the listing's trust by its domain's claim.
func (c *Catalog) RecordFacts(ctx context.Context, due DueFacts, reading Reading) error {
	return c.update(ctx, due.ID, func(e *entry, now time.Time) error {
		if e.version != due.Version {
			// The reading may be about another owner or other options. If the listing is still published, its facts stay due.
			return nil
		}
		reading.Facts.CheckedAt = now
		e.facts, e.factsChanged = &reading.Facts, true
		// If the facts were requested again during the reading, they stay due.
		if e.wantsFactsJob = !e.factsDueAt.Equal(due.DueAt); !e.wantsFactsJob {
			e.factsDueAt = now.Add(cmp.Or(reading.RereadIn, refreshPeriod))
		}
		return e.applyDomain(reading, now)
	})
}

// applyDomain makes a version if the domain began or ceased to claim the owner. It leaves an
// unconfirmed tool as it is, because any buyer can create one with another seller's host and account.
func (e *entry) applyDomain(reading Reading, now time.Time) error {
	domain := reading.Facts.Domain
	if domain == nil || domain.Problem != "" || e.trust == Settled || domain.ClaimsOwner == (e.trust == DomainVerified) {
		return nil
	}
	next := e.snapshot
	if next.trust = OriginVerified; domain.ClaimsOwner {
		next.trust = DomainVerified
	}
	return e.makeVersion(next, CauseDomain, logformat.Evidence{Domain: &logformat.Domain{ClaimsOwner: domain.ClaimsOwner, Digest: reading.TOML}}, now)
}
