// Package retry waits, polls and repeats failed work.
package retry

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

// A final error would only come again.
type final interface {
	error
	Final()
}

// For calls work until it succeeds or its error has a Final method, and returns its last error. It starts no call
// after the window has passed. This carries a request across a Postgres restart or a node's bad moment.
func For(ctx context.Context, window time.Duration, work func(context.Context) error) error {
	deadline := time.Now().Add(window)
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, 1500*time.Millisecond) {
		err := work(ctx)
		wait := pause*3/4 + rand.N(pause/2) // so that requests which failed together do not retry together
		if _, isFinal := errors.AsType[final](err); err == nil || isFinal || time.Until(deadline) < wait || Sleep(ctx, wait) != nil {
			return err
		}
	}
}

// Within is For that also cancels the last call when the time is up.
func Within(ctx context.Context, timeout time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return For(ctx, timeout, work)
}

// Sleep waits for a duration or until ctx ends, and returns ctx's error.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err()
}

// Poll calls done until it returns true or an error, or ctx ends. The pauses
// between calls start at first, and grow by half each time up to longest.
func Poll(ctx context.Context, first, longest time.Duration, done func() (bool, error)) error {
	for pause := first; ; pause = min(pause+pause/2, longest) {
		if ok, err := done(); ok || err != nil {
			return err
		}
		if err := Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// Until is Poll for a condition that cannot fail.
func Until(ctx context.Context, first, longest time.Duration, done func() bool) error {
	return Poll(ctx, first, longest, func() (bool, error) { return done(), nil })
}

// Wake ends the wait of a loop that receives from c, which has a buffer of one. Calling it again before then does nothing more.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
