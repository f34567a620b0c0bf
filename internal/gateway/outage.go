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

	"github.com/souk402/souk/sdk/httpclient"
)

const (
	healthTimeout = 5 * time.Second
	// healthInterval is how long a failed health check stops sales.
	healthInterval = 2 * time.Second
	maxRetryPause  = 5 * time.Second
	// maxOutageWait is how long a paid job waits for its API to come back.
	maxOutageWait = time.Hour
	// maxAttempts bounds the outages that one paid job waits out, since its input may be their cause.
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

// call returns the upstream's output. While the API cannot be reached or says
// that it is busy it has not taken the work, so it is asked again [Q4].
func (u *upstream) call(ctx context.Context, client *http.Client, j *job) ([]byte, error) {
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, maxRetryPause) {
		output, err := u.callOnce(ctx, client, j)
		unreached := httpclient.NotSent(err)
		if !unreached && !hasStatus(err, http.StatusTooManyRequests, http.StatusServiceUnavailable) {
			return output, err
		}
		// A status may be down to the input, and an unpaid job must not be able to stop sales.
		if unreached || j.SettledAt != nil {
			u.breaker.trip(pause + time.Second)
		}
		if sleep(ctx, pause) != nil {
			return nil, err
		}
	}
}

// checkHealth asks the API for something that is no work, and stops sales if it is down.
// Any answer to OPTIONS will do but those of an outage, since few APIs have such a route.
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
		return ctx.Err() // it was we who gave up
	}
	if u.breaker.check() == nil {
		slog.WarnContext(ctx, "the upstream API is down, so nothing is sold", "service", u.service, "check", method, "error", err)
	}
	u.breaker.trip(healthInterval)
	return errDown(healthInterval)
}

// awaitHealth reports whether the API is up, once it is or maxOutageWait has passed.
func (u *upstream) awaitHealth(ctx context.Context, client *http.Client) bool {
	ctx, cancel := context.WithTimeout(ctx, maxOutageWait)
	defer cancel()
	for sleep(ctx, healthInterval/2) == nil {
		if u.checkHealth(ctx, client) == nil {
			return true
		}
	}
	return false
}

// sleep waits, unless the context ends first.
func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}
