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

	// A service verifies as many payments at once as it has places, within these
	// bounds. More could not become jobs, and would only slow those that can.
	leastVerifications, mostVerifications = 16, 256
)

// A queue rations one service in this process. A job holds one of its places
// from its claim until its work is done, and one of its slots during the work.
type queue struct {
	*service
	measured      atomic.Int64 // a moving average of the work's duration
	verifications *semaphore.Weighted

	mu      sync.Mutex
	places  int // taken by jobs that requests run here
	backlog int // taken by jobs that are River's or soon will be, as last counted
	slots   int
	line    []*turn // oldest first
}

// A turn is a job's wait for a slot.
type turn struct {
	since time.Time
	come  chan struct{}
}

func newQueue(s *service) *queue {
	q := &queue{service: s}
	q.verifications = semaphore.NewWeighted(int64(min(max(q.limit(), leastVerifications), mostVerifications)))
	return q
}

// pace is how long one job holds a slot: as declared, or longer if it proves so.
func (q *queue) pace() time.Duration {
	return max(time.Duration(q.ExpectedDurationSeconds)*time.Second, time.Duration(q.measured.Load()))
}

func (q *queue) observe(took time.Duration) {
	average := q.measured.Load()
	q.measured.Store(average + (int64(took)-average)/8)
}

// wait is how long a job with this many before it can expect to be queued.
func (q *queue) wait(ahead int) time.Duration {
	return time.Duration(ahead/q.Capacity.Concurrency) * q.pace()
}

// limit is the most jobs that the service holds at once [Q2].
func (q *queue) limit() int {
	longest := time.Duration(q.Capacity.MaxQueueWaitSeconds) * time.Second
	if q.Charge == jobapi.OnSuccess {
		payable := time.Duration(q.requirements.MaxTimeoutSeconds) * time.Second
		longest = max(0, min(longest, payable-settleMargin-q.pace()))
	}
	return q.Capacity.Concurrency * (1 + int(longest/q.pace()))
}

// checkRoom refuses a job for which there is no place [Q1].
func (q *queue) checkRoom() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.refuseIfFull()
}

// takePlace returns the function that gives the place back, which may be called again.
func (q *queue) takePlace() (leave func(), err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.refuseIfFull(); err != nil {
		return nil, err
	}
	q.places++
	return sync.OnceFunc(func() { q.change(func() { q.places-- }) }), nil
}

func (q *queue) refuseIfFull() error {
	if q.places+q.backlog < q.limit() {
		return nil
	}
	return problem(jobapi.CodeUnavailable, "The service is at capacity. Nothing was charged.").
		retryAfter(q.pace() / time.Duration(q.Capacity.Concurrency))
}

func (q *queue) change(apply func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	apply()
}

// trySlot takes a slot if one is free and no job waits for it.
func (q *queue) trySlot() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	free := q.slots < q.Capacity.Concurrency && len(q.line) == 0
	if free {
		q.slots++
	}
	return free
}

// awaitSlot takes a slot after every older job has. It asks for a free one only
// after the pause, so that jobs resumed together can get back in order [Q4].
func (q *queue) awaitSlot(ctx context.Context, since time.Time, pause time.Duration) error {
	mine := &turn{since: since, come: make(chan struct{})}
	q.change(func() {
		i, _ := slices.BinarySearchFunc(q.line, since, func(t *turn, since time.Time) int { return t.since.Compare(since) })
		q.line = slices.Insert(q.line, i, mine)
	})
	time.AfterFunc(pause, func() { q.change(q.dealSlots) })
	select {
	case <-mine.come:
		return nil
	case <-ctx.Done():
	}
	q.change(func() {
		if i := slices.Index(q.line, mine); i >= 0 {
			q.line = slices.Delete(q.line, i, i+1)
		} else {
			q.slots-- // it came after all
			q.dealSlots()
		}
	})
	return ctx.Err()
}

func (q *queue) freeSlot() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.slots--
	q.dealSlots()
}

func (q *queue) dealSlots() {
	for ; q.slots < q.Capacity.Concurrency && len(q.line) > 0; q.slots++ {
		close(q.line[0].come)
		q.line = q.line[1:]
	}
}
