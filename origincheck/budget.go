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

// A budget bounds the requests to each host in any one minute. It keeps their
// times, because a token bucket would let a burst through on top of the rate.
//
// Only a listing's first check may use all of it. Each other purpose gets a
// third, and testnet leaves a third to pubnet, so that none can starve another.
type budget struct {
	limit        int
	servesPubnet bool

	mu      sync.Mutex
	hosts   map[string]*account
	cleaned time.Time
}

// An account is what one host has been sent.
type account struct {
	recent []request
	// Until upkeepWaits, a check of an existing listing is waiting. Anyone can make
	// first checks and dry runs, so together they then leave it a third.
	upkeepWaits time.Time
	// Until newcomerWaits, a sender who has had no first check is waiting for one. Each sender then gets a third.
	newcomerWaits time.Time
}

type request struct {
	expires time.Time
	purpose bazaar.Purpose
	sender  x402.Sender
	testnet bool
}

func (r request) isUpkeep() bool { return r.purpose == bazaar.Routine || r.purpose == bazaar.Proposed }

func newBudget(limit int, servesPubnet bool) *budget {
	return &budget{limit: limit, servesPubnet: servesPubnet, hosts: map[string]*account{}}
}

// spend takes n requests, at most the limit, from the host's budget. It takes all or fails with an *OverBudget.
func (b *budget) spend(n int, host, network string, purpose bazaar.Purpose, sender x402.Sender, now time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.forgetIdleHosts(now)
	a := cmp.Or(b.hosts[host], new(account))
	b.hosts[host] = a
	a.recent = slices.DeleteFunc(a.recent, func(r request) bool { return !r.expires.After(now) })

	var until time.Time
	within := func(share int, matches func(request) bool) {
		if freed := freedAt(a.recent, share-n, matches); freed.After(until) {
			until = freed
		}
	}
	next, third := request{expires: now.Add(time.Minute), purpose: purpose, sender: sender, testnet: network != stellar.Pubnet.ID}, b.limit/3
	if within(b.limit, func(request) bool { return true }); next.isUpkeep() && !until.IsZero() {
		a.upkeepWaits = until.Add(time.Minute)
	}
	sendersFirstCheck := func(r request) bool { return r.purpose == bazaar.FirstCheck && r.sender == sender }
	if purpose != bazaar.FirstCheck {
		within(third, func(r request) bool { return r.purpose == purpose })
	} else if now.Before(a.newcomerWaits) {
		within(third, sendersFirstCheck)
	}
	if !next.isUpkeep() && now.Before(a.upkeepWaits) {
		within(b.limit-third, func(r request) bool { return !r.isUpkeep() })
	}
	if next.testnet && b.servesPubnet {
		within(b.limit-third, func(r request) bool { return r.testnet })
	}
	if !until.IsZero() {
		if purpose == bazaar.FirstCheck && !slices.ContainsFunc(a.recent, sendersFirstCheck) {
			a.newcomerWaits = until.Add(time.Minute)
		}
		return &OverBudget{Until: until}
	}
	a.recent = append(a.recent, slices.Repeat([]request{next}, n)...)
	return nil
}

// freedAt returns when no more than room of the requests will match, or zero if that is so now.
// With less than no room, that is when none does: a check larger than its share still runs alone.
func freedAt(recent []request, room int, matches func(request) bool) time.Time {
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
	maps.DeleteFunc(b.hosts, func(_ string, a *account) bool {
		return !a.upkeepWaits.After(now) && !a.newcomerWaits.After(now) &&
			!slices.ContainsFunc(a.recent, func(r request) bool { return r.expires.After(now) })
	})
}
