package facilitator

import (
	"context"
	"time"

	"github.com/cenkalti/backoff/v5"
)

// retry calls work until it succeeds or returns a refusal, and returns its last error. It starts no call
// after the window has passed. This carries a request across a Postgres restart or a node's bad moment.
func retry(ctx context.Context, window time.Duration, work func(context.Context) error) (last error) {
	pauses := &backoff.ExponentialBackOff{InitialInterval: 20 * time.Millisecond, Multiplier: 2, MaxInterval: 1500 * time.Millisecond, RandomizationFactor: 0.3}
	_, _ = backoff.Retry(ctx, func() (any, error) {
		if last = work(ctx); refusalIn(last) != nil {
			return nil, backoff.Permanent(last)
		}
		return nil, last
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(window))
	return last
}

// retryWithin is retry that also cancels the last call when the time is up.
func retryWithin(ctx context.Context, timeout time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return retry(ctx, timeout, work)
}
