package discovery

import (
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"
)

func TestAFloodIsDegradedAndThenShed(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	c.seed(sale("a", "Weather"))
	r := c.semanticReplica(tinyModel(t))
	for range cap(r.running) {
		r.running <- struct{}{}
	}
	a := r.get(searchPath("weather"))
	if got := a.refusal(); got.Status != http.StatusServiceUnavailable || got.Code != CodeOverloaded || a.header.Get("Retry-After") == "" {
		t.Errorf("with every slot taken: got %+v", got)
	}
	if r.list("").Pagination.Total != 1 || !r.Ready(t.Context()).OK {
		t.Error("a flood of searches reached listing or readiness")
	}
	if method, why := r.prepareText(t.Context(), &resolvedSearch{}, "weather", true); method != Lexical || why != Overloaded {
		t.Errorf("after a long wait: got %s, %s", method, why)
	}
}

func TestASearchWaitsOnlyForOtherSearches(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := newSemaphore()
		// However long earlier searches ran, the next starts at once.
		for range 100 {
			if waited := must(s.acquire(t.Context())); waited != 0 {
				t.Fatalf("waited %v with nothing running", waited)
			}
			time.Sleep(time.Second)
			s.release()
		}
		for range cap(s) {
			must(s.acquire(t.Context()))
		}
		time.AfterFunc(2*degradeAfter, s.release)
		if waited := must(s.acquire(t.Context())); waited != 2*degradeAfter {
			t.Errorf("waited %v for a search that ended after %v", waited, 2*degradeAfter)
		}
		if _, err := s.acquire(t.Context()); !errors.Is(err, errOverloaded) {
			t.Errorf("when no search ends: got %v", err)
		}
	})
}
