package httpapi

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"time"
)

const (
	// maxHeaderBytes leaves room for a payment that travels in a header.
	maxHeaderBytes = 96 << 10

	headerTimeout = 5 * time.Second
	readTimeout   = 10 * time.Second
	// writeTimeout covers the longest wait for a ledger, with room to send the answer.
	writeTimeout = 90 * time.Second
	// idleTimeout outlasts that of common load balancers, so that they close first.
	idleTimeout = 75 * time.Second
)

// Serve answers requests until ctx ends, and then gives those in flight the
// grace period to finish. Slow readers and writers are cut off.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, grace time.Duration) error {
	server := &http.Server{
		Handler:           handler,
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		ReadTimeout:       readTimeout,
		WriteTimeout:      writeTimeout,
		IdleTimeout:       idleTimeout,
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	if server.Shutdown(draining) != nil {
		return server.Close()
	}
	return nil
}
