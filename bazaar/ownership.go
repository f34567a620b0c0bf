package bazaar

import (
	"cmp"
	"slices"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/sdk/stellar"
)

// Identity is what makes two settlements the same listing. Nothing proves who
// runs an MCP server, so each owner has its own listing of a tool.
func Identity(network string, c Content, owner string) []byte {
	if c.Kind != MCP {
		owner = ""
	}
	sum := digestOf([]byte(network), []byte(c.Kind), []byte(c.Resource), []byte(c.Operation()), []byte(owner))
	return sum[:]
}

// ownerOf returns the account that a payment to payTo credits.
func ownerOf(payTo string) (string, error) {
	address, err := stellar.ParseAddress(payTo)
	if _, muxed := address.MuxedID(); muxed {
		return address.Base().String(), nil
	}
	return payTo, err
}

// contest notes a payment to someone other than the owner, and lets the origin decide.
func (r *recording) contest(round *round, e *entry) error {
	r.result = outcomeOf(CodeOwnerConflict)
	round.batch.Queue(`
		INSERT INTO listing_rivals AS r (listing_id, owner, settlements, last_settled) VALUES ($1, $2, 1, $3)
		ON CONFLICT (listing_id, owner) DO UPDATE SET settlements = r.settlements + 1, last_settled = greatest(r.last_settled, $3)`,
		e.id, r.owner, r.sale.SettledAt)
	return r.askOrigin(round, e)
}

// payees holds what is known of the accounts that an origin names.
type payees map[string]payee

type payee struct {
	// rival is set for an account that has been paid for this resource and does not own its listing.
	rival   bool
	blocked bool
}

func (p payees) queueLoad(batch *pgx.Batch, listing uuid.UUID, findings []Finding) {
	var named []string
	for _, finding := range findings {
		named = append(named, finding.Offer.owners()...)
	}
	batch.Queue(`
		SELECT account, EXISTS (SELECT FROM listing_rivals WHERE listing_id = $1 AND owner = account),
		       EXISTS (SELECT FROM catalog_blocks WHERE scope = 'account' AND target = account)
		FROM unnest($2::text[]) account`, listing, named).Query(func(rows pgx.Rows) error {
		var (
			account string
			known   payee
		)
		_, err := pgx.ForEachRow(rows, []any{&account, &known.rival, &known.blocked}, func() error {
			p[account] = known
			return nil
		})
		return err
	})
}

// weigh picks the finding that decides. The owner comes before any rival, so
// nobody can take or withdraw a listing that its origin still supports.
func (e *entry) weigh(probes []Probe, findings []Finding, named payees) verdict {
	unanswered := func(f Finding) bool { return f.Check.Result == Unreachable }
	// An outage at the confirmed URL is no opening for a rival on another path of the template. The owner is
	// still heard, or a path or example that a buyer chose to fail for good would keep it out for good.
	outage := unanswered(findings[0]) && !e.confirmedAt.IsZero()
	for _, rivals := range []bool{false, !outage} {
		for i, finding := range findings {
			for _, account := range finding.Offer.owners() {
				fits := account == e.owner || rivals && named[account].rival
				if fits && !named[account].blocked && e.isSoldBy(finding.Offer) {
					probe := Probe{URL: cmp.Or(finding.Check.URL, probes[i].URL), Example: probes[i].Example}
					return verdict{Finding: finding, probe: probe, owner: account}
				}
			}
		}
	}

	v := verdict{Finding: findings[0], undecided: slices.ContainsFunc(findings, unanswered)}
	if v.undecided && e.trusted() && e.kind == HTTP {
		v.Finding = findings[slices.IndexFunc(findings, unanswered)]
	}
	if v.Offer != nil {
		v.Check.Result, v.Check.Problem = Refused, *e.whyNot(v.Offer)
	}
	return v
}

func (e *entry) isSoldBy(offer *Offer) bool { return offer.Content.Resource == e.resource }

func (e *entry) whyNot(offer *Offer) *Problem {
	switch owners := offer.owners(); {
	case !e.isSoldBy(offer):
		return problem(CodeResourceMismatch, "The next payment lists the resource under its present route.",
			"The resource now declares itself as %s.", offer.Content.Resource)
	case slices.Contains(owners, e.owner):
		return new(BlockedProblem())
	default:
		return problem(CodeOwnerNotNamed, "One payment to the new payTo moves the listing to it.",
			"The payment demand pays %s, and not the listing's owner %s.", owners[0], e.owner)
	}
}

// queueHandOver gives the listing its new owner's own record, and forgets what was known of the last one.
func queueHandOver(batch *pgx.Batch, e *entry) {
	batch.Queue(`UPDATE catalog_sales SET uncounted = false WHERE listing_id = $1 AND uncounted`, e.id)
	batch.Queue(`
		WITH won AS (DELETE FROM listing_rivals WHERE listing_id = $1 AND owner = $2 RETURNING settlements, last_settled)
		UPDATE listings SET settlements = won.settlements, last_settled = won.last_settled, facts = NULL FROM won WHERE id = $1`, e.id, e.owner)
}
