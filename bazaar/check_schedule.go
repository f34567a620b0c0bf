package bazaar

import "time"

const (
	// refreshPeriod is how often a published listing's origin and facts are read again.
	refreshPeriod = 6 * time.Hour
	// recoveryPeriod is how long a withdrawn listing is still checked daily, in case its origin comes back.
	recoveryPeriod = 30 * day
	day            = 24 * time.Hour
)

var checkRetries = []time.Duration{time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour, 12 * time.Hour}

// A requester is who asked for a check before the planned one. Higher values take priority.
type requester int16

const (
	byNobody requester = iota
	byAnyone
	byPayment
)

// A schedule says when a listing's origin is next checked.
//
// River decides which worker runs a check. The times are kept here, and not in a scheduled
// job, because a request must be able to run a check early without using up one of its retries.
type schedule struct {
	// number identifies the next check, or the one that is running. It is part of the job's arguments,
	// which River keeps unique. So a check has one job, and a job or a result for an earlier check is ignored.
	number int
	// plannedAt is the next retry or routine check. failures counts the planned checks that failed in a row.
	plannedAt time.Time
	failures  int
	// dueAt is when the next check may start: at plannedAt, at a request, or when the host's budget has room.
	dueAt time.Time
	// requestedBy is who asked for this check. requestedAgainBy is who asked after it began, which causes one more check.
	requestedBy, requestedAgainBy requester

	// wantsJob tells save to insert the check's job now, and not wait for the sweep.
	wantsJob bool
}

// request asks for a check as soon as the host's budget allows.
func (s *schedule) request(by requester, now time.Time) {
	s.requestedAgainBy = max(s.requestedAgainBy, by)
	if by > s.requestedBy {
		s.requestedBy, s.dueAt, s.wantsJob = by, now, true
	}
}

// postpone ends a check that could not be sent. It keeps the requests, and uses up no retry.
func (s *schedule) postpone(until time.Time) { s.number, s.dueAt = s.number+1, until }

// end finishes a check, and starts another if one was requested while it ran.
func (s *schedule) end(now time.Time) {
	again := s.requestedAgainBy
	*s = schedule{number: s.number + 1, plannedAt: s.plannedAt, failures: s.failures, dueAt: s.plannedAt}
	s.request(again, now)
}

// cancel drops the plan, the requests, and the result of any check that is running.
func (s *schedule) cancel() { *s = schedule{number: s.number + 1} }

// plannedCheckDue reports whether the time of the planned check has come.
func (s *schedule) plannedCheckDue(now time.Time) bool {
	return !s.plannedAt.IsZero() && !s.plannedAt.After(now)
}

// failureCounts reports whether a failure of this check uses up a retry. A check that a payment
// requested can start the retries, but only planned checks continue them. Otherwise a few
// requests during a short outage would withdraw a listing.
func (s *schedule) failureCounts(by requester, now time.Time) bool {
	return s.plannedCheckDue(now) || by == byPayment && s.failures == 0
}

func (s *schedule) retriesLeft() bool { return s.failures < len(checkRetries) }

// retry plans the next attempt: by checkRetries, and daily once those are used up.
func (s *schedule) retry(now time.Time) {
	wait := day
	if s.retriesLeft() {
		wait = checkRetries[s.failures]
	}
	s.plannedAt, s.failures = now.Add(wait), s.failures+1
}

// plan resets the retries, and plans the next check for the given time, or no check if that is zero.
func (s *schedule) plan(at time.Time) { s.plannedAt, s.failures = at, 0 }
