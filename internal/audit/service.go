package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/souk402/souk/internal/platform/apiclient"
	"github.com/souk402/souk/internal/platform/httpapi"
)

const (
	maxAttempts  = 5
	maxRetryWait = time.Minute

	// The service's codes that an audit acts on.
	codeServiceDamaged = "discovery_log_damaged"
	codeNoListing      = "discovery_listing_not_found"
)

var errNoProgress = errors.New("the service's pages do not advance")

func refusedAs(err error, code string) bool {
	refusal, ok := errors.AsType[*httpapi.Error](err)
	return ok && refusal.Code == code
}

// get decodes a route's reply, waiting out rate limits and brief outages.
func (a *auditor) get(ctx context.Context, reply any, format string, args ...any) error {
	var failure error
	_, err := backoff.Retry(ctx, func() (any, error) {
		failure = apiclient.Service(a.URL).Get(ctx, fmt.Sprintf(format, args...), reply)
		if refusal, ok := errors.AsType[*httpapi.Error](failure); ok && refusal.Retryable {
			return nil, &backoff.RetryAfterError{Duration: min(max(refusal.RetryAfter, time.Second), maxRetryWait)}
		}
		return nil, nil
	}, backoff.WithMaxTries(maxAttempts))
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return failure
}
