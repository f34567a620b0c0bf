package facilitator

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// retryInterval is how soon a failed look is repeated if no ledger closes first.
	retryInterval = 300 * time.Millisecond
	quickRetries  = 3
	// followTimeout bounds one look at a group of flights. What it has read of the chain is kept.
	followTimeout = time.Minute
)

// A watch is what one replica remembers of a flight. Losing it costs only time.
type watch struct {
	done  chan struct{} // closed when the settlement is no longer pending
	final *record       // set before done closes, if this replica recorded the end

	// Guarded by the tracker's mutex.
	ended    bool
	ours     bool // sent from here, or awaited here
	busy     bool
	examined uint32 // the ledger of the last look
	failures int    // of looks, in a row
	receipt  receipt
	awaited  *stellar.Transfer // while it is ours and our transaction may land
	sweep    landing.Sweep     // the probe's latest that looked for it

	// Only the goroutine that set busy touches the rest.

	// swept is the ledger through which the events have been seen not to hold its transfer.
	swept uint32
	// takenAt is the ledger at which the channel's sequence number was first seen to be gone.
	takenAt uint32
	// olderSince is the same for a sequence number below ours.
	olderSince uint32
}

// A tracker looks at the open settlements once per ledger. It takes those of
// this replica at once, and those of others when they are overdue, which is
// how a crashed replica's work gets finished.
type tracker struct {
	*network
	wake  chan struct{}
	tasks sync.WaitGroup

	mu      sync.Mutex
	watches map[claim]*watch
}

func newTracker(n *network) *tracker {
	return &tracker{network: n, wake: make(chan struct{}, 1), watches: map[claim]*watch{}}
}

// entry needs the mutex.
func (t *tracker) entry(c claim) *watch {
	w := t.watches[c]
	if w == nil {
		w = &watch{done: make(chan struct{})}
		t.watches[c] = w
	}
	return w
}

// end needs the mutex.
func (w *watch) end(final *record) {
	if !w.ended {
		w.ended, w.final = true, final
		close(w.done)
	}
}

// watch makes a pending settlement this replica's concern.
func (t *tracker) watch(c claim) *watch {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.entry(c)
	if !w.ours {
		w.ours = true
		signal(t.wake)
	}
	t.follower.Hurry()
	return w
}

// forget drops a watch that has ended though its settlement is pending, as after a failover.
func (t *tracker) forget(c claim, w *watch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.watches[c] == w {
		delete(t.watches, c)
	}
}

// launch sends a submission that has just been stored.
func (t *tracker) launch(ctx context.Context, a landing.Authorization, submission sponsor.Submission, share fair.Share, ledger uint32) {
	c := claimOf(a)
	t.sent.Add(c, submission.Hash)
	t.mu.Lock()
	if w := t.watches[c]; w != nil && w.ended {
		delete(t.watches, c)
	}
	w := t.entry(c)
	w.ours, w.examined, w.awaited = true, ledger, &a.Transfer
	t.mu.Unlock()
	t.follower.Hurry()
	go t.send(ctx, w, submission, share)
}

func (t *tracker) run(ctx context.Context) {
	defer t.tasks.Wait()
	ctx = rpcqueue.WithPriority(ctx, rpcqueue.Finishing, fair.Share{})
	for ctx.Err() == nil {
		ledger, next := t.follower.Next()
		// An idle follower sees few ledgers, and another replica may crash meanwhile.
		pause := stellarrpc.TargetInterval
		if err := t.pass(ctx, ledger); err != nil {
			t.report(ctx, "settlement", err)
			pause = retryInterval
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		case <-next:
		case <-t.wake:
		}
	}
}

// pass starts a look at each flight that is due one. It never waits for the RPC.
func (t *tracker) pass(ctx context.Context, ledger uint32) error {
	// A watch made after this point may be for a row that the query is too early to see.
	t.mu.Lock()
	gone := maps.Clone(t.watches)
	t.mu.Unlock()
	flights, err := t.loadFlights(ctx)
	if err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	var due []*flight
	pending := 0
	for _, f := range flights {
		c := claimOf(f.Authorization)
		delete(gone, c)
		w := t.entry(c)
		t.sent.ContainsOrAdd(c, f.submission.Hash)
		if f.needsWatching(ledger) {
			t.follower.Wake()
		}
		if f.pending {
			pending++
		} else {
			w.end(nil)
		}
		if w.awaited = nil; w.ours && f.isLive() {
			w.awaited = &f.Transfer
			t.follower.Hurry()
		}
		if !w.busy && ledger != 0 && isDue(f, w, ledger) {
			f.watch, f.sweep = w, w.sweep
			w.busy, w.examined = true, ledger
			due = append(due, f)
		}
	}
	for c, w := range gone {
		if w.end(nil); t.watches[c] == w {
			delete(t.watches, c)
		}
	}
	settlementsPending.WithLabelValues(t.id).Set(float64(pending))
	if len(due) > 0 {
		t.tasks.Go(func() { t.follow(ctx, ledger, due) })
	}
	return nil
}

func isDue(f *flight, w *watch, ledger uint32) bool {
	if f.predatesReset(ledger) {
		return f.needsWatching(ledger) && ledger != w.examined
	}
	return ledger > w.examined && (w.ours || ledger >= f.signedIn+sponsor.StuckLedgers)
}

// follow settles what has plainly landed, and examines the rest.
func (t *tracker) follow(ctx context.Context, ledger uint32, flights []*flight) {
	ctx, cancel := context.WithTimeout(ctx, followTimeout)
	defer cancel()
	proofs, unclear := t.confirm(ctx, ledger, flights)
	var recording sync.WaitGroup
	recording.Go(func() { t.recordAll(ctx, ledger, proofs) })
	t.examineAll(ctx, ledger, unclear)
	recording.Wait()
}

// rest ends a look at some flights. After an error they get a few more before the next ledger.
func (t *tracker) rest(ctx context.Context, ledger uint32, err error, flights ...*flight) {
	t.report(ctx, "settlement", err)
	behind := t.follower.Latest() != ledger
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, f := range flights {
		w := f.watch
		w.busy = false
		if err == nil {
			w.failures = 0
		} else if w.failures++; w.failures <= quickRetries {
			time.AfterFunc(retryInterval, func() { t.lookAgain(w, ledger) })
		}
		if behind && !w.ended {
			signal(t.wake)
		}
	}
}

func (t *tracker) lookAgain(w *watch, ledger uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.examined == ledger {
		w.examined--
		signal(t.wake)
	}
}
