package bazaar

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/sdk/x402"
)

// Quotas limit the number of new listings in any one hour, on each network.
type Quotas struct {
	// PerOwner is counted separately for each host, so that naming a seller's account elsewhere cannot use it up.
	PerOwner int
	PerPayer int
	// PerDomain is for an owner on a registrable domain that has verified it. Within it, PerOwner and PerPayer do not apply.
	PerDomain int
	// Total is shared between senders: see ceiling.
	Total int
}

// admissionLock makes the new listings and first confirmations of network $1 take turns, which
// keeps the quotas exact. To avoid deadlocks, it is always taken before any listing's lock.
const admissionLock = `SELECT pg_advisory_xact_lock(hashtextextended('catalog admission ' || $1, 0))`

// An applicant is whose quotas a new listing would use.
type applicant struct {
	network, host, owner, payer string
	sender                      x402.Sender
	kind                        Kind
}

// usage is how much of each quota was used in the last hour, as it applies to one sale.
// MCP tools that are published before any server confirms them are counted separately.
type usage struct {
	byOwner, byPayer, confirmed int
	ownersTools, tools          int
	// The sender's shares of confirmed and of tools.
	share, toolsShare share
	domain            domainUsage
}

// admit returns the state in which a new listing starts, or the quota that refuses it.
//
// Anyone can make unconfirmed listings in any seller's name, so those must not use up an honest
// seller's quota. They do not count against the catalog's total. They count against the owner's quota
// only for sales from the sender that made them, and only until their check fails. To keep both
// quotas exact, quotaFullUntil applies them again when a listing is first confirmed.
//
// Unconfirmed tools are published at once, so they need a limit too. They count only against other
// tools: at the limit, a tool with a server starts as pending, and a tool with none is refused.
func (q Quotas) admit(kind Kind, hasServer bool, n usage) (State, *Problem) {
	state, problem := q.admitUnverified(kind, hasServer, n)
	switch {
	case problem == nil || !n.domain.verified || q.PerDomain == 0:
		return state, problem
	case q.domainHasRoom(n.domain.listed, n.confirmed):
		return Pending, nil
	case n.domain.listed >= q.PerDomain:
		return "", rules.NewProblem(CodeRateLimited, payLaterFix, "This payTo has made %d new listings on its verified domain within an hour, which is the limit.", q.PerDomain)
	}
	return "", q.keptForNewcomers(n)
}

const payLaterFix = "A later payment lists the resource."

func (q Quotas) keptForNewcomers(n usage) *Problem {
	return rules.NewProblem(CodeRateLimited, payLaterFix,
		"The catalog has taken %d of its %d new listings an hour, and keeps the rest for API keys and for callers who have made few.", n.confirmed, q.Total)
}

// admitUnverified applies the quotas that every owner has.
func (q Quotas) admitUnverified(kind Kind, hasServer bool, n usage) (State, *Problem) {
	withTools := n
	withTools.byOwner, withTools.confirmed, withTools.share = n.byOwner+n.ownersTools, n.confirmed+n.tools, n.share.plus(n.toolsShare)
	if kind == MCP && !hasServer {
		n = withTools
	}
	switch {
	case n.byOwner >= q.PerOwner:
		return "", rules.NewProblem(CodeRateLimited, payLaterFix, "This payTo has made %d new listings on this host within an hour, which is the limit.", q.PerOwner)
	case n.byPayer >= q.PerPayer:
		return "", rules.NewProblem(CodeRateLimited, "A later payment, or one by another payer, lists the resource.",
			"This payer has made %d new listings within an hour, which is the limit.", q.PerPayer)
	case n.confirmed >= q.Total:
		return "", rules.NewProblem(CodeRateLimited, payLaterFix, "The catalog has taken %d new listings within an hour, which is the limit.", q.Total)
	case n.confirmed >= q.ceiling(n.share):
		return "", q.keptForNewcomers(n)
	case kind == HTTP || withTools.byOwner >= q.PerOwner || withTools.confirmed >= q.ceiling(withTools.share):
		return Pending, nil
	}
	return Published, nil
}

// ownedSince picks the listings of owner $4 on host $3 that were made or confirmed since $2, on network $1.
const ownedSince = `owner = $4 AND host = $3 AND coalesce(confirmed_at, created_at) > $2 AND network = $1`

