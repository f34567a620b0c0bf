package paywall

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/souk402/souk/internal/platform/httpapi"
)

// Serve answers requests until ctx ends, and cuts off those that outlast the grace period.
// It then waits for their handlers, since a metered stream is settled only after it ends.
func Serve(ctx context.Context, listener net.Listener, paywall http.Handler, grace time.Duration) error {
	var running sync.RWMutex // Each request holds it for reading. A WaitGroup would not allow one to arrive during the wait.
	err := httpapi.Serve(ctx, listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !running.TryRLock() {
			panic(http.ErrAbortHandler)
		}
		defer running.RUnlock()
		paywall.ServeHTTP(w, r)
	}), grace)
	running.Lock()
	return err
}
