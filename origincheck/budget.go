package origincheck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// OverBudget means that a host has had its share of requests for now.
type OverBudget struct{ Until time.Time }

func (e *OverBudget) Error() string {
	return fmt.Sprintf("the host's budget of requests is used up until %s", e.Until.UTC().Format(time.TimeOnly))
}

// A budget limits the requests to each host in any one minute. It keeps their times and
// does not use package ratelimit, whose token bucket would allow a burst on top of the rate.
//
// Only first checks may use the whole limit. Each other purpose gets a third,
// and testnet leaves a third to pubnet, so that none can starve another.
type budget struct {
	limit        int
	servesPubnet bool

	mu      sync.Mutex
	hosts   map[string]*hostUsage
	cleaned time.Time
}

// hostUsage is what one host has been sent, and who is waiting for it.
type hostUsage struct {
	recent []request
	// existingWaitsUntil is set when a check of an existing listing was postponed. Until
	// then, first checks and dry runs, which anyone can cause, together get only two thirds.
	existingWaitsUntil time.Time
	// newcomerWaitsUntil is set when a first check was postponed for a sender who has had
	// none this minute. Until then, each sender's first checks get only a third.
	newcomerWaitsUntil time.Time
}

type request struct {
	expires time.Time
	purpose bazaar.Purpose
	sender  x402.Sender
	testnet bool
}

func (r request) forExistingListing() bool {
	return r.purpose == bazaar.Routine || r.purpose == bazaar.Proposed
}

func newBudget(limit int, servesPubnet bool) *budget {
	return &budget{limit: limit, servesPubnet: servesPubnet, hosts: map[string]*hostUsage{}}
}

// spend takes n requests, at most the limit, from the host's budget. It takes all or fails with an *OverBudget.
func (b *budget) spend(n int, host, network string, purpose bazaar.Purpose, sender x402.Sender, now time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forgetIdleHosts(now)
	usage := cmp.Or(b.hosts[host], new(hostUsage))
	b.hosts[host] = usage
	usage.recent = slices.DeleteFunc(usage.recent, func(r request) bool { return !r.expires.After(now) })

	// require delays until, if need be, so that the matching requests and n more fit in the share.
	var until time.Time
	require := func(share int, matches func(request) bool) {
		if freed := roomAt(usage.recent, share-n, matches); freed.After(until) {
			until = freed
		}
	}
	next, third := request{expires: now.Add(time.Minute), purpose: purpose, sender: sender, testnet: network != stellar.Pubnet.ID}, b.limit/3
	if require(b.limit, func(request) bool { return true }); next.forExistingListing() && !until.IsZero() {
		usage.existingWaitsUntil = until.Add(time.Minute)
	}
	sendersFirstCheck := func(r request) bool { return r.purpose == bazaar.FirstCheck && r.sender == sender }
	if purpose != bazaar.FirstCheck {
		require(third, func(r request) bool { return r.purpose == purpose })
	} else if now.Before(usage.newcomerWaitsUntil) {
		require(third, sendersFirstCheck)
	}
	if !next.forExistingListing() && now.Before(usage.existingWaitsUntil) {
		require(b.limit-third, func(r request) bool { return !r.forExistingListing() })
	}
	if next.testnet && b.servesPubnet {
		require(b.limit-third, func(r request) bool { return r.testnet })
	}
	if !until.IsZero() {
		if purpose == bazaar.FirstCheck && !slices.ContainsFunc(usage.recent, sendersFirstCheck) {
			usage.newcomerWaitsUntil = until.Add(time.Minute)
		}
		return &OverBudget{Until: until}
	}
	usage.recent = append(usage.recent, slices.Repeat([]request{next}, n)...)
	return nil
}

// roomAt returns when at most room of the matching requests will be left, or zero if that is so now.
// A negative room counts as zero, so a check that is larger than its share can still run alone.
func roomAt(recent []request, room int, matches func(request) bool) time.Time {
	if len(recent) <= room {
		return time.Time{}
	}
	for _, r := range slices.Backward(recent) {
		if matches(r) {
			if room--; room < 0 {
				return r.expires
			}
		}
	}
	return time.Time{}
}

func (b *budget) forgetIdleHosts(now time.Time) {
	if now.Sub(b.cleaned) < time.Minute {
		return
	}
	b.cleaned = now
	maps.DeleteFunc(b.hosts, func(_ string, usage *hostUsage) bool {
		return !usage.existingWaitsUntil.After(now) && !usage.newcomerWaitsUntil.After(now) &&
			!slices.ContainsFunc(usage.recent, func(r request) bool { return r.expires.After(now) })
	})
}