// The states in which a listing counts against its owner.
const (
	awaitingCheck = `state = 'pending' AND check_result->>'result' = 'waiting'`
	isConfirmed   = `state = 'published' AND trust <> 'settled'`
)

// admit is [Quotas.admit] for the usage now. Few sales need a domain's quota, so it is counted only once the others refuse.
func (tx *catalogTx) admit(ctx context.Context, a applicant) (State, *Problem, error) {
	n, err := tx.quotaUsage(ctx, a)
	if err != nil {
		return "", nil, err
	}
	q := tx.catalog.config.Quotas
	if _, problem := q.admit(a.kind, a.host != "", n); problem != nil {
		n.domain, err = tx.usageOfDomain(ctx, a)
	}
	state, problem := q.admit(a.kind, a.host != "", n)
	return state, problem, err
}

// quotaUsage counts all but the domain's usage. A listing that its domain has verified no longer counts against its payer.
func (tx *catalogTx) quotaUsage(ctx context.Context, a applicant) (n usage, err error) {
	err = tx.queryRow(ctx, `
		SELECT count(*) FILTER (WHERE `+awaitingCheck+` AND sender = $7 OR `+isConfirmed+`),
		       count(*) FILTER (WHERE state = 'published' AND trust = 'settled' AND sender = $7),
		       (SELECT count(*) FROM listings WHERE network = $1 AND first_payer = $5 AND created_at > $2 AND trust <> 'domain_verified'),
		       (SELECT count(*) FROM listings WHERE `+confirmedSince+`),
		       (SELECT count(*) FROM listings WHERE $6 AND `+toolsSince+`)
		FROM listings WHERE `+ownedSince+` AND created_at > $2`,
		[]any{a.network, tx.now.Add(-time.Hour), a.host, a.owner, a.payer, a.kind == MCP, a.sender},
		&n.byOwner, &n.ownersTools, &n.byPayer, &n.confirmed, &n.tools)
	if err != nil {
		return n, fmt.Errorf("count new listings: %w", err)
	}
	if !tx.catalog.config.Quotas.contended(n.confirmed + n.tools) {
		return n, nil
	}
	if n.share, err = tx.shareOf(ctx, confirmedSince, a.network, a.sender, a.owner); err == nil && n.tools > 0 {
		n.toolsShare, err = tx.shareOf(ctx, toolsSince, a.network, a.sender, a.owner)
	}
	return n, err
}

// quotaFullUntil returns when the quotas will have room for a listing's first confirmation, or zero if they have room now.
func (tx *catalogTx) quotaFullUntil(ctx context.Context, e *entry, owner string) (time.Time, error) {
	var confirmed int
	err := tx.queryRow(ctx, `SELECT count(*) FROM listings WHERE `+confirmedSince, []any{e.network, tx.now.Add(-time.Hour)}, &confirmed)
	if err != nil {
		return time.Time{}, fmt.Errorf("count confirmed listings: %w", err)
	}
	q := tx.catalog.config.Quotas
	var held share
	if q.contended(confirmed) {
		if held, err = tx.shareOf(ctx, confirmedSince, e.network, e.sender, owner); err != nil {
			return time.Time{}, err
		}
	}
	ceiling := q.ceiling(held)
	// With a limit of N, there is room an hour after the Nth latest confirmation. This finds it for both quotas.
	var last time.Time
	err = tx.queryRow(ctx, `
		SELECT greatest(
			(SELECT (array_agg(confirmed_at ORDER BY confirmed_at DESC) FILTER (WHERE confirmed_at IS NOT NULL))[$5]
			 FROM listings WHERE `+ownedSince+` AND state <> 'quarantined'),
			(SELECT confirmed_at FROM listings WHERE $7 AND `+confirmedSince+` ORDER BY confirmed_at DESC OFFSET $6 LIMIT 1))`,
		[]any{e.network, tx.now.Add(-time.Hour), e.host, owner, min(q.PerOwner, math.MaxInt32), ceiling - 1, confirmed >= ceiling}, nullable(&last))
	if err != nil {
		return time.Time{}, fmt.Errorf("count an owner's confirmed listings: %w", err)
	}
	if last.IsZero() {
		return time.Time{}, nil
	}
	domain, err := tx.usageOfDomain(ctx, applicant{network: e.network, host: e.host, owner: owner})
	if err != nil || domain.verified && q.domainHasRoom(domain.confirmed, confirmed) {
		return time.Time{}, err
	}
	return last.Add(time.Hour), nil
}
