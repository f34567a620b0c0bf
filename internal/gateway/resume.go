package gateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/jobs"
)

// longestRun is beyond the longest wait in a queue and the longest work.
const longestRun = 48 * time.Hour

// riverQueue keeps a shop's jobs from the other gateways on its database.
func (s store) riverQueue() string {
	sum := sha256.Sum256([]byte(s.shop))
	return fmt.Sprintf("gateway_%x", sum[:8])
}

// runRiver works the jobs that no request runs, until ctx ends. Tending goes on
// until River has stopped, or another replica would take a live job for dead.
func (g *Gateway) runRiver(ctx context.Context) error {
	plan := jobs.NewPlan()
	river.AddWorker(plan.Workers, &resumer{gateway: g})
	// A worker mostly waits for a slot. The queues and the facilitator have their own bounds.
	plan.Queues[g.store.riverQueue()] = river.QueueConfig{MaxWorkers: river.QueueNumWorkersMax}
	plan.Every(10*time.Minute, "gateway_retention", func(ctx context.Context) error { return g.store.dropExpired(ctx, time.Now()) })

	tending, stop := context.WithCancel(context.WithoutCancel(ctx))
	var tender sync.WaitGroup
	defer tender.Wait()
	defer stop()
	tender.Go(func() {
		for sleep(tending, g.Lease/5) == nil {
			jobs.Failed(tending, "gateway_recovery", g.tend(tending))
		}
	})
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

func (*resumer) Timeout(*river.Job[resumeArgs]) time.Duration { return longestRun }

// Work resumes a job from its stored stage. If that is settling, the call was cut
// short, and the payment is uncertain.
func (w *resumer) Work(ctx context.Context, runner *river.Job[resumeArgs]) error {
	g := w.gateway
	j, err := g.store.one(ctx, `
		UPDATE gateway_jobs SET alive_at = now(),
			stage = CASE stage WHEN 'settling' THEN 'payment_uncertain' ELSE stage END,
			updated_at = CASE stage WHEN 'settling' THEN now() ELSE updated_at END
		WHERE id = $1 AND runner = $2
		RETURNING `+summary+`, input`, runner.Args.JobID, runner.ID)
	if err != nil || j == nil {
		return err
	}
	r := &run{job: j, queue: g.queues[j.Service], leave: func() {}} // its place is in the backlog
	if r.queue == nil {
		return river.JobSnooze(g.Lease) // for a replica whose file has the service
	}
	if err := g.noteKeyChange(ctx, j); err != nil {
		return err
	}
	g.runs.Store(r, nil)
	defer g.runs.Delete(r)
	defer r.vacate()
	if err := g.drive(ctx, r); err != nil || r.Stage != jobapi.PaymentUncertain {
		return err
	}
	// Look less often as an outage drags on.
	return river.JobSnooze(min(max(g.Lease/5, time.Since(r.UpdatedAt)/8), time.Minute))
}

// handOver gives a job to a new River job, unless it has left this runner already.
func (g *Gateway) handOver(ctx context.Context, id string, runner int64) error {
	err := pgx.BeginFunc(ctx, g.Pool, func(tx pgx.Tx) error {
		// One that fails is replaced at once by tend, not retried by River.
		next, err := g.river.InsertTx(ctx, tx, resumeArgs{JobID: id}, &river.InsertOpts{Queue: g.store.riverQueue(), MaxAttempts: 1})
		if err != nil {
			return err
		}
		moved, err := tx.Exec(ctx, `UPDATE gateway_jobs SET runner = $3 WHERE id = $1 AND runner = $2`, id, runner, next.Job.ID)
		if err == nil && moved.RowsAffected() == 0 {
			return errOvertaken
		}
		return err
	})
	if err != nil && !errors.Is(err, errOvertaken) {
		return fmt.Errorf("hand job %s to River: %w", id, err)
	}
	return nil
}

// tend vouches for the jobs running here, and hands over those whose runner has
// ended or gone silent. River's own rescue would take a minute or more, which is
// longer than a payment lives.
func (g *Gateway) tend(ctx context.Context) error {
	if err := g.keepAlive(ctx); err != nil {
		return err
	}
	rows, _ := g.Pool.Query(ctx, `
		SELECT j.id::text, runner FROM gateway_jobs j LEFT JOIN river_job r ON r.id = runner
		WHERE runner IS NOT NULL AND shop = $1 AND (r.finalized_at IS NOT NULL
			OR (r.id IS NULL OR r.state = 'running') AND greatest(r.attempted_at, alive_at) < now() - $2::interval)
		ORDER BY j.created_at`, g.store.shop, g.Lease)
	orphans, err := pgx.CollectRows(rows, pgx.RowToStructByNameLax[job])
	if err != nil {
		return err
	}
	// While the database was away no replica could vouch, so each gets a lease to do it.
	if time.Since(g.tendedAt) > g.Lease*3/4 {
		g.truceUntil = time.Now().Add(g.Lease)
	}
	if time.Now().After(g.truceUntil) {
		for _, j := range orphans {
			err = errors.Join(err, g.handOver(ctx, j.ID, j.Runner))
		}
	}
	g.tendedAt = time.Now()
	return errors.Join(err, g.countBacklog(ctx))
}

func (g *Gateway) keepAlive(ctx context.Context) error {
	var ids []string
	var runners []int64
	for r := range g.runs.Range {
		ids, runners = append(ids, r.(*run).ID), append(runners, r.(*run).Runner)
	}
	if ids == nil {
		return nil
	}
	_, err := g.Pool.Exec(ctx, `
		UPDATE gateway_jobs SET alive_at = now() WHERE (id, runner) IN (SELECT * FROM unnest($1::uuid[], $2::bigint[]))
		RETURNING `+skipFlush, ids, runners)
	return err
}

// countBacklog tells each queue of the jobs that are River's, or that have shown
// no life since this process started, and so may soon be.
func (g *Gateway) countBacklog(ctx context.Context) error {
	rows, _ := g.Pool.Query(ctx, `
		SELECT service, charge, stage FROM gateway_jobs
		WHERE runner IS NOT NULL AND shop = $1 AND (runner <> 0 OR alive_at < now() - $2::interval)`, g.store.shop, time.Since(g.started))
	unfinished, err := pgx.CollectRows(rows, pgx.RowToStructByNameLax[job])
	if err != nil {
		return err
	}
	backlogs := map[string]int{}
	for _, j := range unfinished {
		if j.needsSlot() {
			backlogs[j.Service]++
		}
	}
	for name, q := range g.queues {
		q.change(func() { q.backlog = backlogs[name] })
	}
	return nil
}

// refuseStranded reports unfinished jobs that a change to the file would leave
// with no gateway to finish them: those of this shop's that it no longer sells,
// and, if this shop is new here, those of another that nobody is running.
func (g *Gateway) refuseStranded(ctx context.Context) error {
	if g.findStranded(ctx, 0) == nil {
		return nil
	}
	// A gateway that stopped a moment ago looks alive until its lease runs out.
	return cmp.Or(sleep(ctx, g.Lease), g.findStranded(ctx, g.Lease))
}

func (g *Gateway) findStranded(ctx context.Context, silence time.Duration) error {
	var shop, service, network string
	err := g.Pool.QueryRow(ctx, `
		SELECT shop, service, network FROM gateway_jobs WHERE runner IS NOT NULL AND CASE
			WHEN shop = $1 THEN network <> $2 OR service <> ALL($3)
			ELSE alive_at < now() - $4::interval AND NOT EXISTS (SELECT FROM gateway_jobs WHERE shop = $1) END
		LIMIT 1`, g.store.shop, g.Shop.Network.ID, slices.Collect(maps.Keys(g.queues)), silence).Scan(&shop, &service, &network)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("the database has unfinished jobs of the service %q on %s at the public_url %s; run a file that has it until they finish", service, network, shop)
}
