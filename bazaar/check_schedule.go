package bazaar

import (
	"time"

	"github.com/google/uuid"
)

const (
	// claimPeriod is how long a check belongs to one worker, or waits for its job to start.
	claimPeriod = time.Minute
	// refreshPeriod is how often a published listing's origin and facts are read again.
	refreshPeriod = 6 * time.Hour
	// healingPeriod is how long a listing that was withdrawn is asked daily whether it is back.
	healingPeriod = 30 * day
	day           = 24 * time.Hour
)

var checkRetries = []time.Duration{time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour, 12 * time.Hour}

// An asker is who wants a check ahead of the plan. A higher one absorbs a lower.
type asker int16

const (
	nobody asker = iota
	anyone
	aPayment
)

// A schedule says when a listing's origin is next asked, and by which worker.
//
// The row is the truth, and a River job only a nudge to look at it. So a lost or
// doubled job does no harm, and a request can neither be absorbed by a job in
// backoff nor spend one of its attempts.
type schedule struct {
	// plannedAt is the next retry or routine check, and failures counts the planned ones that failed in a row.
	plannedAt time.Time
	failures  int
	// asked wants the next check, and again one more after the check now running.
	asked, again asker
	dueAt        time.Time
	// claim names the running check. Until heldUntil, it or a queued job keeps the sweep away.
	claim     uuid.UUID
	heldUntil time.Time

	jobWanted bool
}

func (s *schedule) running() bool { return s.claim != uuid.Nil }

// ask requests a check as soon as the host's budget allows.
func (s *schedule) ask(by asker, now time.Time) {
	switch {
	case s.running():
		s.again = max(s.again, by)
	case by > s.asked:
		s.asked, s.dueAt = by, now
		if !s.heldUntil.After(now) {
			s.heldUntil, s.jobWanted = now.Add(claimPeriod), true
		}
	}
}

// begin claims the check, if one is due and nobody else has it.
func (s *schedule) begin(claim uuid.UUID, now time.Time) bool {
	due := s.asked != nobody || !s.dueAt.IsZero() && !s.dueAt.After(now)
	if !due || s.running() && s.heldUntil.After(now) {
		return false
	}
	s.asked, s.again = max(s.asked, s.again), nobody
	s.claim, s.heldUntil = claim, now.Add(claimPeriod)
	return true
}

// postpone gives the claim back with nothing learned and no retry spent.
func (s *schedule) postpone(until time.Time) {
	*s = schedule{plannedAt: s.plannedAt, failures: s.failures, asked: max(s.asked, s.again), dueAt: until}
}

// end releases the claim, and starts the check that was asked for meanwhile.
func (s *schedule) end(now time.Time) {
	again := s.again
	*s = schedule{plannedAt: s.plannedAt, failures: s.failures, dueAt: s.plannedAt}
	s.ask(again, now)
}

// onPlan reports whether the running check is the planned one.
func (s *schedule) onPlan(now time.Time) bool {
	return !s.plannedAt.IsZero() && !s.plannedAt.After(now)
}

// counts reports whether the running check's failure moves the plan on. A payment
// may start the retries, but only time can use them up: otherwise a few requests
// during a short outage would withdraw a listing.
func (s *schedule) counts(now time.Time) bool {
	return s.onPlan(now) || s.asked == aPayment && s.failures == 0
}

func (s *schedule) retriesLeft() bool { return s.failures < len(checkRetries) }

// retry plans the next attempt: by the retry schedule, and daily once that is used up.
func (s *schedule) retry(now time.Time) {
	wait := day
	if s.retriesLeft() {
		wait = checkRetries[s.failures]
	}
	s.plannedAt, s.failures = now.Add(wait), s.failures+1
}

// plan starts afresh, with the next check at the given time, or none if it is zero.
func (s *schedule) plan(at time.Time) { s.plannedAt, s.failures = at, 0 }
