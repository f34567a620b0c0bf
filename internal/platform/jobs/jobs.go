// Package jobs configures River, which runs Souk's background work.
//
// Any replica may enqueue through a Client. Only a replica that calls Run
// works jobs, and it works every kind that it knows.
package jobs

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivertype"

	"github.com/souk402/souk/internal/platform/retry"
)

const (
	// timeout is how long a job may run, unless its worker has a Timeout of its own.
	timeout = time.Minute
	// rescueAfter is when a running job is presumed to have crashed. It leaves
	// one that has timed out a moment to return, so that it does not run twice at once.
	rescueAfter = timeout + 15*time.Second

	// An insert within the cooldown of the last sends no notification and waits for
	// the poll, so both are well below River's defaults.
	fetchCooldown = 5 * time.Millisecond
	pollInterval  = 200 * time.Millisecond

	retention    = time.Hour
	restartDelay = time.Second
	stopGrace    = 10 * time.Second
)

// Client enqueues jobs.
type Client = river.Client[pgx.Tx]

// NewClient returns a client that enqueues jobs and works none.
func NewClient(pool *pgxpool.Pool) (*Client, error) {
	return river.NewClient(riverpgxv5.New(pool), &river.Config{FetchCooldown: fetchCooldown, Logger: slog.Default()})
}

// Unique returns the options of a job that River drops while another with the same arguments is waiting or
// running. River does not retry it, so its work must stay due, and whoever finds it due must insert a new job.
func Unique(queue string) river.InsertOpts {
	return river.InsertOpts{Queue: queue, MaxAttempts: 1, UniqueOpts: river.UniqueOpts{
		ByArgs:  true,
		ByState: []rivertype.JobState{rivertype.JobStateAvailable, rivertype.JobStatePending, rivertype.JobStateRunning, rivertype.JobStateScheduled},
	}}
}

// A Plan collects what each package wants run.
type Plan struct {
	Workers  *river.Workers
	Queues   map[string]river.QueueConfig
	Periodic []*river.PeriodicJob
	// WorkOnly is for a replica that works some queues but lacks the periodic jobs. It never becomes
	// River's leader, which enqueues those, and it polls in place of listening on a connection of its own.
	WorkOnly bool
}

// NewPlan returns a plan with only the default queue, which serves housekeeping.
func NewPlan() *Plan {
	return &Plan{
		Workers: river.NewWorkers(),
		Queues:  map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: 4, FetchPollInterval: time.Second}},
	}
}

type periodic struct {
	kind string
}

func (c periodic) Kind() string { return c.kind }

// Every runs work on one replica at each interval, and when a replica becomes
// River's leader. A failure is retried at the next interval.
func (p *Plan) Every(interval time.Duration, kind string, work func(context.Context) error) {
	river.AddWorkerArgs(p.Workers, periodic{kind}, river.WorkFunc(func(ctx context.Context, _ *river.Job[periodic]) error { return work(ctx) }))
	p.Periodic = append(p.Periodic, river.NewPeriodicJob(
		river.PeriodicInterval(interval),
		func() (river.JobArgs, *river.InsertOpts) { return periodic{kind}, &river.InsertOpts{MaxAttempts: 1} },
		&river.PeriodicJobOpts{RunOnStart: true},
	))
}

// Run works the plan's jobs until ctx ends, then gives running ones a moment to finish.
func Run(ctx context.Context, pool *pgxpool.Pool, plan *Plan) error {
	client, err := river.NewClient(riverpgxv5.New(pool), &river.Config{
		Workers:                     plan.Workers,
		Queues:                      plan.Queues,
		LeaderElectionDisabled:      plan.WorkOnly,
		PollOnly:                    plan.WorkOnly,
		PeriodicJobs:                plan.Periodic,
		JobTimeout:                  timeout,
		RescueStuckJobsAfter:        rescueAfter,
		FetchCooldown:               fetchCooldown,
		FetchPollInterval:           pollInterval,
		CompletedJobRetentionPeriod: retention,
		CancelledJobRetentionPeriod: retention,
		SoftStopTimeout:             stopGrace,
		ErrorHandler:                failures{},
		Logger:                      slog.New(warningsOnly{slog.Default().Handler()}),
		// During an upgrade, an older worker must not use up a new kind's attempts.
		FetchOnlyKnownKinds: true,
		// The nightly REINDEX waits for any backup in progress. Timed out, it would
		// leave an invalid index behind, and River would never try again.
		ReindexerTimeout: -1,
	})
	if err != nil {
		return fmt.Errorf("configure jobs: %w", err)
	}
	// River cleans up after a REINDEX only when it is told to stop, not when its context ends.
	running, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	whileStarting := context.AfterFunc(ctx, abort)
	// Start fails if Postgres is down at that instant.
	if retry.Until(ctx, restartDelay, restartDelay, func() bool {
		err := client.Start(running)
		Failed(running, "start_jobs", err)
		return err == nil
	}) != nil {
		return nil // Asked to stop before River had started.
	}
	whileStarting()
	<-ctx.Done()
	return client.Stop(context.WithoutCancel(ctx))
}
