package bazaar

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/sdk/x402"
)

// A PreflightRequest describes a payment for an HTTP resource that has not been made.
type PreflightRequest struct {
	// Resource is the URL that would be listed, which may be a route template.
	Resource string            `json:"resource"`
	Method   string            `json:"method"`
	Accepted x402.Requirements `json:"accepted"`
	Payer    string            `json:"payer"`
}

// A Preflight says what the catalog would do with such a payment.
type Preflight struct {
	// Problem is why it would list nothing, whatever room the quotas have.
	Problem *Problem `json:"problem,omitzero"`
	// Listing is the resource's present listing, in any state.
	Listing *Status `json:"listing,omitzero"`
	// LastRefusal is set if the resource has no listing, though it was paid for lately.
	LastRefusal *Refusal `json:"lastRefusal,omitzero"`
	Quota       Room     `json:"quota"`
}

// Room is how many more listings one payer can make now for one owner on one host.
type Room struct {
	Left int `json:"left"`
	// Limit says which quota refuses the listing after those.
	Limit          string `json:"limit,omitzero"`
	DomainVerified bool   `json:"domainVerified"`
	// LeftIfVerified is what Left would be if the domain were verified.
	LeftIfVerified int `json:"leftIfVerified"`
}

// Preflight answers from the database alone, and changes nothing. It reads through db, so that it delays no sale.
func (c *Catalog) Preflight(ctx context.Context, db *pgxpool.Pool, request PreflightRequest) (p Preflight, err error) {
	a, content, err := c.applicantOf(request)
	if err != nil {
		return p, err
	}
	identity := Identity(a.network, content, a.owner)
	listings, err := selectChecked(ctx, db, withLatestVersion, `l.identity = $1`, identity)
	if err != nil {
		return p, fmt.Errorf("find a resource's listing: %w", err)
	}
	if len(listings) > 0 {
		p.Listing = new(listings[0].Status())
	} else if p.LastRefusal, err = LastRefusal(ctx, db, content.Method, content.Resource); err != nil {
		return p, err
	}
	var blocked bool
	err = pgx.BeginTxFunc(ctx, db, pgx.TxOptions{IsoLevel: pgx.RepeatableRead, AccessMode: pgx.ReadOnly}, func(begun pgx.Tx) (err error) {
		tx := catalogTx{Tx: begun, catalog: c, now: c.Now()}
		queueIsBlocked(&tx.batch, a.host, a.owner, identity, &blocked)
		p.Quota, err = tx.roomFor(ctx, a)
		return err
	})
	switch {
	case blocked:
		p.Problem = new(BlockedProblem())
	case a.owner == a.payer:
		p.Problem = rules.NewProblem(rules.CodeSelfPayment, "Pay from another account.", "%s", rules.Summary(rules.CodeSelfPayment))
	}
	return p, err
}

// applicantOf returns a *Problem for a request that names nothing that could be listed here.
func (c *Catalog) applicantOf(request PreflightRequest) (a applicant, content Content, _ error) {
	a = applicant{network: request.Accepted.Network, payer: request.Payer, kind: HTTP}
	location, err := c.validator.Admit(a.network, HTTP, request.Resource)
	if err != nil {
		return a, content, err
	}
	if a.owner, err = rules.OwnerOf(request.Accepted.PayTo); err != nil {
		return a, content, rules.NewProblem(rules.CodeNoPaymentOption, "Give a G…, C… or M… address.", "accepted.payTo is not an address.")
	}
	a.host = location.Host
	return a, Content{Kind: HTTP, Resource: location.String(), Method: request.Method}, nil
}

// roomFor takes the sender to be that of the owner's latest listing on the host, since that is
// normally the seller's server. It counts that sender's waiting listings as confirmed, since they soon may be.
func (tx *catalogTx) roomFor(ctx context.Context, a applicant) (Room, error) {
	var waiting int
	err := tx.queryRow(ctx, `
		WITH recent AS (SELECT * FROM listings WHERE `+ownedSince+`),
		     latest AS (SELECT sender FROM recent ORDER BY confirmed_at DESC NULLS LAST, created_at DESC LIMIT 1)
		SELECT coalesce((TABLE latest), ''), count(*) FROM recent WHERE `+awaitingCheck+` AND sender = (TABLE latest)`,
		[]any{a.network, tx.now.Add(-time.Hour), a.host, a.owner}, &a.sender, &waiting)
	if err != nil {
		return Room{}, fmt.Errorf("count an owner's waiting listings: %w", err)
	}
	n, err := tx.quotaUsage(ctx, a)
	if err == nil {
		n.share, err = tx.shareOf(ctx, confirmedSince, a.network, a.sender, a.owner)
	}
	if err == nil {
		n.domain, err = tx.usageOfDomain(ctx, a)
	}
	n.confirmed, n.share = n.confirmed+waiting, n.share.plus(share{bySender: waiting, byPayee: waiting})
	return tx.catalog.config.Quotas.room(n), err
}

// room admits one listing after another until the quotas refuse one, so it cannot disagree with admit.
func (q Quotas) room(n usage) Room {
	const most = 1000
	fill := func(n usage) (left int, limit string) {
		for ; left < most; left++ {
			if _, problem := q.admit(HTTP, true, n); problem != nil {
				return left, problem.Reason
			}
			n.byOwner, n.byPayer, n.confirmed, n.domain.listed = n.byOwner+1, n.byPayer+1, n.confirmed+1, n.domain.listed+1
			n.share = n.share.plus(share{bySender: 1, byPayee: 1})
		}
		return left, ""
	}
	room := Room{DomainVerified: n.domain.verified}
	room.Left, room.Limit = fill(n)
	n.domain.verified = true
	room.LeftIfVerified, _ = fill(n)
	return room
}
