package bazaar

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/jackc/pgx/v5"
)

// Quotas bound the new listings of any one hour, on each network.
type Quotas struct {
	// PerOwner is kept for each host, so that naming a seller's account elsewhere cannot use it up.
	PerOwner int
	PerPayer int
	// Total is shared between senders: see ceiling.
	Total int
}

// queueAdmissionLock makes a network's new listings and first confirmations take
// turns, which keeps the quotas exact. It is always taken before any listing's lock.
func queueAdmissionLock(batch *pgx.Batch, network string) {
	batch.Queue(`SELECT pg_advisory_xact_lock(hashtextextended('catalog admission ' || $1, 0))`, network)
}

// confirmedLately counts the hour's first confirmations. That reads each of them, so a round does it once.
func (r *round) confirmedLately(ctx context.Context, network string) (int, error) {
	if r.confirmed == nil {
		r.confirmed = new(int)
		err := r.query(ctx, `SELECT count(*) FROM listings WHERE `+confirmedSince, []any{network, r.now.Add(-time.Hour)}, r.confirmed)
		if err != nil {
			return 0, fmt.Errorf("count confirmed listings: %w", err)
		}
	}
	return *r.confirmed, nil
}

// recent is what each quota counts against a proposal. Tools that are
// published with no server's word are counted apart from the rest.
type recent struct {
	byOwner, byPayer, confirmed int
	ownersTools, tools          int
	// The sender's shares of confirmed and of tools.
	share, toolsShare share
}

// admit returns the state in which a proposal becomes a listing. If a quota keeps it out, the problem says which.
//
// Anyone can make unconfirmed listings in any name. So they never count against the
// catalog's quota, nor against their owner's once a check has failed to confirm them;
// mayConfirm holds what is published to the same limits. Nor do one sender's count against
// the owner in another's payments. Unconfirmed tools are published at once, and so
// have to be bounded, but they only make another tool wait for its server.
func (q Quotas) admit(kind Kind, hasServer bool, n recent) (State, *Problem) {
	withTools := n
	withTools.byOwner, withTools.confirmed, withTools.share = n.byOwner+n.ownersTools, n.confirmed+n.tools, n.share.plus(n.toolsShare)
	if kind == MCP && !hasServer {
		n = withTools
	}
	const fix = "A later payment lists the resource."
	switch {
	case n.byOwner >= q.PerOwner:
		return "", problem(CodeRateLimited, fix, "This payTo has made %d new listings on this host within an hour, which is the limit.", q.PerOwner)
	case n.byPayer >= q.PerPayer:
		return "", problem(CodeRateLimited, "A later payment, or one by another payer, lists the resource.",
			"This payer has made %d new listings within an hour, which is the limit.", q.PerPayer)
	case n.confirmed >= q.Total:
		return "", problem(CodeRateLimited, fix, "The catalog has taken %d new listings within an hour, which is the limit.", q.Total)
	case n.confirmed >= q.ceiling(n.share):
		return "", problem(CodeRateLimited, fix,
			"The catalog has taken %d of its %d new listings an hour, and keeps the rest for API keys and for callers who have made few.", n.confirmed, q.Total)
	case kind == HTTP || withTools.byOwner >= q.PerOwner || withTools.confirmed >= q.ceiling(withTools.share):
		return Pending, nil
	}
	return Published, nil
}

// ownersLately picks the listings of owner $4 on host $3 that were made or confirmed since $2, on network $1.
const ownersLately = `owner = $4 AND host = $3 AND coalesce(confirmed_at, created_at) > $2 AND network = $1`

func (r *round) countRecent(ctx context.Context, p proposal) (n recent, err error) {
	if n.confirmed, err = r.confirmedLately(ctx, p.network()); err != nil {
		return n, err
	}
	err = r.query(ctx, `
		SELECT count(*) FILTER (WHERE state = 'pending' AND check_result->>'result' = 'waiting' AND sender = $7 OR state = 'published' AND trust <> 'settled'),
		       count(*) FILTER (WHERE state = 'published' AND trust = 'settled' AND sender = $7),
		       (SELECT count(*) FROM listings WHERE network = $1 AND first_payer = $5 AND created_at > $2),
		       (SELECT count(*) FROM listings WHERE $6 AND `+toolsSince+`)
		FROM listings WHERE `+ownersLately+` AND created_at > $2`,
		[]any{p.network(), r.now.Add(-time.Hour), p.host, p.owner, p.sale.Payer, p.content.Kind == MCP, p.sale.Sender},
		&n.byOwner, &n.ownersTools, &n.byPayer, &n.tools)
	if err != nil {
		return n, fmt.Errorf("count new listings: %w", err)
	}
	if !r.catalog.config.Quotas.contended(n.confirmed + n.tools) {
		return n, nil
	}
	if n.share, err = r.shareOf(ctx, confirmedSince, p.network(), p.sale.Sender, p.owner); err == nil && n.tools > 0 {
		n.toolsShare, err = r.shareOf(ctx, toolsSince, p.network(), p.sale.Sender, p.owner)
	}
	return n, err
}

// mayConfirm takes a place for a listing's first confirmation and returns zero, or returns when there will be one.
func (r *round) mayConfirm(ctx context.Context, e *entry, owner string) (time.Time, error) {
	confirmed, err := r.confirmedLately(ctx, e.network)
	if err != nil {
		return time.Time{}, err
	}
	q := r.catalog.config.Quotas
	var held share
	if q.contended(confirmed) {
		if held, err = r.shareOf(ctx, confirmedSince, e.network, e.sender, owner); err != nil {
			return time.Time{}, err
		}
	}
	ceiling := q.ceiling(held)
	var last time.Time
	err = r.query(ctx, `
		SELECT greatest(
			(SELECT (array_agg(confirmed_at ORDER BY confirmed_at DESC) FILTER (WHERE confirmed_at IS NOT NULL))[$5]
			 FROM listings WHERE `+ownersLately+` AND state <> 'quarantined'),
			(SELECT confirmed_at FROM listings WHERE $7 AND `+confirmedSince+` ORDER BY confirmed_at DESC OFFSET $6 LIMIT 1))`,
		[]any{e.network, r.now.Add(-time.Hour), e.host, owner, min(q.PerOwner, math.MaxInt32), ceiling - 1, confirmed >= ceiling}, into(&last))
	if err != nil {
		return time.Time{}, fmt.Errorf("count an owner's confirmed listings: %w", err)
	}
	if !last.IsZero() {
		return last.Add(time.Hour), nil
	}
	*r.confirmed++
	return time.Time{}, nil
}
