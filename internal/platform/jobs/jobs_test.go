package jobs

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestAWorkerWaitsForPostgresAndLeavesUnknownKindsAlone(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), pgtest.Pool(t)
	client, err := NewClient(pool)
	if err != nil {
		t.Fatal(err)
	}
	unknown, err := client.Insert(ctx, periodic{"from_a_newer_release"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	if _, err := client.Insert(ctx, periodic{"tidy"}, nil); err != nil {
		t.Fatal(err)
	}

	var tried, tidied atomic.Bool
	config := pool.Config()
	config.BeforeConnect = func(context.Context, *pgx.ConnConfig) error {
		if !tried.Swap(true) {
			return errors.New("the database system is starting up")
		}
		return nil
	}
	restarting, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		t.Fatal(err)
	}
	defer restarting.Close()
	plan := NewPlan()
	plan.Every(time.Hour, "tidy", func(context.Context) error { tidied.Store(true); return nil })
	working, stop := context.WithCancel(ctx)
	stopped := make(chan error, 1)
	go func() { stopped <- Run(working, restarting, plan) }()
	waitfor.True(t, "the periodic", func() bool { return tidied.Load() || len(stopped) > 0 })
	stop()
	if err := <-stopped; err != nil {
		t.Fatal(err)
	}
	if job, err := client.JobGet(ctx, unknown.Job.ID); err != nil || job.Attempt != 0 {
		t.Errorf("the unknown job became %+v (%v)", job, err)
	}
}
