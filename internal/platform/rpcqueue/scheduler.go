// Package rpcqueue limits the calls in flight to each Stellar RPC node, and
// orders the waiting ones by priority and fairly among callers.
package rpcqueue

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// NewClient returns a client whose calls are queued. Its arguments are those of [stellarrpc.New].
func NewClient(passphrase string, urls ...string) (*stellarrpc.Client, error) {
	return stellarrpc.NewScheduled(func() stellarrpc.Scheduler { return &scheduler{window: maxWindow} }, passphrase, urls...)
}

// A Priority decides which call goes first when a node cannot take all of them.
type Priority int

const (
	// Starting is for a transaction that is about to be sent. It is the default.
	Starting Priority = iota
	// Verifying calls wait for the Starting calls of the same share only. If they waited
	// for those of other shares, one caller's flood would stop everyone's verification.
	Verifying
	// Finishing is for a transaction that may have been sent. It goes before all else.
	Finishing
)

type label struct {
	priority Priority
	share    fair.Share
}

type labelKey struct{}

// WithPriority returns a context whose calls have this priority, and count against this share.
func WithPriority(ctx context.Context, priority Priority, share fair.Share) context.Context {
	return context.WithValue(ctx, labelKey{}, label{priority, share})
}

const (
	maxWindow = 64
	// stellar-rpc runs one call per core, and queues the rest in order of arrival, where our priorities
	// have no effect. A call that takes longer than slowCall has probably waited there, so the window
	// shrinks. It stops at slowWindow, because the node may only be far away.
	slowCall   = time.Second
	slowWindow = 8
	// finishingSlots are extra slots for Finishing calls, so that slow simulations never block them.
	finishingSlots = 2
)

// A scheduler is the [stellarrpc.Scheduler] of one node. Like TCP, it bounds the calls in flight
// by a window that halves when the node is overloaded or slow, and otherwise grows slowly.
type scheduler struct {
	mu              sync.Mutex
	finishing, rest fair.Queue[chan error]
	running         int
	window          float64
	shrunk          time.Time
	resumeAt        time.Time
}

func (s *scheduler) Acquire(ctx context.Context, firstTry time.Time) error {
	call, _ := ctx.Value(labelKey{}).(label)
	queue, rank := &s.rest, firstTry
	switch call.priority {
	case Finishing:
		queue = &s.finishing
	case Verifying:
		rank = firstTry.Add(time.Hour) // longer than any call waits
	case Starting:
	}

	s.mu.Lock()
	if s.finishing.Len()+s.rest.Len() == 0 && s.running < s.slots() {
		s.running++
		s.mu.Unlock()
		return nil
	}
	start := make(chan error, 1)
	queue.Push(call.share, rank.UnixNano(), start)
	s.dispatch()
	s.mu.Unlock()

	select {
	case err := <-start:
		return err
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !queue.Remove(call.share, start) && <-start == nil {
		s.running--
		s.dispatch()
	}
	return ctx.Err()
}

func (s *scheduler) Release(started time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	switch overload, overloaded := errors.AsType[*stellarrpc.OverloadError](err); {
	case !overloaded && time.Since(started) > slowCall:
		s.shrink(started, slowWindow)
	case err == nil:
		s.window = min(s.window+1/s.window, maxWindow)
	case overloaded:
		s.shrink(started, 1)
		if until := time.Now().Add(overload.RetryAfter); overload.RetryAfter > 0 && until.After(s.resumeAt) {
			s.resumeAt = until
			time.AfterFunc(overload.RetryAfter, s.resume)
		}
	}
	s.dispatch()
}

// shrink halves the window, once for all the calls that were in flight together. The caller holds the mutex.
func (s *scheduler) shrink(started time.Time, least float64) {
	if started.After(s.shrunk) {
		s.window, s.shrunk = min(s.window, max(min(s.window, float64(s.running+2))/2, least)), time.Now()
	}
}

func (s *scheduler) resume() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dispatch()
}

// slots returns how many calls may be in flight now. The caller holds the mutex.
func (s *scheduler) slots() int {
	if time.Now().Before(s.resumeAt) {
		return 0
	}
	return int(s.window)
}

// dispatch starts waiting calls while there are free slots. The caller holds the mutex.
func (s *scheduler) dispatch() {
	slots := s.slots()
	for ; slots > 0 && s.finishing.Len() > 0 && s.running < slots+finishingSlots; s.running++ {
		s.finishing.Pop() <- nil
	}
	for ; s.rest.Len() > 0 && s.running < slots; s.running++ {
		s.rest.Pop() <- nil
	}
}

func (s *scheduler) FailWaiting(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, queue := range []*fair.Queue[chan error]{&s.finishing, &s.rest} {
		for queue.Len() > 0 {
			queue.Pop() <- err
		}
	}
}
