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
)

const (
	// maxWorkTime is the longest timeout that a service may have.
	maxWorkTime  = time.Hour
	storeTimeout = 10 * time.Second
	stopGrace    = 10 * time.Second
	// regroupPause is how long resumed jobs have to get back in line.
	regroupPause = 200 * time.Millisecond
)

// A run is a job in the hands of one goroutine.
type run struct {
	*job
	queue   *queue
	leave   func() // gives back its place in the queue
	hasSlot bool
	funds   *reservation // nil in a job that River has resumed
	// deserted is set if the buyer hangs up before being given the token that we made.
	deserted atomic.Bool
}

// uncollectable reports whether the job's token is lost, so that its buyer would pay for nothing.
func (r *run) uncollectable() bool {
	return r.TokenOwed && r.Runner != 0 || r.deserted.Load()
}

// startIfFree spares a job that need not wait the write of being queued.
func (r *run) startIfFree() {
	if r.Stage == jobapi.Queued && r.queue.trySlot() {
		r.Stage, r.hasSlot = jobapi.Running, true
	}
}

// vacate gives back whatever the job holds of its queue.
func (r *run) vacate() {
	if r.hasSlot {
		r.hasSlot = false
		r.queue.freeSlot()
	}
	r.leave()
}

// start runs a job that a request has claimed. The channel is closed if the job
// finishes here, and the job may then be read. Otherwise it becomes River's.
func (g *Gateway) start(r *run) <-chan struct{} {
	finished := make(chan struct{})
	g.runs.Store(r, nil)
	go func() {
		defer g.runs.Delete(r)
		defer r.vacate()
		defer r.funds.release(false)
		ctx := g.working
		err := g.drive(ctx, r)
		if err == nil && r.Stage.Final() {
			close(finished)
			return
		}
		if err == nil {
			err = g.handOver(ctx, r.ID, r.Runner)
		}
		if r.needsSlot() {
			r.queue.change(func() { r.queue.backlog++ }) // so that its place stays taken until the next count
		}
		jobs.Failed(ctx, "gateway_job", err)
	}()
	return finished
}

// drive takes a job from stage to stage until it is final or uncertain. After an
// error the job stays as it was last saved, for River to resume.
func (g *Gateway) drive(ctx context.Context, r *run) error {
	for {
		before := *r.job
		err := g.step(ctx, r)
		if err != nil || r.Stage == jobapi.PaymentUncertain && before.Stage == r.Stage && before.Transaction == r.Transaction {
			return err
		}
		r.startIfFree()
		if !r.needsSlot() {
			r.vacate() // before the buyer hears, so that their next job finds room
		}
		if r.SettledAt != nil || r.Stage.Final() {
			r.funds.release(r.SettledAt != nil)
		}
		output := r.Output
		if before.Output != nil {
			output = nil // it is stored already
		}
		r.touch(g.Shop.retention)
		if err := g.retryStore(ctx, func(ctx context.Context) error { return g.save(ctx, &before, r.job, output) }); err != nil {
			return fmt.Errorf("move job %s to %s: %w", r.ID, r.Stage, err)
		}
		if r.Stage.Final() {
			slog.InfoContext(ctx, "job finished", "job", r.ID, "service", r.Service, "status", r.Stage, "code", r.ErrorCode, "charged", r.SettledAt != nil)
		}
		if r.Stage.Final() || r.Stage == jobapi.PaymentUncertain {
			return nil
		}
	}
}

// save claims a job again if a crash of Postgres has undone its claim [Q4].
func (g *Gateway) save(ctx context.Context, before, after *job, output []byte) error {
	err := g.store.save(ctx, after, output)
	if !errors.Is(err, errOvertaken) || before.Runner != 0 || !before.uncommitted() {
		return err
	}
	if err := g.store.claim(ctx, before); err != nil {
		return err
	}
	return g.store.save(ctx, after, output)
}

func (g *Gateway) step(ctx context.Context, r *run) error {
	switch {
	case r.uncollectable() && (r.uncommitted() || r.Stage == settling):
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

// retryStore repeats a statement through an outage of the database, until ctx ends.
func (g *Gateway) retryStore(ctx context.Context, statement func(context.Context) error) error {
	for {
		attempt, cancel := context.WithTimeout(ctx, storeTimeout)
		err := statement(attempt)
		cancel()
		if _, refused := errors.AsType[conflict](err); refused || err == nil || sleep(ctx, g.Lease/10) != nil {
			return err
		}
		jobs.Failed(ctx, "gateway_store", err)
	}
}

// awaitRuns gives the jobs that requests have left behind a moment to finish.
func (g *Gateway) awaitRuns() {
	ctx, cancel := context.WithTimeout(g.working, stopGrace)
	defer cancel()
	for r := range g.runs.Range {
		for r.(*run).Runner == 0 && sleep(ctx, 10*time.Millisecond) == nil {
			if _, running := g.runs.Load(r); !running {
				break
			}
		}
	}
}

// whilePayable ends once the work would leave no time to settle [S2].
func (j *job) whilePayable(ctx context.Context) (context.Context, context.CancelFunc) {
	if j.Charge == jobapi.OnSuccess {
		return context.WithDeadline(ctx, j.WorkBy)
	}
	return context.WithCancel(ctx)
}

func (r *run) awaitSlot(ctx context.Context) error {
	waiting, cancel := r.whilePayable(ctx)
	defer cancel()
	var pause time.Duration
	if r.Runner != 0 {
		pause = regroupPause
	}
	if r.queue.awaitSlot(waiting, r.CreatedAt, pause) == nil {
		r.Stage, r.hasSlot = jobapi.Running, true
	} else {
		r.fail(jobapi.CodeTimeout, "The payment would have expired before the job could start.") // [Q4]
	}
	return ctx.Err()
}
