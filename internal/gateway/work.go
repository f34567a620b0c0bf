package gateway

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/schemacheck"
)

// work has the upstream API do a job, and checks its output.
func (g *Gateway) work(ctx context.Context, r *run) error {
	api, paid := r.queue.upstream, r.SettledAt != nil
	output, timedOut, err := g.attempt(ctx, r)
	// There are no refunds, so a job that is paid for waits for the API to come back.
	for attempts := 1; paid && isOutage(err) && attempts < maxAttempts && api.awaitHealth(ctx, g.client); attempts++ {
		output, timedOut, err = g.attempt(ctx, r)
	}
	if ctx.Err() != nil {
		return ctx.Err() // the gateway is shutting down, which is not the job's fault
	}
	if err != nil {
		slog.WarnContext(ctx, "the upstream API failed", "job", r.ID, "service", r.Service, "error", err)
	}
	switch status, answered := errors.AsType[upstreamStatus](err); {
	case timedOut:
		r.fail(jobapi.CodeTimeout, "")
	case answered:
		r.fail(jobapi.CodeServiceFailed, status.Error())
	case err != nil:
		r.fail(jobapi.CodeServiceFailed, "")
	default:
		if err := r.checkOutput(ctx, output); err != nil {
			return err
		}
	}
	if r.Stage != jobapi.Failed {
		api.breaker.reset()
	} else if paid && !isInputFault(err) {
		api.breaker.fail()
	}
	return nil
}

// attempt calls the API within the service's timeout.
func (g *Gateway) attempt(ctx context.Context, r *run) (output []byte, timedOut bool, err error) {
	q, started := r.queue, time.Now()
	ctx, cancel := r.whilePayable(ctx)
	defer cancel()
	ctx, cancel = context.WithTimeout(ctx, q.timeout)
	defer cancel()
	output, err = q.upstream.call(ctx, g.client, r.job)
	q.observe(time.Since(started)) // a job that times out has held its slot too
	return output, err != nil && ctx.Err() != nil, err
}

// checkOutput gives the job its output if that fits the schema, and fails it if not [S1].
// Outputs have a lane of their own, so that a flood of slow inputs cannot hold up paid jobs.
func (r *run) checkOutput(ctx context.Context, output jsontext.Value) error {
	var err error
	_ = retry.Until(ctx, time.Second, time.Second, func() bool { // if ctx ends, err stays ErrBusy
		err = r.queue.schemas.Validate(ctx, "output", r.queue.OutputSchema, output)
		return !errors.Is(err, schemacheck.ErrBusy)
	})
	if failure, ok := errors.AsType[*schemacheck.Failure](err); ok {
		// The reasons quote the output, so only the operator sees them.
		slog.WarnContext(ctx, "the upstream API's output does not fit output_schema", "job", r.ID, "service", r.Service, "error", failure)
		r.fail(jobapi.CodeOutputInvalid, "")
		return nil
	}
	if err == nil {
		err = output.Compact() // the stored bytes are sent to buyers as they are
	}
	if err == nil {
		r.worked(output)
	}
	return err
}
