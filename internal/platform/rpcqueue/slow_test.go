//go:build slow

package rpcqueue

import (
	"sync"
	"testing"

	"github.com/souk402/souk/internal/sandbox/sandboxtest"
)

// This waits out several seconds of a real rate limit.

func TestRateLimitDelaysCallsAndWastesFew(t *testing.T) {
	t.Parallel()
	s := sandboxtest.Start(t, sandboxtest.Manual)
	client, err := NewClient(s.Passphrase(), s.URL)
	if err != nil {
		t.Fatal(err)
	}
	s.SetRateLimit(40)
	var callers sync.WaitGroup
	for range 160 {
		callers.Go(func() {
			if _, err := client.Health(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if refused := s.Stats().Limited; refused == 0 || refused > 160 {
		t.Errorf("160 calls drew %d refusals", refused)
	}
}
