package bazaar

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/bazaar/rules"
)

// Identity is the key by which a payment finds its listing. Nothing proves who
// runs an MCP server, so each owner has its own listing of a tool.
func Identity(network string, c Content, owner string) []byte {
	if c.Kind != MCP {
		owner = ""
	}
	return rules.Digest([]byte(network), []byte(c.Kind), []byte(c.Resource), []byte(c.Operation()), []byte(owner))
}

// addClaimant records a payment for the listing's resource to an account other than its
// owner. That account is now a claimant, and an origin check decides which of them owns the listing.
func (tx *catalogTx) addClaimant(s proposedSale, e *entry) error {
	tx.batch.Queue(`
		INSERT INTO listing_claimants AS c (listing_id, owner, settlements, last_settled) VALUES ($1, $2, 1, $3)
		ON CONFLICT (listing_id, owner) DO UPDATE SET settlements = c.settlements + 1, last_settled = greatest(c.last_settled, $3)`,
		e.id, s.Owner, s.SettledAt)
	return tx.requestCheck(s, e)
}

// A payee is what the catalog knows of an account that an origin's payment demand pays.
type payee struct{ claimant, blocked bool }

type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// loadPayees looks up the accounts that the results' offers pay.
func loadPayees(ctx context.Context, db querier, listing uuid.UUID, results []ProbeResult) (map[string]payee, error) {
	var accounts []string
	for _, result := range results {
		accounts = append(accounts, result.Offer.Owners()...)
	}
	rows, _ := db.Query(ctx, `
		SELECT account, EXISTS (SELECT FROM listing_claimants WHERE listing_id = $1 AND owner = account),
		       EXISTS (SELECT FROM catalog_blocks WHERE scope = 'account' AND target = account)
		FROM unnest($2::text[]) account`, listing, accounts)
	var (
		account string
		known   payee
		payees  = map[string]payee{}
	)
	_, err := pgx.ForEachRow(rows, []any{&account, &known.claimant, &known.blocked}, func() error {
		payees[account] = known
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read the claimants of %s: %w", listing, err)
	}
	return payees, nil
}

// choose picks the result that decides a check. It looks for the owner in every result before it
// looks for a claimant, so nobody can take over or withdraw a listing whose origin still pays the owner.
func (e *entry) choose(probes []Probe, results []ProbeResult, payees map[string]payee) verdict {
	// While the URL that confirmed the listing is down, claimants are ignored. Otherwise whoever controls another path of the template
	// could take the listing during an outage. A fallback can still confirm the owner, since a buyer may have chosen a URL that now always fails.
	outage := results[0].unreachable() && !e.confirmedAt.IsZero()
	for _, acceptClaimants := range []bool{false, !outage} {
		for i, result := range results {
			for _, account := range result.Offer.Owners() {
				eligible := account == e.owner || acceptClaimants && payees[account].claimant
				if eligible && !payees[account].blocked && e.sameResource(result.Offer) {
					probe := Probe{URL: cmp.Or(result.Check.URL, probes[i].URL), Example: probes[i].Example}
					return verdict{ProbeResult: result, probe: probe, owner: account}
				}
			}
		}
	}

	unreachable := slices.IndexFunc(results, ProbeResult.unreachable)
	v := verdict{ProbeResult: results[0], anyUnreachable: unreachable >= 0}
	// A verified listing is not withdrawn while a probe that might have confirmed it can be retried.
	if v.anyUnreachable && e.verified() && e.kind == HTTP {
		v.ProbeResult = results[unreachable]
	}
	if v.Offer != nil {
		v.Check.Result, v.Check.Problem = Refused, *e.explainMismatch(v.Offer)
	}
	return v
}

func (e *entry) sameResource(offer *rules.Offer) bool { return offer.Content.Resource == e.resource }

func (e *entry) explainMismatch(offer *rules.Offer) *Problem {
	switch owners := offer.Owners(); {
	case !e.sameResource(offer):
		return rules.NewProblem(rules.CodeResourceMismatch, "The next payment lists the resource under its present route.",
			"The resource now declares itself as %s.", offer.Content.Resource)
	case slices.Contains(owners, e.owner):
		return new(BlockedProblem())
	default:
		return rules.NewProblem(rules.CodeOwnerNotNamed, "One payment to the new payTo moves the listing to it.",
			"The payment demand pays %s, and not the listing's owner %s.", owners[0], e.owner)
	}
}

// resetForNewOwner replaces the former owner's count of payments with the new owner's, and drops the facts, which were about the former owner.
func (tx *catalogTx) resetForNewOwner(ctx context.Context, e *entry) error {
	e.facts = nil
	return tx.queryRow(ctx, `DELETE FROM listing_claimants WHERE listing_id = $1 AND owner = $2 RETURNING settlements, last_settled`,
		[]any{e.id, e.owner}, &e.settlements, &e.lastSettled)
}
