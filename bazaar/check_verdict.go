package bazaar

import (
	"slices"
	"time"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
)

// A verdict is the probe result that decides a check.
type verdict struct {
	ProbeResult
	probe Probe
	// owner is the account for which the listing is confirmed, or empty if no result confirms it.
	owner string
	// quotaFullUntil is set if a quota delays the listing's first confirmation.
	quotaFullUntil time.Time
	// anyUnreachable reports that at least one probe was unreachable.
	anyUnreachable bool
}

// apply changes the listing as the verdict says, and plans its next check.
func (e *entry) apply(v verdict, by requester, now time.Time) error {
	e.check = &v.Check
	e.check.CheckedAt = now
	s := &e.schedule
	switch {
	case !v.quotaFullUntil.IsZero():
		e.check.Result = Waiting
		e.check.Problem = *rules.NewProblem(CodeRateLimited, "Nothing: it is published by itself at the next attempt.",
			"The resource is in order, but an hourly quota of new listings is used up.")
		e.probe = v.probe
		s.plan(v.quotaFullUntil)
	case v.owner != "":
		return e.confirm(v, by, now)
	case e.state == Quarantined:
		if s.failureCounts(by, now) {
			e.planRecovery(v, now)
		}
	case v.unreachable() && !s.failureCounts(by, now):
		// The planned check stays as it is.
	case v.unreachable() && (s.retriesLeft() || e.kind == MCP && e.state == Published):
		s.retry(now)
	default:
		why := logformat.Evidence{Origin: v.evidence(), Code: string(v.Check.Code), Reason: v.summary()}
		if err := e.quarantine(why, now); err != nil {
			return err
		}
		s.plan(time.Time{})
		if !e.publishedAt.IsZero() || v.Check.Result == Refused {
			e.planRecovery(v, now)
		}
	}
	return nil
}

// planRecovery plans the next check of a withdrawn listing. One that was published before is checked for recoveryPeriod, so
// that it returns by itself after an outage. One that never was is retried only while some probe is unreachable.
func (e *entry) planRecovery(v verdict, now time.Time) {
	s := &e.schedule
	if !e.publishedAt.IsZero() && now.Sub(e.quarantinedAt) < recoveryPeriod || v.anyUnreachable && s.retriesLeft() {
		s.retry(now)
	} else {
		s.plan(time.Time{})
	}
}

func (e *entry) confirm(v verdict, by requester, now time.Time) error {
	next, err := snapshot{owner: v.owner, state: Published, trust: OriginVerified}.withContent(v.Offer.ContentFor(v.owner))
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
	// A recheck reads the facts at once. After a routine check they wait for the sweep, which reads many listings' together.
	e.factsDueAt, e.wantsFactsJob = now, by == byAnyone
	e.schedule.plan(now.Add(refreshPeriod))
	if !e.needsVersion(next, now) {
		return nil
	}
	return e.makeVersion(next, cause, logformat.Evidence{Origin: v.evidence()}, now)
}

func (r ProbeResult) evidence() *logformat.Origin {
	origin := &logformat.Origin{Status: r.Check.Status, Digest: r.Digest}
	if r.Offer != nil {
		for _, option := range r.Offer.Content.Accepts {
			if !slices.Contains(origin.PayTo, option.PayTo) {
				origin.PayTo = append(origin.PayTo, option.PayTo)
			}
		}
	}
	return origin
}

// summary says why a listing is withdrawn, for the log. It quotes nothing from the origin, since the log can never be edited.
func (r ProbeResult) summary() string {
	switch {
	case r.unreachable():
		return "The resource stayed unreachable through every retry."
	case r.Check.Code == rules.CodeOwnerNotNamed:
		return "The resource's payment demand does not pay the listing's owner."
	case r.Check.Code == rules.CodeExtensionMissing:
		return "The resource's payment demand declares no bazaar extension."
	case r.Digest != logformat.Hash{}:
		return "The resource's payment demand does not describe what is listed."
	default:
		return "The resource did not ask to be paid."
	}
}
