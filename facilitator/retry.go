package facilitator

import (
	"context"
	"math/rand/v2"
	"time"
)

// persist calls work until it succeeds or is refused, or patience runs out. It
// carries a request across a Postgres restart or a node's bad moment.
func persist(ctx context.Context, patience time.Duration, work func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	return retry(ctx, patience, work)
}

// retry is persist that lets the last call run past its patience.
func retry(ctx context.Context, patience time.Duration, work func(context.Context) error) error {
	deadline := time.Now().Add(patience)
	for pause := 25 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		err := work(ctx)
		if err == nil || refusalIn(err) != nil {
			return err
		}
		// A burst that failed together must not come back all at once.
		wait := pause/2 + rand.N(pause/2)
		if wait > time.Until(deadline) {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(wait):
		}
	}
}
