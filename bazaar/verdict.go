package bazaar

import (
	"cmp"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/logformat"
)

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

// A verdict is the finding that decides a check.
type verdict struct {
	Finding
	probe Probe
	// owner is whom the listing is published for, or empty if the finding does not support it.
	owner string
	// heldUntil is set when a quota keeps the listing back.
	heldUntil time.Time
	// undecided reports that some probe went unanswered.
	undecided bool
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
		return &Problem{Code: CodeBlocked, Reason: plainRejections[CodeBlocked]}
	default:
		return problem(CodeOwnerNotNamed, "One payment to the new payTo moves the listing to it.",
			"The payment demand pays %s, and not the listing's owner %s.", owners[0], e.owner)
	}
}

// apply moves the listing and its plan as the verdict says.
func (e *entry) apply(v verdict, now time.Time) error {
	e.check = &v.Check
	e.check.CheckedAt = now
	s := &e.schedule
	switch {
	case !v.heldUntil.IsZero():
		e.check.Result = Waiting
		e.check.Problem = *problem(CodeRateLimited, "Nothing: it is published by itself at the next attempt.",
			"The resource is in order, but an hourly quota of new listings is used up.")
		e.probe = v.probe
		s.plan(v.heldUntil)
	case v.owner != "":
		return e.confirm(v, now)
	case e.state == Quarantined:
		if s.counts(now) {
			e.planHealing(v, now)
		}
	case v.Check.Result == Unreachable && !s.counts(now):
	case v.Check.Result == Unreachable && (s.retriesLeft() || e.kind == MCP && e.state == Published):
		s.retry(now)
	default:
		why := logformat.Evidence{Origin: v.evidence(), Code: string(v.Check.Code), Reason: v.summary()}
		if err := e.quarantine(why, now); err != nil {
			return err
		}
		s.plan(time.Time{})
		if !e.publishedAt.IsZero() || v.Check.Result == Refused {
			e.planHealing(v, now)
		}
	}
	return nil
}

// planHealing keeps asking after a listing that was once published, so that an
// outage heals by itself. Any other is asked again only while an answer is owed.
func (e *entry) planHealing(v verdict, now time.Time) {
	s := &e.schedule
	if !e.publishedAt.IsZero() && now.Sub(e.quarantinedAt) < healingPeriod || v.undecided && s.retriesLeft() {
		s.retry(now)
	} else {
		s.plan(time.Time{})
	}
}

func (e *entry) confirm(v verdict, now time.Time) error {
	next, err := standing{owner: v.owner, state: Published, trust: OriginVerified}.withContent(v.Offer.paying(v.owner))
	if err != nil {
		return err
	}
	cause := CauseTransfer
	if v.owner == e.owner {
		cause = CauseOrigin
		if e.trust == DomainVerified {
			next.trust = DomainVerified
		}
	}

	e.probe = v.probe
	if !v.NeededExample {
		e.probe.Example = v.Offer.Example
	}
	// Routine facts wait for the sweep, which reads many listings' at once.
	e.factsDueAt, e.factsWanted = now, e.schedule.asked == anyone
	e.schedule.plan(now.Add(refreshPeriod))
	if next.equal(e.standing) {
		return nil
	}
	return e.makeVersion(next, cause, logformat.Evidence{Origin: v.evidence()}, now)
}

func (f Finding) evidence() *logformat.Origin {
	origin := &logformat.Origin{Status: f.Check.Status, Digest: f.Digest}
	if f.Offer != nil {
		for _, option := range f.Offer.Content.Accepts {
			if !slices.Contains(origin.PayTo, option.PayTo) {
				origin.PayTo = append(origin.PayTo, option.PayTo)
			}
		}
	}
	return origin
}

// summary says why a listing is withdrawn, in words fit for the log: none of them comes from outside.
func (f Finding) summary() string {
	switch {
	case f.Check.Result == Unreachable:
		return "The resource stayed unreachable through every retry."
	case f.Check.Code == CodeOwnerNotNamed:
		return "The resource's payment demand does not pay the listing's owner."
	case f.Check.Code == CodeExtensionMissing:
		return "The resource's payment demand declares no bazaar extension."
	case f.Digest != logformat.Hash{}:
		return "The resource's payment demand does not describe what is listed."
	default:
		return "The resource did not ask to be paid."
	}
}
