package bazaar

import (
	"slices"
	"time"

	"github.com/souk402/souk/bazaar/logformat"
)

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
