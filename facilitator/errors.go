package facilitator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// refusalIn returns nil for an error that is our fault or the RPC's.
func refusalIn(err error) *scheme.Refusal {
	refusal, _ := errors.AsType[*scheme.Refusal](err)
	return refusal
}

// An errorLog writes one line a second at most, since in an outage every payment fails alike.
type errorLog struct {
	network string
	limit   rate.Sometimes
}

func newErrorLog(network string) *errorLog {
	return &errorLog{network: network, limit: rate.Sometimes{Interval: time.Second}}
}

// report logs the error, if there is one, of a background task.
func (l *errorLog) report(ctx context.Context, task string, err error) {
	if err != nil {
		l.limit.Do(func() { jobs.Failed(ctx, task, fmt.Errorf("%s: %w", l.network, err)) })
	}
}

// refusalFor returns what a caller is told of an error. An error that is not a refusal
// is logged, and the caller gets only the code for an unexpected one.
func (l *errorLog) refusalFor(ctx context.Context, err error, unexpected string) *scheme.Refusal {
	if refusal := refusalIn(err); refusal != nil {
		return refusal
	}
	if ctx.Err() == nil {
		l.limit.Do(func() { slog.WarnContext(ctx, "could not judge a payment", "network", l.network, "error", err) })
	}
	culprit := "The facilitator"
	if _, ok := errors.AsType[*stellarrpc.Error](err); ok {
		culprit = "The facilitator's Stellar RPC"
	}
	return scheme.Refuse(unexpected, "%s failed, not the payment. Send the same request again.", culprit)
}
