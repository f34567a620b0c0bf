//go:build slow

package postgres_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
)

// A replica has a witness that reports only when the test says so.
type replica struct {
	*postgres.Witness
	t    *testing.T
	pool *pgxpool.Pool
}

func (r replica) report() (s postgres.State) {
	waitfor.True(r.t, "a report", func() bool {
		var err error
		s, err = r.Refresh(r.t.Context())
		return err == nil
	})
	return s
}

func (r replica) commit(s postgres.State, value int) error {
	var batch pgx.Batch
	batch.Queue(`INSERT INTO acts VALUES ($1)`, value)
	if err := r.Send(r.t.Context(), r.pool, s, &batch); err != nil {
		return err
	}
	return r.Remember(s, `SELECT FROM acts WHERE value = $1`, value)
}

func (r replica) leave() {
	r.report()
	ctx, cancel := context.WithCancel(r.t.Context())
	cancel()
	r.Run(ctx)
}

// The cases share two servers, which take turns as the primary.
func TestWitnessesNoticeLostCommits(t *testing.T) {
	t.Parallel()
	pair := pgtest.NewPair(t)
	if _, err := pgtest.Open(t, pair.URL).Exec(t.Context(), `CREATE TABLE acts (value integer)`); err != nil {
		t.Fatal(err)
	}
	join := func() replica {
		pool := pgtest.Open(t, pair.URL)
		r := replica{postgres.NewWitness(pool), t, pool}
		r.report()
		return r
	}
	acts := 0
	act := func(r replica) {
		t.Helper()
		acts++
		if err := r.commit(r.report(), acts); err != nil {
			t.Fatal(err)
		}
	}
	var last postgres.State
	expect := func(what string, lost bool, replicas ...replica) {
		t.Helper()
		var s postgres.State
		waitfor.True(t, what, func() bool {
			for _, r := range replicas {
				s = r.report()
			}
			return !s.Undecided
		})
		if s.Run == last.Run || s.LostAt.After(last.LostAt) != lost {
			t.Fatalf("%s: the state went from %+v to %+v", what, last, s)
		}
		last = s
		// Losses are dated in whole seconds, so the next one must fall in a later second to be told apart.
		waitfor.True(t, "the next second", func() bool { return time.Now().After(s.LostAt) })
	}
	a, b := join(), join()
	last = a.report()

	act(a)
	before := a.report()
	pair.Crash()
	c := join()
	expect("a crash, met first by a new replica", false, c, a, b)
	if err := a.commit(before, 0); !errors.Is(err, postgres.ErrChanged) {
		t.Errorf("a commit that was decided before the crash gives %v", err)
	}
	c.leave()

	act(b)
	pair.Failover()
	c = join()
	if a.report(); !c.report().Undecided {
		t.Error("it was decided before every witness had reported")
	}
	expect("a failover that lost nothing", false, a, b, c)
	c.leave()

	pair.Follow()
	s := b.report()
	pair.Cut()
	if err := b.commit(s, -1); err != nil {
		t.Fatal(err)
	}
	pair.Failover()
	expect("one commit lost, after the last report", true, a, b)

	pair.Follow()
	pair.Cut()
	c = join()
	act(c)
	pair.Failover()
	expect("the loss of all that a new replica did", true, a, b, c)
}

func TestARestoredDumpIsALoss(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), pgtest.Open(t, pgtest.NewPair(t).URL)
	// What restoring a dump does to each table.
	_, err := pool.Exec(ctx, `CREATE TABLE restored (LIKE database_state INCLUDING ALL); INSERT INTO restored TABLE database_state;
		DROP TABLE database_state; ALTER TABLE restored RENAME TO database_state`)
	if err != nil {
		t.Fatal(err)
	}
	if s, err := postgres.NewWitness(pool).State(ctx); err != nil || s.Undecided || s.LostAt.Unix() == 0 {
		t.Errorf("got %+v, %v", s, err)
	}
}

func TestAReportThatRunsLateIsNoLoss(t *testing.T) {
	pool := pgtest.Open(t, pgtest.NewPair(t).URL)
	r := replica{postgres.NewWitness(pool), t, pool}
	r.report()
	before := r.report()
	replica{r.Twin(), t, pool}.report()
	if after := r.report(); !after.LostAt.Equal(before.LostAt) {
		t.Errorf("a loss was declared at %v", after.LostAt)
	}
}
