package faults

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/waitfor"
)

// A failover is the promotion of an asynchronous standby.
type failover struct {
	// Commits from cut until promoted were lost. Cut is zero if none were.
	cut, stopped, promoted time.Time
	noticed                time.Time
}

// mayHaveLost reports whether a commit that was made between two times may have been lost.
func (f failover) mayHaveLost(began, ended time.Time) bool {
	return !f.cut.IsZero() && began.Before(f.promoted) && ended.After(f.cut)
}

// failOver promotes the standby, which if lossy has missed the last few ledgers' commits.
func (r *run) failOver(ctx context.Context, random *rand.Rand, lossy bool) {
	r.database.Follow()
	r.pause(ctx, random, 10)
	f, name := failover{}, "fault: Postgres failover"
	if lossy {
		f.cut, name = time.Now(), name+" with loss"
		r.database.Cut()
		r.pause(ctx, random, 10)
	}
	f.stopped = time.Now()
	r.database.Failover()
	f.promoted = time.Now()

	r.wait(ctx, 10) // Reading the state would notice the failover, and that is the replicas' job.
	var state postgres.State
	read := func() bool {
		var err error
		state, err = postgres.ReadState(context.WithoutCancel(ctx), r.pool)
		return err == nil
	}
	waitfor.True(r.t, "the new primary", read)
	f.noticed = state.NoticedAt
	r.chain.addFailover(f)
	r.tally.add(name)
	// Wait until the replicas have decided whether commits were lost. A crash before that would change NoticedAt.
	for !read() || state.Undecided {
		if !r.wait(ctx, 5) {
			return
		}
	}
}

func (c *chain) addFailover(f failover) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failovers = append(c.failovers, f)
}

func (c *chain) hasFailedOver() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.failovers) > 0
}

// mayHaveLost reports whether any failover may have lost a commit that was made between two times.
func (c *chain) mayHaveLost(began, ended time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.ContainsFunc(c.failovers, func(f failover) bool { return f.mayHaveLost(began, ended) })
}

// The functions below name all that a failover may cost, as the manual states it. None of them allows
// a second success, a false success or failure, or any harm to a payment that the failover did not touch.

// lostBetween reports whether commits were lost after the first call for this payment, and before a time.
func (h history) lostBetween(until time.Time) bool {
	return slices.ContainsFunc(h.failovers, func(f failover) bool {
		return !f.cut.IsZero() && (until.IsZero() || f.cut.Before(until)) &&
			slices.ContainsFunc(h.answers, func(a answer) bool {
				return a.began.Before(f.promoted) && (!h.sentAt.IsZero() || a.ended.After(f.cut))
			})
	})
}

// mayBeForgotten reports whether the claim may have been among lost commits. Unless a
// caller was still waiting, nothing is then left to show that the payment was sent.
func (h history) mayBeForgotten() bool { return h.lostBetween(h.sentAt) }

// mayBeSentAnew reports whether a transaction that cost a fee may have been among lost commits.
func (h history) mayBeSentAnew() bool {
	return h.lostBetween(h.inclusions[len(h.inclusions)-1].closedAt)
}

// wasWithheld reports whether a caller with no key was refused the success of a payment that landed before a
// failover was noticed, or so long ago that no node can say when.
func (h history) wasWithheld() bool {
	return h.key == "" && slices.ContainsFunc(h.answers, func(a answer) bool {
		return strings.Contains(a.ErrorMessage, "lost data") && slices.ContainsFunc(h.failovers, func(f failover) bool {
			return a.ended.After(f.stopped) && (h.landed.closedAt.Before(f.noticed) || a.ledger >= h.landed.ledger+retention)
		})
	})
}
