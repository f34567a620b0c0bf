package rpcqueue

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellarrpc"
)

func TestCallsWaitOutAPauseAndThenGoByPriorityAndInTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, began := &scheduler{window: maxWindow}, time.Now()
		_ = s.Acquire(t.Context(), began)
		s.Release(began, &stellarrpc.OverloadError{RetryAfter: 3 * time.Second})

		started := make(chan string, 20)
		wait := func(ctx context.Context, name string, priority Priority, subject string) {
			time.Sleep(time.Millisecond)
			go func() {
				if s.Acquire(WithPriority(ctx, priority, fair.Share{subject}), time.Now()) == nil {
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
			s.Release(time.Now(), errors.New("a failure that leaves the window as it is"))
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
				_ = s.Acquire(t.Context(), began)
			}
			time.Sleep(takes)
			for range calls {
				s.Release(began, nil)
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

func TestWaitingCallsLeaveAPausedNodeForAnother(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t, sandboxtest.Manual)
	_, second := s.AddNode()
	limited := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "30")
		w.WriteHeader(http.StatusTooManyRequests)
	}))
	defer limited.Close()
	client, err := NewClient(s.Passphrase(), limited.URL, second)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 25*time.Second) // ends before the pause does
	defer cancel()
	var callers sync.WaitGroup
	for range 3 * maxWindow {
		callers.Go(func() {
			if _, err := client.Health(ctx); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
}
