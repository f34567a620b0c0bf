package gateway

import (
	"sync"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
)

const (
	// failureThreshold is how many paid jobs in a row must fail to stop sales. Fewer may be caused by their inputs.
	failureThreshold = 3
	firstBackoff     = 10 * time.Second
	maxBackoff       = 5 * time.Minute
)

// A breaker is a circuit breaker that stops a service's sales while its API is failing [Q2].
type breaker struct {
	mu        sync.Mutex
	openUntil time.Time
	failures  int // paid jobs that have failed since the last job that worked
}

// errDown refuses a sale.
func errDown(wait time.Duration) error {
	return problem(jobapi.CodeUnavailable, "The service is down. Nothing was charged.").retryAfter(wait)
}

// check refuses a sale while the breaker is open.
func (b *breaker) check() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refuseIfOpen()
}

// admit is check for a job that is about to be taken. After repeated failures that job is a trial,
// and no other is taken until it works or the backoff ends. A job that is never paid for must
// call cancelTrial, or a payment that cannot settle would keep sales stopped at no cost.
func (b *breaker) admit() (cancelTrial func(), err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.refuseIfOpen(); err != nil {
		return nil, err
	}
	b.backOff()
	trialEnd := b.openUntil
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.openUntil.Equal(trialEnd) {
			b.openUntil = time.Time{}
		}
	}, nil
}

func (b *breaker) refuseIfOpen() error {
	if wait := time.Until(b.openUntil); wait > 0 {
		return errDown(wait)
	}
	return nil
}

// trip stops sales for at least this long, unless the API does a job meanwhile.
func (b *breaker) trip(pause time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.open(pause)
}

// fail records that the API failed a job that was paid for.
func (b *breaker) fail() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failures++
	b.backOff()
}

func (b *breaker) backOff() {
	if beyond := b.failures - failureThreshold; beyond >= 0 {
		b.open(min(firstBackoff<<min(beyond, 8), maxBackoff))
	}
}

func (b *breaker) open(pause time.Duration) {
	if until := time.Now().Add(pause); until.After(b.openUntil) {
		b.openUntil = until
	}
}

// reset records that the API did a job.
func (b *breaker) reset() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.openUntil, b.failures = time.Time{}, 0
}
