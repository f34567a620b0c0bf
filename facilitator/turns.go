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
)

// inTurn returns up to limit tickets in the order in which they get channels: whoever holds the
// fewest goes next, and within one share the earliest expiry. A nil is another replica's payment.
func inTurn(tickets []*ticket, others *sponsor.Competition, limit int) []*ticket {
	var queue fair.Queue[*ticket]
	for _, share := range others.Holding {
		queue.Charge(share, 1)
	}
	for _, t := range tickets {
		queue.Push(t.share, int64(t.Expiration), t)
	}
	for _, share := range others.Waiting {
		queue.Push(share, math.MaxInt64, nil)
	}
	order := make([]*ticket, min(queue.Len(), limit))
	for i := range order {
		order[i] = queue.Pop()
	}
	return order
}

// shed refuses, once too many wait, the newest tickets of each caller who has more than an even part of the queue.
func shed(tickets []*ticket) {
	if len(tickets) <= maxQueued {
		return
	}
	callerOf := func(t *ticket) fair.Share { return fair.Share{t.share[0], t.share[1]} }
	kept := map[fair.Share]int{}
	for _, t := range tickets {
		kept[callerOf(t)] = 0
	}
	for _, t := range tickets {
		if kept[callerOf(t)]++; kept[callerOf(t)] > max(maxQueued/len(kept), 1) && t.doubt() == nil {
			t.answer(nil, errNoChannel)
		}
	}
}

// announce tells the other replicas which payments are left waiting here.
func (q *queue) announce(ctx context.Context, waiting []*ticket) {
	unchanged := len(waiting) == q.announced
	if unchanged && (len(waiting) == 0 || time.Since(q.announcedAt) < sponsor.AnnouncementLifetime/3) {
		return
	}
	shares := make([]fair.Share, len(waiting))
	for i, t := range waiting {
		shares[i] = t.share
	}
	q.announced, q.announcedAt = len(waiting), time.Now()
	q.report(ctx, "admission", q.sponsor.Announce(ctx, shares))
}
