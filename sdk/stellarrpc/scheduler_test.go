package stellarrpc

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk402/souk/internal/platform/fair"
)

func TestCallsWaitOutAPauseAndThenGoByPriorityAndInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := &scheduler{window: maxWindow}, time.Now()
		_ = s.acquire(t.Context(), began)
		s.release(began, &overloadError{retryAfter: 3 * time.Second})

		started := make(chan string, 20)
		wait := func(ctx context.Context, name string, priority Priority, subject string) {
			time.Sleep(time.Millisecond)
			go func() {
				if s.acquire(WithPriority(ctx, priority, fair.Share{subject}), time.Now()) == nil {
					started <- name
				}
			}()
		}
		gone, leave := context.WithCancel(t.Context())
		wait(gone, "gone", Finishing, "")
		wait(t.Context(), "flood's verification", Verifying, "flood")
		for range 5 {
			wait(t.Context(), "flood's settlement", Starting, "flood")
		}
		wait(t.Context(), "seller's verification", Verifying, "seller")
		wait(t.Context(), "proof", Finishing, "")
		leave()

		var order []string
		for range 8 {
			order = append(order, <-started)
			if synctest.Wait(); len(started) > 0 || time.Since(began) < 3*time.Second {
				t.Fatalf("%v started after %v, with %d more at once", order, time.Since(began), len(started))
			}
			s.release(time.Now(), errors.New("a failure that leaves the window as it is"))
		}
		if order[0] != "proof" || slices.Index(order, "seller's verification") > 2 || order[7] != "flood's verification" {
			t.Errorf("got %q", order)
		}
	})
}

func TestWindowShrinksForASlowNodeAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &scheduler{window: maxWindow}
		round := func(takes time.Duration) {
			time.Sleep(time.Millisecond)
			began, calls := time.Now(), int(s.window)
			for range calls {
				_ = s.acquire(t.Context(), began)
			}
			time.Sleep(takes)
			for range calls {
				s.release(began, nil)
			}
		}
		if round(2 * slowCall); s.window != maxWindow/2 {
			t.Errorf("one slow round left a window of %v", s.window)
		}
		for range 10 {
			round(2 * slowCall)
		}
		if s.window != slowWindow {
			t.Errorf("a far node has a window of %v", s.window)
		}
		for range 2 * maxWindow {
			round(time.Millisecond)
		}
		if s.window != maxWindow {
			t.Errorf("a quick node has a window of %v", s.window)
		}
	})
}

func TestRetryAfterIsSecondsOrADate(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	for header, want := range map[string]time.Duration{
		"": 0, "soon": 0, "-1": 0, "2": 2 * time.Second, "999999": maxRetryAfter,
		now.Add(7 * time.Second).UTC().Format(http.TimeFormat): 7 * time.Second, now.Add(-time.Hour).UTC().Format(http.TimeFormat): 0,
	} {
		if got := retryAfter(header, now); got != want {
			t.Errorf("%q: got %v, want %v", header, got, want)
		}
	}
}
