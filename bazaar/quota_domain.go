package bazaar

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/bazaar/rules"
)

// domainUsage is what an owner has listed in the last hour on one registrable domain.
type domainUsage struct {
	// verified is set if some host of the domain claims the owner.
	verified bool
	// listed counts the listings that weigh against a new sale, and confirmed those that weigh against a first confirmation.
	listed, confirmed int
}

// domainHasRoom reports whether a verified owner may have another listing, given its own count and the
// catalog's. It may only while the catalog's open half has room, since the rest is kept for newcomers.
func (q Quotas) domainHasRoom(byOwner, inCatalog int) bool {
	return byOwner < q.PerDomain && inCatalog < q.openHalf()
}

// ownedOnDomain picks the listings of owner $2 on network $1 whose host is domain $3, or under it.
const ownedOnDomain = `network = $1 AND owner = $2 AND right('.' || host, length($3) + 1) = '.' || $3`

// usageOfDomain counts as quotaUsage does. The payer's quota does not apply to a verified domain, so the listings
// that this payer made count too, in any state. Otherwise one payer could propose false resources without end.
func (tx *catalogTx) usageOfDomain(ctx context.Context, a applicant) (n domainUsage, err error) {
	if a.host == "" {
		return n, nil
	}
	domain := rules.RegistrableDomain(a.host)
	tx.batch.Queue(`SELECT host FROM listings WHERE `+ownedOnDomain+` AND state = 'published' AND trust = 'domain_verified' LIMIT 1`,
		a.network, a.owner, domain).Query(func(rows pgx.Rows) error {
		var host string
		// A host under the domain may belong to someone else, as a bucket under amazonaws.com does.
		_, err := pgx.ForEachRow(rows, []any{&host}, func() error {
			n.verified = rules.RegistrableDomain(host) == domain
			return nil
		})
		return err
	})
	err = tx.queryRow(ctx, `
		SELECT count(*) FILTER (WHERE first_payer = $6 OR `+awaitingCheck+` AND sender = $5 OR `+isConfirmed+`), count(*) FILTER (WHERE `+isConfirmed+`)
		FROM listings WHERE `+ownedOnDomain+` AND coalesce(confirmed_at, created_at) > $4`,
		[]any{a.network, a.owner, domain, tx.now.Add(-time.Hour), a.sender, a.payer}, &n.listed, &n.confirmed)
	if err != nil {
		return n, fmt.Errorf("count a domain's new listings: %w", err)
	}
	return n, nil
}
