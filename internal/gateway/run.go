package gateway

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/retry"
)

const (
	// maxWorkTime is the longest timeout that a service may have.
	maxWorkTime = time.Hour
	// reorderDelay lets jobs that are resumed together all join the queue before any of them starts.
	reorderDelay = 200 * time.Millisecond
)

// A run is a job that one goroutine of this process is working on, with the resources that it holds.
type run struct {
	*job
	queue             *queue
	hasPlace, hasSlot bool
	// These two are nil in a job that River has resumed.
	funds       *reservation
	cancelTrial func()
	// buyerLeft is set if the buyer hangs up before being given a token that the gateway made.
	buyerLeft atomic.Bool
}

func (r *run) resumed() bool { return r.Runner != 0 }

// tokenLost reports whether the buyer will never learn the job's token, and so could not collect its result.
func (r *run) tokenLost() bool { return r.TokenOwed && r.resumed() || r.buyerLeft.Load() }

// startIfFree moves a queued job straight to running if a slot is free, which saves a write.
func (r *run) startIfFree() {
	if r.Stage == jobapi.Queued && r.queue.trySlot() {
		r.Stage, r.hasSlot = jobapi.Running, true
	}
}

// leaveQueue gives back the job's slot and place. It may be called again.
func (r *run) leaveQueue() {
	if r.hasSlot {
		r.queue.freeSlot()
	}
	if r.hasPlace {
		r.queue.addPlaces(-1)
	}
	r.hasSlot, r.hasPlace = false, false
}

// closePayment gives back what was held until the payment's result was known. It may be called again.
func (r *run) closePayment() {
	paid := r.SettledAt != nil
	r.funds.release(paid)
	if !paid && r.cancelTrial != nil {
		r.cancelTrial()
	}
}

// start runs a job that a request has claimed. If the job finishes in this goroutine,
// the channel is closed, and only then may the caller read the job.
func (g *Gateway) start(r *run) <-chan struct{} {
	finished := make(chan struct{})
	go func() {
		if err := g.execute(g.working, r); err != nil {
			jobs.Failed(g.working, "gateway_job", err)
			return
		}
		close(finished)
	}()
	return finished
}

// execute takes a job from stage to stage until it is final. After an error the job stays
// as it was last saved and its heartbeats stop, so River resumes it.
func (g *Gateway) execute(ctx context.Context, r *run) error {
	g.runs.Store(r, nil)
	defer g.runs.Delete(r)
	defer r.leaveQueue()
	defer r.closePayment()
	for !r.Stage.Final() {
		if err := g.step(ctx, r); err != nil {
			return err
		}
		r.startIfFree()
		// These come before the buyer can see the new stage, so that their next job finds room.
		if !r.needsSlot() {
			r.leaveQueue()
		}
		if r.SettledAt != nil || r.Stage.Final() {
			r.closePayment()
		}
		if err := g.save(ctx, r.job); err != nil {
			return err
		}
	}
	slog.InfoContext(ctx, "job finished", "job", r.ID, "service", r.Service, "status", r.Stage, "code", r.ErrorCode, "charged", r.SettledAt != nil)
	return nil
}

// step does what the job's stage calls for, and sets its next stage in memory.
func (g *Gateway) step(ctx context.Context, r *run) error {
	switch {
	case r.tokenLost() && r.paymentUnsent():
		r.fail(jobapi.CodeServiceFailed, "The request was interrupted.")
		return nil
	case r.Stage == settling:
		return g.settle(ctx, r)
	case r.Stage == jobapi.PaymentUncertain:
		return g.resolve(ctx, r)
	case r.hasSlot:
		return g.work(ctx, r)
	}
	return r.awaitSlot(ctx)
}

func (g *Gateway) save(ctx context.Context, j *job) error {
	j.touch(g.Shop.retention)
	if err := g.retryStore(ctx, func(ctx context.Context) error { return g.store.save(ctx, j) }); err != nil {
		return fmt.Errorf("move job %s to %s: %w", j.ID, j.Stage, err)
	}
	j.unsavedOutput = nil
	return nil
}

// retryStore repeats a statement through an outage of the database, until ctx ends.
func (g *Gateway) retryStore(ctx context.Context, statement func(context.Context) error) (err error) {
	_ = retry.Until(ctx, g.HeartbeatTimeout/10, g.HeartbeatTimeout/10, func() bool { // the statement's own error says more
		attempt, cancel := context.WithTimeout(ctx, storeTimeout)
		defer cancel()
		err = statement(attempt)
		if _, refused := errors.AsType[conflict](err); refused || err == nil {
			return true
		}
		jobs.Failed(ctx, "gateway_store", err)
		return false
	})
	return err
}

// whilePayable returns a context that ends when further work would leave no time to settle [S2].
func (j *job) whilePayable(ctx context.Context) (context.Context, context.CancelFunc) {
	if j.Charge == jobapi.OnSuccess {
		return context.WithDeadline(ctx, j.WorkBy)
	}
	return context.WithCancel(ctx)
}

func (r *run) awaitSlot(ctx context.Context) error {
	waiting, cancel := r.whilePayable(ctx)
	defer cancel()
	var delay time.Duration
	if r.resumed() {
		delay = reorderDelay
	}
	if r.queue.awaitSlot(waiting, r.CreatedAt, delay) == nil {
		r.Stage, r.hasSlot = jobapi.Running, true
	} else {
		r.fail(jobapi.CodeTimeout, "The payment would have expired before the job could start.") // [Q4]
	}
	return ctx.Err()
}
