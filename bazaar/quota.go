package bazaar

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/souk402/souk/bazaar/rules"
)

// Quotas limit the number of new listings in any one hour, on each network.
type Quotas struct {
	// PerOwner is counted separately for each host, so that naming a seller's account elsewhere cannot use it up.
	PerOwner int
	PerPayer int
	// Total is shared between senders: see ceiling.
	Total int
}

// admissionLock makes the new listings and first confirmations of network $1 take turns, which
// keeps the quotas exact. To avoid deadlocks, it is always taken before any listing's lock.
const admissionLock = `SELECT pg_advisory_xact_lock(hashtextextended('catalog admission ' || $1, 0))`

// usage is how much of each quota was used in the last hour, as it applies to one sale.
// MCP tools that are published before any server confirms them are counted separately.
type usage struct {
	byOwner, byPayer, confirmed int
	ownersTools, tools          int
	// The sender's shares of confirmed and of tools.
	share, toolsShare share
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
	withTools := n
	withTools.byOwner, withTools.confirmed, withTools.share = n.byOwner+n.ownersTools, n.confirmed+n.tools, n.share.plus(n.toolsShare)
	if kind == MCP && !hasServer {
		n = withTools
	}
	const fix = "A later payment lists the resource."
	switch {
	case n.byOwner >= q.PerOwner:
		return "", rules.NewProblem(CodeRateLimited, fix, "This payTo has made %d new listings on this host within an hour, which is the limit.", q.PerOwner)
	case n.byPayer >= q.PerPayer:
		return "", rules.NewProblem(CodeRateLimited, "A later payment, or one by another payer, lists the resource.",
			"This payer has made %d new listings within an hour, which is the limit.", q.PerPayer)
	case n.confirmed >= q.Total:
		return "", rules.NewProblem(CodeRateLimited, fix, "The catalog has taken %d new listings within an hour, which is the limit.", q.Total)
	case n.confirmed >= q.ceiling(n.share):
		return "", rules.NewProblem(CodeRateLimited, fix,
			"The catalog has taken %d of its %d new listings an hour, and keeps the rest for API keys and for callers who have made few.", n.confirmed, q.Total)
	case kind == HTTP || withTools.byOwner >= q.PerOwner || withTools.confirmed >= q.ceiling(withTools.share):
		return Pending, nil
	}
	return Published, nil
}

// ownedSince picks the listings of owner $4 on host $3 that were made or confirmed since $2, on network $1.
const ownedSince = `owner = $4 AND host = $3 AND coalesce(confirmed_at, created_at) > $2 AND network = $1`

func (tx *catalogTx) quotaUsage(ctx context.Context, s proposedSale) (n usage, err error) {
	err = tx.queryRow(ctx, `
		SELECT count(*) FILTER (WHERE state = 'pending' AND check_result->>'result' = 'waiting' AND sender = $7 OR state = 'published' AND trust <> 'settled'),
		       count(*) FILTER (WHERE state = 'published' AND trust = 'settled' AND sender = $7),
		       (SELECT count(*) FROM listings WHERE network = $1 AND first_payer = $5 AND created_at > $2),
		       (SELECT count(*) FROM listings WHERE `+confirmedSince+`),
		       (SELECT count(*) FROM listings WHERE $6 AND `+toolsSince+`)
		FROM listings WHERE `+ownedSince+` AND created_at > $2`,
		[]any{s.network(), tx.now.Add(-time.Hour), s.Location.Host, s.Owner, s.Payer, s.Content.Kind == MCP, s.Sender},
		&n.byOwner, &n.ownersTools, &n.byPayer, &n.confirmed, &n.tools)
	if err != nil {
		return n, fmt.Errorf("count new listings: %w", err)
	}
	if !tx.catalog.config.Quotas.contended(n.confirmed + n.tools) {
		return n, nil
	}
	if n.share, err = tx.shareOf(ctx, confirmedSince, s.network(), s.Sender, s.Owner); err == nil && n.tools > 0 {
		n.toolsShare, err = tx.shareOf(ctx, toolsSince, s.network(), s.Sender, s.Owner)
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
	if !last.IsZero() {
		return last.Add(time.Hour), nil
	}
	return time.Time{}, nil
}
