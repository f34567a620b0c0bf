package gateway

import (
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/riverqueue/river"

	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/retry"
)

// resumeTimeout is beyond the longest wait in a queue and the longest work.
const resumeTimeout = 48 * time.Hour

// riverQueue is named for the shop, so that other gateways on the database do not fetch its jobs.
func (g *Gateway) riverQueue() string {
	sum := sha256.Sum256([]byte(g.store.shop))
	return fmt.Sprintf("gateway_%x", sum[:8])
}

// runRiver resumes interrupted jobs until ctx ends.
func (g *Gateway) runRiver(ctx context.Context) error {
	plan := jobs.NewPlan()
	river.AddWorker(plan.Workers, &resumer{gateway: g})
	// A worker mostly waits for a slot. The queues and the calls to the facilitator have their own limits.
	plan.Queues[g.riverQueue()] = river.QueueConfig{MaxWorkers: river.QueueNumWorkersMax}
	return jobs.Run(ctx, g.Pool, plan)
}

type resumeArgs struct {
	JobID string `json:"jobId"`
}

func (resumeArgs) Kind() string { return "gateway_resume" }

type resumer struct {
	river.WorkerDefaults[resumeArgs]
	gateway *Gateway
}

func (*resumer) Timeout(*river.Job[resumeArgs]) time.Duration { return resumeTimeout }

// Work finishes a job from its stored stage. It does nothing if the job has had a heartbeat
// since it was enqueued, so the same job may safely be enqueued twice.
func (w *resumer) Work(ctx context.Context, task *river.Job[resumeArgs]) error {
	g := w.gateway
	j, err := g.store.takeOver(ctx, task.Args.JobID, task.ID, g.HeartbeatTimeout, g.serviceNames())
	if err != nil || j == nil {
		return err
	}
	if err := g.noteKeyChange(ctx, j); err != nil {
		return err
	}
	r := &run{job: j, queue: g.queues[j.Service], hasPlace: j.needsSlot()}
	if r.hasPlace {
		r.queue.addPlaces(1) // even in a full queue, since the job was accepted long ago
	}
	return g.execute(ctx, r)
}

func (g *Gateway) serviceNames() []string { return slices.Collect(maps.Keys(g.queues)) }

// checkJobs sends a heartbeat for the jobs running here, and asks River to resume those whose
// heartbeats have stopped. River has no heartbeat of its own: it notices a crashed worker only
// after the job's whole timeout, by when the payment has expired.
func (g *Gateway) checkJobs(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	var running []*job
	for r := range g.runs.Range {
		running = append(running, r.(*run).job)
	}
	if err := g.store.heartbeat(ctx, running); err != nil {
		return err
	}
	timedOut, err := g.countInterrupted(ctx)
	if err != nil {
		return err
	}
	// A gap between two checks means that the database was down, and then no replica could
	// send heartbeats. They are all given one more timeout to do so.
	now := time.Now()
	if now.Sub(g.lastCheck) > g.HeartbeatTimeout*3/4 {
		g.resumeNothingUntil = now.Add(g.HeartbeatTimeout)
	}
	g.lastCheck = now
	if len(timedOut) == 0 || now.Before(g.resumeNothingUntil) {
		return nil
	}
	tasks := make([]river.InsertManyParams, len(timedOut))
	for i, id := range timedOut {
		// A task that fails needs no retry, since a later check enqueues another.
		tasks[i] = river.InsertManyParams{Args: resumeArgs{JobID: id}, InsertOpts: &river.InsertOpts{Queue: g.riverQueue(), MaxAttempts: 1}}
	}
	_, err = g.river.InsertMany(ctx, tasks)
	return err
}

// countInterrupted keeps room in each queue for the jobs that may soon be resumed, and returns the
// ids of those that are due. In a new process, that is every job with no heartbeat since it started.
func (g *Gateway) countInterrupted(ctx context.Context) (timedOut []string, _ error) {
	silent, err := g.store.silentJobs(ctx, min(time.Since(g.started), g.HeartbeatTimeout), g.serviceNames())
	if err != nil {
		return nil, err
	}
	counts := map[string]int{}
	for _, j := range silent {
		if j.needsSlot() {
			counts[j.Service]++
		}
		if j.Silence >= g.HeartbeatTimeout {
			timedOut = append(timedOut, j.ID)
		}
	}
	for name, q := range g.queues {
		q.locked(func() { q.interrupted = counts[name] })
	}
	return timedOut, nil
}

// refuseStranded reports an unfinished job that a change to the file would leave with no gateway to finish it.
func (g *Gateway) refuseStranded(ctx context.Context) error {
	if g.store.findStranded(ctx, g.Shop.Network.ID, g.serviceNames(), 0) == nil {
		return nil
	}
	// Only time tells a gateway that stopped a moment ago from one that is still running its jobs.
	if err := retry.Sleep(ctx, g.HeartbeatTimeout); err != nil {
		return err
	}
	return g.store.findStranded(ctx, g.Shop.Network.ID, g.serviceNames(), g.HeartbeatTimeout)
}
