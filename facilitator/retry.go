package facilitator

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/souk402/souk/internal/platform/retry"
)

// retryFor calls work until it succeeds or returns a refusal, and returns its last error. It starts no call
// after the window has passed. This carries a request across a Postgres restart or a node's bad moment.
func retryFor(ctx context.Context, window time.Duration, work func(context.Context) error) error {
	deadline := time.Now().Add(window)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 1500*time.Millisecond) {
		err := work(ctx)
		wait := pause*3/4 + rand.N(pause/2) // so that requests which failed together do not retry together
		if err == nil || refusalIn(err) != nil || time.Until(deadline) < wait || retry.Sleep(ctx, wait) != nil {
			return err
		}
	}
}

// retryWithin is retryFor that also cancels the last call when the time is up.
func retryWithin(ctx context.Context, timeout time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return retryFor(ctx, timeout, work)
}
