package gateway

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// settleLedgers is the time that a payment needs left when its work ends.
	settleLedgers = 2
	settleMargin  = settleLedgers * stellarrpc.TargetInterval

	// A service verifies as many payments at once as it has places, within these limits.
	// Any more could not become jobs, and would only slow down those that can.
	minVerifications, maxVerifications = 16, 256
)

// A queue limits the jobs of one service in this process. A job holds a place from its claim until
// its work is done, whether it is waiting or running. It also holds a slot while it calls the API.
type queue struct {
	*service
	measured      atomic.Int64 // a moving average of the work's duration
	verifications *semaphore.Weighted

	mu          sync.Mutex
	places      int
	interrupted int // places kept for jobs that may soon be resumed, as last counted
	slots       int
	waiters     []*waiter // oldest first
}

// A waiter is a job that waits for a slot.
type waiter struct {
	since   time.Time
	granted chan struct{}
}

func newQueue(s *service) *queue {
	q := &queue{service: s}
	q.verifications = semaphore.NewWeighted(int64(min(max(q.limit(), minVerifications), maxVerifications)))
	return q
}

// jobDuration is how long one job holds a slot: the declared time, or the measured one if that is longer.
func (q *queue) jobDuration() time.Duration {
	return max(time.Duration(q.ExpectedDurationSeconds)*time.Second, time.Duration(q.measured.Load()))
}

func (q *queue) observe(took time.Duration) {
	average := q.measured.Load()
	q.measured.Store(average + (int64(took)-average)/8)
}

// wait is how long a job with this many before it can expect to be queued.
func (q *queue) wait(ahead int) time.Duration {
	return time.Duration(ahead/q.Capacity.Concurrency) * q.jobDuration()
}

// limit is the most jobs that the service holds at once [Q2].
func (q *queue) limit() int {
	longest := time.Duration(q.Capacity.MaxQueueWaitSeconds) * time.Second
	if q.Charge == jobapi.OnSuccess {
		payable := time.Duration(q.requirements.MaxTimeoutSeconds) * time.Second
		longest = max(0, min(longest, payable-settleMargin-q.jobDuration()))
	}
	return q.Capacity.Concurrency * (1 + int(longest/q.jobDuration()))
}

// checkRoom refuses a job for which there is no place [Q1].
func (q *queue) checkRoom() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.refuseIfFull()
}

// takePlace is checkRoom for a job that is being accepted.
func (q *queue) takePlace() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	err := q.refuseIfFull()
	if err == nil {
		q.places++
	}
	return err
}

func (q *queue) addPlaces(n int) { q.locked(func() { q.places += n }) }

func (q *queue) refuseIfFull() error {
	if q.places+q.interrupted < q.limit() {
		return nil
	}
	return problem(jobapi.CodeUnavailable, "The service is at capacity. Nothing was charged.").
		retryAfter(q.jobDuration() / time.Duration(q.Capacity.Concurrency))
}

func (q *queue) locked(apply func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	apply()
}

// trySlot takes a slot if one is free and no job waits for it.
func (q *queue) trySlot() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	free := q.slots < q.Capacity.Concurrency && len(q.waiters) == 0
	if free {
		q.slots++
	}
	return free
}

// awaitSlot takes a slot after every older job has. It takes one that is already free only
// after the delay, so that jobs which are resumed together start in their old order [Q4].
func (q *queue) awaitSlot(ctx context.Context, since time.Time, delay time.Duration) error {
	mine := &waiter{since: since, granted: make(chan struct{})}
	q.locked(func() {
		i, _ := slices.BinarySearchFunc(q.waiters, since, func(w *waiter, since time.Time) int { return w.since.Compare(since) })
		q.waiters = slices.Insert(q.waiters, i, mine)
	})
	time.AfterFunc(delay, func() { q.locked(q.grantSlots) })
	select {
	case <-mine.granted:
		return nil
	case <-ctx.Done():
	}
	q.locked(func() {
		if i := slices.Index(q.waiters, mine); i >= 0 {
			q.waiters = slices.Delete(q.waiters, i, i+1)
		} else {
			q.slots-- // the slot was granted just as ctx ended
			q.grantSlots()
		}
	})
	return ctx.Err()
}

func (q *queue) freeSlot() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.slots--
	q.grantSlots()
}

func (q *queue) grantSlots() {
	for ; q.slots < q.Capacity.Concurrency && len(q.waiters) > 0; q.slots++ {
		close(q.waiters[0].granted)
		q.waiters = q.waiters[1:]
	}
}
