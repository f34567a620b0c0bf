package retry

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

func TestPausesGrowUpToTheLongestUntilTheContextEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
		defer cancel()
		var calls []float64
		started := time.Now()
		err := Until(ctx, 4*time.Second, 8*time.Second, func() bool {
			calls = append(calls, time.Since(started).Seconds())
			return false
		})
		if !errors.Is(err, context.DeadlineExceeded) || !slices.Equal(calls, []float64{0, 4, 10, 18, 26}) {
			t.Errorf("called at %v s, and returned %v", calls, err)
		}
	})
}

func TestPollStopsAtAnError(t *testing.T) {
	failure := errors.New("failed")
	if err := Poll(t.Context(), time.Hour, time.Hour, func() (bool, error) { return false, failure }); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
}
