package gateway

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/httpclient"
)

const (
	healthTimeout = 5 * time.Second
	// healthInterval is how long a failed health check stops sales.
	healthInterval = 2 * time.Second
	maxRetryPause  = 5 * time.Second
	// maxOutageWait is how long a paid job waits for its API to come back.
	maxOutageWait = time.Hour
	// maxAttempts limits how often one paid job is sent, since its input may be what brings the API down.
	maxAttempts = 3
)

func hasStatus(err error, statuses ...int) bool {
	status, ok := errors.AsType[upstreamStatus](err)
	return ok && slices.Contains(statuses, int(status))
}

// isOutage reports whether a call failed as it does when the API is gone, behind a proxy or not.
func isOutage(err error) bool {
	_, broken := errors.AsType[*net.OpError](err)
	return broken || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		hasStatus(err, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout)
}

// isInputFault reports whether the API refused one job's input, which says nothing of the next job.
func isInputFault(err error) bool {
	status, _ := errors.AsType[upstreamStatus](err)
	return status/100 == 4 && !hasStatus(err, http.StatusUnauthorized, http.StatusPaymentRequired, http.StatusForbidden, http.StatusTooManyRequests)
}

// call returns the upstream's output. An API that cannot be reached, or says that it is
// busy, has not taken the work, so it is called again until ctx ends [Q4].
func (u *upstream) call(ctx context.Context, client *http.Client, j *job) (output []byte, err error) {
	started := time.Now()
	_ = retry.Until(ctx, 100*time.Millisecond, maxRetryPause, func() bool { // the API's own error says more
		previous := err
		output, err = u.callOnce(ctx, client, j)
		if err != nil && ctx.Err() != nil {
			err = cmp.Or(previous, err) // if earlier calls used up the time, their error is the cause
			return true
		}
		unreached := httpclient.NotSent(err)
		busy := hasStatus(err, http.StatusTooManyRequests, http.StatusServiceUnavailable)
		// A status may be caused by the input, and an unpaid job must not be able to stop sales.
		if unreached || busy && j.SettledAt != nil {
			u.breaker.trip(min(time.Since(started), maxRetryPause+dialTimeout) + time.Second) // until the next call has had its chance
		}
		return !unreached && !busy
	})
	return output, err
}

// checkHealth stops sales if the API is down. Few APIs have an OPTIONS route, so without
// a health URL every answer passes except those that mean an outage.
func (u *upstream) checkHealth(ctx context.Context, client *http.Client) error {
	checking, cancel := context.WithTimeout(ctx, healthTimeout)
	defer cancel()
	method := http.MethodOptions
	if u.healthURL != "" {
		method = http.MethodGet
	}
	_, _, err := send(checking, client, method, cmp.Or(u.healthURL, u.exampleURL), u.header, nil)
	if _, answered := errors.AsType[upstreamStatus](err); err == nil || answered && u.healthURL == "" && !isOutage(err) {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err() // the caller gave up, which says nothing about the API
	}
	if u.breaker.check() == nil {
		slog.WarnContext(ctx, "the upstream API is down, so nothing is sold", "service", u.service, "check", method, "error", err)
	}
	u.breaker.trip(healthInterval)
	return errDown(healthInterval)
}

// awaitHealth waits up to maxOutageWait for the API to be up, and reports whether it is.
func (u *upstream) awaitHealth(ctx context.Context, client *http.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, maxOutageWait)
	defer cancel()
	// The first check waits too, in case a proxy answers it for an API that is restarting.
	for retry.Sleep(ctx, healthInterval/2) == nil {
		if u.checkHealth(ctx, client) == nil {
			return true
		}
	}
	return false
}
