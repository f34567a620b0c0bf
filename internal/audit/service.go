package audit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/souk402/souk/internal/platform/apiclient"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/retry"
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
	for attempt := 1; ; attempt++ {
		err := apiclient.Service(a.URL).Get(ctx, fmt.Sprintf(format, args...), reply)
		refusal, ok := errors.AsType[*httpapi.Error](err)
		if !ok || !refusal.Retryable || attempt == maxAttempts {
			return err
		}
		if err := retry.Sleep(ctx, min(max(refusal.RetryAfter, time.Second), maxRetryWait)); err != nil {
			return err
		}
	}
}
