package facilitator

import (
	"context"
	"math"
	"time"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/fair"
)

const (
	// lookahead is about what one ledger holds.
	lookahead = 256
	// maxQueued is many times what the network can take while a payment may wait.
	maxQueued = 5000
	// typicalSize is a plain transfer's bytes, rounded up.
	typicalSize = 1300
)

// turnsFor counts a transaction as the plain transfers that would fit in its room, so that padding it wins no more of a ledger.
func turnsFor(size int) int { return max(1, (size+typicalSize/2)/typicalSize) }

// inFairOrder returns up to limit payments in the order in which they get channel accounts. The share that holds the
// least goes next, and within one share the earliest expiry. A nil holds the place of a payment that waits on another replica.
func inFairOrder(waiting []*queuedPayment, others *sponsor.Demand, limit int) []*queuedPayment {
	var queue fair.Queue[*queuedPayment]
	for _, holder := range others.Holding {
		queue.Charge(holder.Share, turnsFor(holder.Size))
	}
	for _, p := range waiting {
		queue.PushWeighted(p.share, int64(p.Expiration), turnsFor(p.draft.Size), p)
	}
	for _, share := range others.Waiting {
		queue.Push(share, math.MaxInt64, nil)
	}
	order := make([]*queuedPayment, min(queue.Len(), limit))
	for i := range order {
		order[i] = queue.Pop()
	}
	return order
}

// shed refuses, once too many wait, the newest payments of each caller who has more than an even part of the queue.
func shed(waiting []*queuedPayment) {
	if len(waiting) <= maxQueued {
		return
	}
	callerOf := func(p *queuedPayment) fair.Share { return fair.Share{p.share[0], p.share[1]} }
	kept := map[fair.Share]int{}
	for _, p := range waiting {
		kept[callerOf(p)] = 0
	}
	for _, p := range waiting {
		if kept[callerOf(p)]++; kept[callerOf(p)] > max(maxQueued/len(kept), 1) && p.unknownCommit == nil {
			p.finish(nil, errNoChannel)
		}
	}
}

// announce tells the other replicas which payments are left waiting here.
func (q *queue) announce(ctx context.Context, waiting []*queuedPayment) {
	unchanged := len(waiting) == q.announced
	if unchanged && (len(waiting) == 0 || time.Since(q.announcedAt) < sponsor.AnnouncementLifetime/3) {
		return
	}
	shares := make([]fair.Share, len(waiting))
	for i, p := range waiting {
		shares[i] = p.share
	}
	q.announced, q.announcedAt = len(waiting), time.Now()
	q.log.report(ctx, "admission", q.sponsor.Announce(ctx, shares))
}
