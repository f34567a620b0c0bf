package facilitator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/x402"
)

const (
	maxBatch = 64
	// recheckInterval finds channel accounts that other replicas have released.
	recheckInterval = 100 * time.Millisecond
)

var (
	errNoChannel = scheme.Refuse(x402.CodeChannelUnavailable,
		"No channel account or room in a ledger came free in time, and the payment was not sent. Send the same request again.")
	// errClaimed tells a caller that a copy of its payment is on record.
	errClaimed = errors.New("the authorization is claimed already")
)

// An unknownCommitError means that Postgres may or may not have stored a payment.
// If it did, the tracker will send it, so the caller must be told that it is pending.
type unknownCommitError struct{ hash string }

func (*unknownCommitError) Error() string { return "the outcome of a commit is unknown" }

// A queuedPayment has been simulated, and waits for a channel account.
type queuedPayment struct {
	*scheme.Payment
	record     *store.Payment
	simulation *simulation
	draft      sponsor.Draft
	share      fair.Share
	ownPayer   bool            // see access.Caller.IsPayer
	waiting    context.Context // once this ends, the payment is never signed

	// These say why earlier tries to admit it failed. If it is refused in the end, unknownCommit is the one reported.
	unknownCommit, lastErr error

	done chan struct{} // closed once one of these is set
	sent *sponsor.Submission
	err  error
}

func (p *queuedPayment) finish(sent *sponsor.Submission, err error) {
	p.sent, p.err = sent, err
	close(p.done)
}

func (p *queuedPayment) isDone() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// A queue hands channel accounts to payments, each caller in turn. Its one goroutine
// admits many payments in one database transaction, so a burst costs few commits.
type queue struct {
	policy       scheme.Policy
	failureLimit int
	store        store.Store
	follower     *ledgerwatch.Follower
	sponsor      *sponsor.Sponsor
	tracker      *tracker
	log          *errorLog
	wake         chan struct{}

	// What run last told the other replicas.
	announced   int
	announcedAt time.Time

	mu       sync.Mutex
	arrivals []*queuedPayment
	length   int // of the queue, not counting arrivals
	stopped  bool
}

func newQueue(c NetworkConfig, follower *ledgerwatch.Follower, sponsor *sponsor.Sponsor, tracker *tracker) *queue {
	return &queue{
		policy: c.Policy, failureLimit: c.FailureLimit, store: store.Store{Pool: c.Pool}, follower: follower, sponsor: sponsor, tracker: tracker,
		log: newErrorLog(c.Network.ID), wake: make(chan struct{}, 1),
	}
}

// wait stores the record and returns the payment's transaction, once that is being sent. Only
// the queue ends the wait, even after ctx has ended, since it may be committing this very payment.
func (q *queue) wait(ctx context.Context, call *settleCall, record *store.Payment, simulated *simulation) (*sponsor.Submission, error) {
	p := call.payment
	draft, err := q.sponsor.Draft(p.Call, simulated.resources)
	if err != nil {
		return nil, err
	}
	queued := &queuedPayment{
		Payment: p, record: record, simulation: simulated, draft: draft,
		share: call.share(), ownPayer: call.caller.IsPayer, waiting: ctx, done: make(chan struct{}),
	}
	q.mu.Lock()
	stopped := q.stopped
	if !stopped {
		q.arrivals = append(q.arrivals, queued)
	}
	q.mu.Unlock()
	if stopped {
		return nil, errNoChannel
	}
	retry.Wake(q.wake)
	<-queued.done
	return queued.sent, queued.err
}

func (q *queue) run(ctx context.Context) {
	var waiting []*queuedPayment
	// full is set while payments were left over for want of a channel account or of room in the ledger.
	for full := false; ; {
		var recheck <-chan time.Time
		if len(waiting) > 0 {
			recheck = time.After(recheckInterval)
		}
		select {
		case <-ctx.Done():
		case <-q.wake:
		case <-q.tracker.released:
		case <-recheck:
		}

		stopping := ctx.Err() != nil
		q.mu.Lock()
		waiting, q.arrivals = append(waiting, q.arrivals...), nil
		q.length, q.stopped = len(waiting), stopping
		q.mu.Unlock()

		if waiting = q.refuseOverdue(waiting, stopping); stopping {
			return
		}
		next := inFairOrder(waiting, new(sponsor.Demand), lookahead)
		if len(next) > 0 && (!full || q.sponsor.HasCapacity(ctx, q.follower.Latest(), next[0].draft.Size)) {
			batch := next[:min(len(next), maxBatch)]
			err := q.admit(ctx, batch)
			q.log.report(ctx, "admission", err)
			full = err == nil && slices.ContainsFunc(batch, func(p *queuedPayment) bool { return !p.isDone() })
			if waiting = q.dropDone(waiting); err == nil && !full && len(waiting) > 0 {
				retry.Wake(q.wake)
			}
		}
		if full || q.announced > 0 {
			q.announce(ctx, slices.DeleteFunc(next, (*queuedPayment).isDone))
		}
	}
}

// refuseOverdue refuses the payments that can wait no longer, and returns the rest.
func (q *queue) refuseOverdue(waiting []*queuedPayment, all bool) []*queuedPayment {
	latest := q.follower.Latest()
	for _, p := range waiting {
		if err := q.policy.CheckTimeLeft(p.Payment, latest); err != nil || all || p.waiting.Err() != nil {
			p.finish(nil, cmp.Or(p.unknownCommit, p.lastErr, err, error(errNoChannel)))
		}
	}
	waiting = slices.DeleteFunc(waiting, (*queuedPayment).isDone)
	shed(waiting)
	return q.dropDone(waiting)
}

// dropDone returns the payments that are still waiting, and counts them.
func (q *queue) dropDone(waiting []*queuedPayment) []*queuedPayment {
	waiting = slices.DeleteFunc(waiting, (*queuedPayment).isDone)
	paymentsQueued.WithLabelValues(q.policy.Network.ID).Set(float64(len(waiting)))
	q.mu.Lock()
	defer q.mu.Unlock()
	q.length = len(waiting)
	return waiting
}
