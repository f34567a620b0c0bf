// Package retry waits and polls until a context ends.
package retry

import (
	"context"
	"time"
)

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
