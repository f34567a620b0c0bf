package agent

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestARepeatWaitsOnlyForAnEqualCallThatIsCancelled(t *testing.T) {
	const work, never = 5 * time.Second, time.Hour
	for _, tt := range []struct {
		name, second      string
		cancelAfter, want time.Duration
	}{
		{"cancelled at once", "a", 0, work},
		{"the repeat overtakes the cancellation", "a", 100 * time.Millisecond, work},
		{"two purchases", "a", never, cancellationDelay},
		{"another call", "b", 0, 0},
	} {
		t.Run(tt.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &server{running: map[*runningCall]bool{}}
				first, cancel := context.WithCancel(t.Context())
				time.AfterFunc(tt.cancelAfter, cancel)
				time.AfterFunc(work, s.begin(first, "a"))
				start := time.Now()
				s.begin(t.Context(), tt.second)()
				if waited := time.Since(start); waited != tt.want {
					t.Errorf("it waited %v, want %v", waited, tt.want)
				}
			})
		})
	}
}
