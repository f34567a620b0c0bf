package discovery

import (
	"context"
	"runtime"
	"time"
)

const (
	// degradeAfter is how long a search may wait and still use the model. Searches that skip it drain a queue sooner.
	degradeAfter = 250 * time.Millisecond
	// shedAfter is how long a search waits before it is refused. If it were refused at
	// once, a client that retries in a loop would spend the CPU on refusals instead.
	shedAfter = 2 * time.Second
)

// A semaphore bounds how many searches and embeddings run at once, so that they leave CPU for payments.
type semaphore chan struct{}

// newSemaphore allows one search for every two cores, and at least one.
func newSemaphore() semaphore { return make(semaphore, max(1, runtime.GOMAXPROCS(0)/2)) }

// acquire returns how long it waited, or errOverloaded.
func (s semaphore) acquire(ctx context.Context) (time.Duration, error) {
	arrived := time.Now()
	select {
	case s <- struct{}{}:
		return time.Since(arrived), nil
	case <-time.After(shedAfter):
	case <-ctx.Done():
	}
	return 0, errOverloaded
}

func (s semaphore) release() { <-s }
