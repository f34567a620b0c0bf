package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/cenkalti/backoff/v5"
)

var errNotDone = errors.New("not done")

// poll calls done at once and then after each pause, until it returns true. The error is that of ctx, if that ends first.
func poll(ctx context.Context, pauses backoff.BackOff, done func() bool) error {
	_, err := backoff.Retry(ctx, func() (any, error) {
		if done() {
			return nil, nil
		}
		return nil, errNotDone
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0))
	return err
}

func every(pause time.Duration) backoff.BackOff { return backoff.NewConstantBackOff(pause) }

// growing returns pauses that start at first, and grow by half each time up to longest.
func growing(first, longest time.Duration) backoff.BackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, Multiplier: 1.5, MaxInterval: longest}
}
