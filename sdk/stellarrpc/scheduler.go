package stellarrpc

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/souk402/souk/internal/platform/fair"
)

// A Priority says how soon a call goes when a node cannot take all of them.
type Priority int

const (
	// Starting is for a payment that is about to be sent, and for any call that names no priority.
	Starting Priority = iota
	// Verifying waits for the Starting calls of the same share. It does not wait for those of
	// other shares, or a flood of worthless settlements would stop all verification.
	Verifying
	// Finishing is for a payment that may have been sent. It goes before all else.
	Finishing
)

type turn struct {
	priority Priority
	share    fair.Share
}

type turnKey struct{}

// WithPriority returns a context whose calls have this priority, and take the turns of this share.
func WithPriority(ctx context.Context, priority Priority, share fair.Share) context.Context {
	return context.WithValue(ctx, turnKey{}, turn{priority, share})
}

const (
	maxWindow = 64
	// stellar-rpc runs one call for each of its cores, and queues the rest in order of arrival. A call that takes
	// slowCall has waited there, out of reach of any priority. A node that is merely far away keeps slowWindow.
	slowCall   = time.Second
	slowWindow = 8
	// finishingSlots are beyond the window, so that slow simulations never hold up a proof.
	finishingSlots = 2
)

var errPaused = errors.New("the node has asked for a pause")

// A scheduler decides when each call to one node may start. It bounds the calls in
// flight by a window that halves when the node is overloaded or slow and then grows gently,
// as TCP's does, and it starts none while the node has asked for a pause.
type scheduler struct {
	mu              sync.Mutex
	finishing, rest fair.Queue[chan error]
	running         int
	window          float64
	shrunk          time.Time
	resumeAt        time.Time
}

// acquire waits until a call that was first tried at this time may start. Unless it fails, release must follow.
func (s *scheduler) acquire(ctx context.Context, first time.Time) error {
	t, _ := ctx.Value(turnKey{}).(turn)
	queue, rank := &s.rest, first
	switch t.priority {
	case Finishing:
		queue = &s.finishing
	case Verifying:
		rank = first.Add(time.Hour) // longer than any call waits
	case Starting:
	}

	s.mu.Lock()
	if s.finishing.Len()+s.rest.Len() == 0 && s.running < s.slots() {
		s.running++
		s.mu.Unlock()
		return nil
	}
	start := make(chan error, 1)
	queue.Push(t.share, rank.UnixNano(), start)
	s.dispatch()
	s.mu.Unlock()

	select {
	case err := <-start:
		return err
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !queue.Remove(t.share, start) && <-start == nil {
		s.running--
		s.dispatch()
	}
	return ctx.Err()
}

// release ends a call that started at this time.
func (s *scheduler) release(started time.Time, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running--
	switch overload, overloaded := errors.AsType[*overloadError](err); {
	case !overloaded && time.Since(started) > slowCall:
		s.shrink(started, slowWindow)
	case err == nil:
		s.window = min(s.window+1/s.window, maxWindow)
	case overloaded:
		s.shrink(started, 1)
		if until := time.Now().Add(overload.retryAfter); overload.retryAfter > 0 && until.After(s.resumeAt) {
			s.resumeAt = until
			time.AfterFunc(overload.retryAfter, s.resume)
		}
	}
	s.dispatch()
}

// shrink needs the mutex. Calls that started together fail together, and count once.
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

// slots needs the mutex.
func (s *scheduler) slots() int {
	if time.Now().Before(s.resumeAt) {
		return 0
	}
	return int(s.window)
}

// dispatch needs the mutex.
func (s *scheduler) dispatch() {
	slots := s.slots()
	for ; slots > 0 && s.finishing.Len() > 0 && s.running < slots+finishingSlots; s.running++ {
		s.finishing.Pop() <- nil
	}
	for ; s.rest.Len() > 0 && s.running < slots; s.running++ {
		s.rest.Pop() <- nil
	}
}

// pausedUntil returns the end of the node's latest pause, which may be long past.
func (s *scheduler) pausedUntil() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.resumeAt
}

// evict fails the waiting calls with errPaused, so that they can try another node.
func (s *scheduler) evict() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, queue := range []*fair.Queue[chan error]{&s.finishing, &s.rest} {
		for queue.Len() > 0 {
			queue.Pop() <- errPaused
		}
	}
}
