// Package ledgerwatch follows a Stellar network's ledgers as they close, with few RPC calls.
package ledgerwatch

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// stallLimit is past the 30 s at which a lagging node calls itself unhealthy.
	stallLimit = 45 * time.Second
	// compareNodesEvery is how many ledgers pass between comparisons of the nodes.
	compareNodesEvery = 6
)

// A Follower keeps track of the latest ledger, so that no request has to ask the RPC for it.
// It polls when the next ledger is due, and more often only while someone is waiting for it.
type Follower struct {
	// IdlePoll, if set before Run, is the time between polls once neither Wake nor
	// Hurry has been called for a third of that time.
	IdlePoll time.Duration
	// Probe, if set before Run, replaces the poll by a call that also fetches what the
	// caller needs from the ledgers after this one. It returns the node's latest
	// ledger, or 0 if it made no call.
	Probe func(ctx context.Context, after uint32) (uint32, error)

	client   *stellarrpc.Client
	snapshot atomic.Pointer[snapshot]
	hurried  atomic.Bool
	wanted   atomic.Int64  // the last call to Wake, in Unix nanoseconds
	changed  chan struct{} // signals that the next poll may be due sooner

	// Only Run's goroutine uses these.
	answered    time.Time // when the last poll that was answered started
	probeFailed bool      // since the last close
	wasIdle     bool      // the wait before this poll was IdlePoll, so ledgers may have been missed

	mu      sync.Mutex
	err     error
	stalled bool
}

// A snapshot is what is known after one ledger has closed.
type snapshot struct {
	forecast
	ledger uint32
	seen   time.Time
	next   chan struct{}
}

// NewFollower returns a follower that knows nothing until Run has polled once.
func NewFollower(client *stellarrpc.Client) *Follower {
	f := &Follower{client: client, changed: make(chan struct{}, 1), err: errors.New("the RPC has not answered yet")}
	f.snapshot.Store(&snapshot{forecast: newForecast(stellarrpc.TargetInterval, time.Now()), next: make(chan struct{})})
	f.Wake()
	return f
}

// Latest returns the newest ledger seen, or 0 before the first.
func (f *Follower) Latest() uint32 { return f.snapshot.Load().ledger }

// Interval returns the measured time between ledgers.
func (f *Follower) Interval() time.Duration { return f.snapshot.Load().interval }

// Next returns the newest ledger seen, and a channel that closes when it changes.
func (f *Follower) Next() (uint32, <-chan struct{}) {
	v := f.snapshot.Load()
	return v.ledger, v.next
}

// Wake ends idle polling for a while. Until the next poll, Latest may be up to IdlePoll old.
func (f *Follower) Wake() {
	if last := f.wanted.Swap(time.Now().UnixNano()); f.isIdleSince(last) {
		retry.Wake(f.changed)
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
		retry.Wake(f.changed)
	}
}

// Err says what was wrong at the last poll, or returns nil.
func (f *Follower) Err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.err == nil && f.stalled {
		return errors.New("the RPC reports no new ledgers")
	}
	return f.err
}

// Run polls until ctx ends.
func (f *Follower) Run(ctx context.Context) {
	ctx = rpcqueue.WithPriority(ctx, rpcqueue.Finishing, fair.Share{})
	for failures := 0; ctx.Err() == nil; {
		started := time.Now()
		err := f.poll(ctx, started)
		if failures++; err == nil {
			failures = 0
		}
		f.report(err, failures)
		if err == nil {
			f.wait(ctx, started)
		} else {
			_ = retry.Sleep(ctx, min(20*time.Millisecond<<min(failures, 8), time.Second))
		}
	}
}

// wait returns when the poll that follows the last is due. Wake and Hurry may bring that forward.
func (f *Follower) wait(ctx context.Context, last time.Time) {
	v := f.snapshot.Load()
	for {
		pause := v.pause(last, f.hurried.Load())
		// Idle polling waits until a poll has shown a new ledger, since a node that shows none may have stalled.
		if f.IsIdle() && !v.seen.Before(last) {
			pause, f.wasIdle = f.IdlePoll, true
		} else if time.Since(f.client.PausedUntil()) < time.Minute { // The node has a rate limit.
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

// report records the result of a poll. It ignores up to two failures in a row, so that readiness does not flap.
func (f *Follower) report(err error, failures int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err == nil || failures > 2 || f.err != nil {
		f.err = err
	}
	f.stalled = time.Since(f.snapshot.Load().seen) > stallLimit
}

func (f *Follower) poll(ctx context.Context, started time.Time) error {
	old := f.snapshot.Load()
	waited := started.Sub(old.seen)
	overdue := waited > 2*old.interval
	ledger, err := f.fetchLatest(ctx, old.ledger, overdue)
	if err != nil {
		return err
	}
	observed := observation{ledger: ledger, after: f.answered, by: started}
	wasIdle := f.wasIdle && started.Sub(f.answered) > old.interval
	f.answered, f.wasIdle = started, false

	fresh := &snapshot{ledger: ledger, seen: time.Now(), next: make(chan struct{})}
	switch {
	case old.ledger == 0, ledger < old.ledger && waited > stallLimit:
		// The first answer, or a network that has been reset.
		fresh.forecast = newForecast(f.targetInterval(ctx), started)
	case ledger > old.ledger && wasIdle:
		fresh.forecast = old.afterIdle()
	case ledger > old.ledger:
		fresh.forecast = old.with(observed)
	default:
		if overdue {
			f.client.Rotate()
		}
		return nil
	}
	f.probeFailed = false
	f.hurried.Store(false)
	// Clear the error together with publishing the ledger, since whoever sees the ledger may call Err at once.
	f.mu.Lock()
	f.err, f.stalled = nil, false
	f.snapshot.Store(fresh)
	f.mu.Unlock()
	close(old.next)
	if !f.IsIdle() && fresh.ledger/compareNodesEvery != old.ledger/compareNodesEvery {
		go f.client.PreferCurrent(ctx)
	}
	return nil
}

// fetchLatest returns a node's latest ledger. It uses getHealth in place of Probe once Probe has failed
// or a ledger is overdue, since the only node that supports Probe's call may be the one that has stalled.
func (f *Follower) fetchLatest(ctx context.Context, known uint32, overdue bool) (uint32, error) {
	if f.Probe != nil && known != 0 && !f.probeFailed && !overdue {
		ledger, err := f.Probe(ctx, known)
		if errors.Is(err, stellarrpc.ErrLagging) {
			return known, nil
		}
		if f.probeFailed = err != nil; ledger != 0 {
			return ledger, err
		}
	}
	health, err := f.client.Health(ctx)
	return health.LatestLedger, err
}

// targetInterval reads the network's own setting for the time between ledgers.
func (f *Follower) targetInterval(ctx context.Context) time.Duration {
	entries, _, err := f.client.Entries(ctx, stellarrpc.SettingKey(xdr.ConfigSettingIdConfigSettingScpTiming))
	if err != nil || entries[0] == nil || entries[0].Data.ConfigSetting.ContractScpTiming == nil {
		return stellarrpc.TargetInterval
	}
	target := entries[0].Data.ConfigSetting.ContractScpTiming.LedgerTargetCloseTimeMilliseconds
	return cmp.Or(time.Duration(target)*time.Millisecond, stellarrpc.TargetInterval)
}
