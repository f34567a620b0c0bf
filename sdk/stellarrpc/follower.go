package stellarrpc

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/fair"
)

const (
	// stallLimit is past the 30 s at which a lagging node calls itself unhealthy.
	stallLimit = 45 * time.Second
	// reconsiderEvery is how many ledgers pass between comparisons of the nodes.
	reconsiderEvery = 6
)

// A Follower watches a network's ledgers close, so that no request has to ask.
// It polls when a close is due, and often only while someone waits.
type Follower struct {
	// IdlePoll, if set before Run, is the time between polls once neither Wake nor
	// Hurry has been called for a third of that time.
	IdlePoll time.Duration
	// Probe, if set before Run, polls with a call that also fetches what its owner
	// awaits from the ledgers after this one. It returns the node's latest ledger,
	// or 0 if it awaits nothing.
	Probe func(ctx context.Context, after uint32) (uint32, error)

	client  *Client
	view    atomic.Pointer[view]
	hurried atomic.Bool
	wanted  atomic.Int64  // the last call to Wake, in Unix nanoseconds
	changed chan struct{} // the next poll may be due sooner

	// These are Run's alone.
	answered    time.Time // when the last poll that was answered started
	probeFailed bool      // since the last close
	rested      bool      // some closes have passed unwatched since the last poll

	mu      sync.Mutex
	fault   error
	stalled bool
}

// A view is what is known after one close.
type view struct {
	pace
	ledger uint32
	seen   time.Time
	next   chan struct{}
}

// NewFollower returns a follower that knows nothing until Run has polled once.
func NewFollower(client *Client) *Follower {
	f := &Follower{client: client, changed: make(chan struct{}, 1), fault: errors.New("the RPC has not answered yet")}
	f.view.Store(&view{pace: newPace(TargetInterval, time.Now()), next: make(chan struct{})})
	f.Wake()
	return f
}

// Latest returns the newest ledger seen, or 0 before the first.
func (f *Follower) Latest() uint32 { return f.view.Load().ledger }

// Interval returns the measured time between ledgers.
func (f *Follower) Interval() time.Duration { return f.view.Load().interval }

// Next returns the newest ledger seen, and a channel that closes when it changes.
func (f *Follower) Next() (uint32, <-chan struct{}) {
	v := f.view.Load()
	return v.ledger, v.next
}

// Wake has every close followed for a while. Until the next poll, Latest may be IdlePoll old.
func (f *Follower) Wake() {
	if last := f.wanted.Swap(time.Now().UnixNano()); f.isIdleSince(last) {
		f.reschedule()
	}
}

// IsIdle reports whether nobody has needed ledgers lately.
func (f *Follower) IsIdle() bool { return f.isIdleSince(f.wanted.Load()) }

func (f *Follower) isIdleSince(wanted int64) bool {
	return f.IdlePoll > 0 && time.Since(time.Unix(0, wanted)) > f.IdlePoll/3
}

// Hurry asks that the next close be noticed at once, at the cost of more calls.
func (f *Follower) Hurry() {
	f.Wake()
	if !f.hurried.Swap(true) {
		f.reschedule()
	}
}

func (f *Follower) reschedule() {
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

// Err says what was wrong at the last poll, or returns nil.
func (f *Follower) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.fault == nil && f.stalled {
		return errors.New("the RPC reports no new ledgers")
	}
	return f.fault
}

// Run polls until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	ctx = WithPriority(ctx, Finishing, fair.Share{})
	for failures := 0; ctx.Err() == nil; {
		started := time.Now()
		err := f.poll(ctx, started)
		if failures++; err == nil {
			failures = 0
		}
		f.report(err, failures)
		if err == nil {
			f.wait(ctx, started)
			continue
		}
		select {
		case <-ctx.Done():
		case <-time.After(min(20*time.Millisecond<<min(failures, 8), time.Second)):
		}
	}
}

// wait returns when the poll that follows the last is due. Wake and Hurry may bring that forward.
func (f *Follower) wait(ctx context.Context, last time.Time) {
	v := f.view.Load()
	for {
		pause := v.pause(last, f.hurried.Load())
		// A node that showed nothing new may have stalled, and is watched until that is known.
		if f.IsIdle() && !v.seen.Before(last) {
			pause, f.rested = f.IdlePoll, true
		} else if f.client.isRationed() {
			pause = max(pause, v.interval/10)
		}
		select {
		case <-f.changed:
		case <-ctx.Done():
			return
		case <-time.After(pause - time.Since(last)):
			return
		}
	}
}

// report lets a single failed poll pass, so that readiness does not flap.
func (f *Follower) report(err error, failures int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil || failures > 2 || f.fault != nil {
		f.fault = err
	}
	f.stalled = time.Since(f.view.Load().seen) > stallLimit
}

func (f *Follower) poll(ctx context.Context, started time.Time) error {
	old := f.view.Load()
	waited := started.Sub(old.seen)
	overdue := waited > 2*old.interval
	ledger, err := f.ask(ctx, old.ledger, overdue)
	if err != nil {
		return err
	}
	sighted := sighting{ledger: ledger, after: f.answered, by: started}
	rested := f.rested && started.Sub(f.answered) > old.interval
	f.answered, f.rested = started, false

	fresh := &view{ledger: ledger, seen: time.Now(), next: make(chan struct{})}
	switch {
	case old.ledger == 0, ledger < old.ledger && waited > stallLimit:
		// The first answer, or a network that has been reset.
		fresh.pace = newPace(f.client.targetInterval(ctx), started)
	case ledger > old.ledger && rested:
		fresh.pace = old.afterRest()
	case ledger > old.ledger:
		fresh.pace = old.with(sighted)
	default:
		if overdue {
			f.client.Rotate()
		}
		return nil
	}
	f.probeFailed = false
	f.hurried.Store(false)
	// Whoever learns of the ledger may ask Err at once.
	f.mu.Lock()
	f.fault, f.stalled = nil, false
	f.view.Store(fresh)
	f.mu.Unlock()
	close(old.next)
	if len(f.client.nodes) > 1 && !f.IsIdle() && fresh.ledger/reconsiderEvery != old.ledger/reconsiderEvery {
		go f.client.reconsider(ctx)
	}
	return nil
}

// ask returns a node's latest ledger. At any sign of trouble it uses getHealth,
// since the only node that serves the probe's call may be the one that has stalled.
func (f *Follower) ask(ctx context.Context, known uint32, overdue bool) (uint32, error) {
	if f.Probe != nil && known != 0 && !f.probeFailed && !overdue {
		ledger, err := f.Probe(ctx, known)
		if errors.Is(err, ErrLagging) {
			return known, nil
		}
		if f.probeFailed = err != nil; ledger != 0 {
			return ledger, err
		}
	}
	health, err := f.client.Health(ctx)
	return health.LatestLedger, err
}

func (c *Client) targetInterval(ctx context.Context) time.Duration {
	entries, _, err := c.Entries(ctx, SettingKey(xdr.ConfigSettingIdConfigSettingScpTiming))
	if err != nil || entries[0] == nil || entries[0].Data.ConfigSetting.ContractScpTiming == nil {
		return TargetInterval
	}
	target := entries[0].Data.ConfigSetting.ContractScpTiming.LedgerTargetCloseTimeMilliseconds
	return cmp.Or(time.Duration(target)*time.Millisecond, TargetInterval)
}
