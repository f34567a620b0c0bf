package facilitator

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/fair"
)

const (
	maxBatch = 64
	// recheckInterval finds channels that other replicas have released.
	recheckInterval = 100 * time.Millisecond
)

// errClaimed tells a caller that a copy of its payment is on record.
var errClaimed = errors.New("the authorization is claimed already")

// A doubtfulCommit is an admission that Postgres may or may not have stored. If
// it did, the payment will be sent, so the caller must not be told otherwise.
type doubtfulCommit struct{ hash string }

func (*doubtfulCommit) Error() string { return "the outcome of a commit is unknown" }

// A ticket is a simulated payment that waits for a channel.
type ticket struct {
	*rules.Payment
	*assessment
	caller  collector
	draft   sponsor.Draft
	share   fair.Share
	waiting context.Context // once this ends, the payment is never signed

	excuse   error // why it is still waiting, if not for want of a channel
	answered chan struct{}
	record   *record
	err      error
}

func (t *ticket) answer(r *record, err error) {
	t.record, t.err = r, err
	close(t.answered)
}

// doubt returns the excuse if it is a doubtfulCommit. A claim may then be this
// ticket's own, and its caller must hear pending even should the record prove unreadable.
func (t *ticket) doubt() error {
	if doubt, ok := errors.AsType[*doubtfulCommit](t.excuse); ok {
		return doubt
	}
	return nil
}

func (t *ticket) isAnswered() bool {
	select {
	case <-t.answered:
		return true
	default:
		return false
	}
}

// A queue hands channels to payments, each caller in turn. Its one goroutine
// admits all that are waiting in one transaction, so a burst costs few commits.
type queue struct {
	*network
	wake chan struct{}

	// What run last told the other replicas.
	announced   int
	announcedAt time.Time

	mu       sync.Mutex
	arrivals []*ticket
	queued   int // not counting arrivals
	running  bool
}

func newQueue(n *network) *queue {
	return &queue{network: n, wake: make(chan struct{}, 1), running: true}
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

var errNoChannel = rules.Refuse(CodeChannelUnavailable, "No channel or room in a ledger came free in time, and the payment was not sent. Send the same request again.")

// wait returns the record of the payment once it has been sent. Only the queue
// ends the wait, even after ctx has ended: it may be committing this very payment.
func (q *queue) wait(ctx context.Context, p *rules.Payment, a *assessment, caller collector) (*record, error) {
	draft, err := q.sponsor.Draft(p.Envelope().V1.Tx.Operations[0], a.resources)
	if err != nil {
		return nil, err
	}
	t := &ticket{
		Payment: p, assessment: a, caller: caller, draft: draft, share: shareOf(caller.Caller, p),
		waiting: ctx, answered: make(chan struct{}),
	}
	q.mu.Lock()
	open := q.running
	if open {
		q.arrivals = append(q.arrivals, t)
	}
	q.mu.Unlock()
	if !open {
		return nil, errNoChannel
	}
	signal(q.wake)
	<-t.answered
	return t.record, t.err
}

func (q *queue) run(ctx context.Context) {
	var tickets []*ticket
	for starved := false; ; {
		var recheck <-chan time.Time
		if len(tickets) > 0 {
			recheck = time.After(recheckInterval)
		}
		select {
		case <-ctx.Done():
		case <-q.wake:
		case <-recheck:
		}

		q.mu.Lock()
		tickets, q.arrivals = append(tickets, q.arrivals...), nil
		q.queued, q.running = len(tickets), ctx.Err() == nil
		running := q.running
		q.mu.Unlock()

		if tickets = q.dismiss(tickets, !running); !running {
			return
		}
		next := inTurn(tickets, new(sponsor.Competition), lookahead)
		if len(next) > 0 && (!starved || q.sponsor.HasRoom(ctx, q.follower.Latest(), next[0].draft.Size)) {
			batch := next[:min(len(next), maxBatch)]
			err := q.admit(ctx, batch)
			q.report(ctx, "admission", err)
			starved = err == nil && slices.ContainsFunc(batch, func(t *ticket) bool { return !t.isAnswered() })
			if tickets = q.keep(tickets); err == nil && !starved && len(tickets) > 0 {
				signal(q.wake)
			}
		}
		if starved || q.announced > 0 {
			q.announce(ctx, slices.DeleteFunc(next, (*ticket).isAnswered))
		}
	}
}

// dismiss refuses the tickets that can wait no longer, and returns the rest.
func (q *queue) dismiss(tickets []*ticket, all bool) []*ticket {
	latest := q.follower.Latest()
	for _, t := range tickets {
		if err := q.policy.CheckTimeLeft(t.Payment, latest); err != nil || all || t.waiting.Err() != nil {
			t.answer(nil, cmp.Or(t.excuse, err, error(errNoChannel)))
		}
	}
	tickets = slices.DeleteFunc(tickets, (*ticket).isAnswered)
	shed(tickets)
	return q.keep(tickets)
}

// keep returns the tickets that are still waiting, and counts them.
func (q *queue) keep(tickets []*ticket) []*ticket {
	tickets = slices.DeleteFunc(tickets, (*ticket).isAnswered)
	paymentsQueued.WithLabelValues(q.id).Set(float64(len(tickets)))
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queued = len(tickets)
	return tickets
}
