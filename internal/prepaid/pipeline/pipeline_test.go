package pipeline

import (
	"errors"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func start(t *testing.T) *Pipeline {
	t.Parallel()
	p := New(pgtest.Pool(t)).Durable
	if _, err := p.pool.Exec(t.Context(), `CREATE TABLE marks (n integer CONSTRAINT positive CHECK (n > 0))`); err != nil {
		t.Fatal(err)
	}
	return p
}

// asOneGroup holds the pipeline back until every call is waiting, and returns their errors.
func asOneGroup(t *testing.T, p *Pipeline, calls ...func() error) []error {
	p.sending = true
	errs := make([]error, len(calls))
	var all sync.WaitGroup
	for i, call := range calls {
		all.Go(func() { errs[i] = call() })
		waitfor.True(t, "a call to queue", func() bool {
			p.mu.Lock()
			defer p.mu.Unlock()
			return len(p.waiting) == i+1
		})
	}
	p.drain()
	all.Wait()
	return errs
}

func mark(t *testing.T, p *Pipeline, numbers ...int) func() error {
	return func() error {
		var batch pgx.Batch
		for _, n := range numbers {
			batch.Queue(`INSERT INTO marks VALUES ($1)`, n)
		}
		return p.Run(t.Context(), "", &batch)
	}
}

func wantMarks(t *testing.T, p *Pipeline, wantSum, wantCommits int) {
	t.Helper()
	var sum, commits int
	err := p.pool.QueryRow(t.Context(), `SELECT sum(n), count(DISTINCT xmin::text) FROM marks`).Scan(&sum, &commits)
	if err != nil || sum != wantSum || commits != wantCommits {
		t.Errorf("the marks add up to %d in %d commits (%v), want %d in %d", sum, commits, err, wantSum, wantCommits)
	}
}

func TestGroupSharesACommitButNotItsAnswers(t *testing.T) {
	p := start(t)
	var none, seven int
	errs := asOneGroup(t, p,
		mark(t, p, 1),
		func() error { return p.Scan(t.Context(), "", `SELECT 1 WHERE false`, nil, &none) },
		func() error { return p.Scan(t.Context(), "", `SELECT $1::integer`, []any{7}, &seven) },
		mark(t, p, 10),
	)
	if errors.Join(errs[0], errs[2], errs[3]) != nil || !errors.Is(errs[1], pgx.ErrNoRows) || seven != 7 {
		t.Errorf("got %v and %d", errs, seven)
	}
	wantMarks(t, p, 11, 1)
}

func TestRefusedBatchHarmsNoOther(t *testing.T) {
	for name, refused := range map[string]func(*testing.T, *Pipeline) func() error{
		"without a callback": func(t *testing.T, p *Pipeline) func() error { return mark(t, p, 10, -1) },
		"with one": func(t *testing.T, p *Pipeline) func() error {
			return func() error {
				return p.Scan(t.Context(), "", `INSERT INTO marks VALUES ($1) RETURNING n`, []any{-1}, new(int))
			}
		},
	} {
		for _, others := range []int{1, 2} { // The refusal comes last, then in the middle.
			t.Run(name, func(t *testing.T) {
				p := start(t)
				errs := asOneGroup(t, p, []func() error{mark(t, p, 1), refused(t, p), mark(t, p, 1)}[:1+others]...)
				if errs[0] != nil || !postgres.Violates(errs[1], "positive") || errors.Join(errs[2:]...) != nil {
					t.Errorf("got %v", errs)
				}
				wantMarks(t, p, others, others)
			})
		}
	}
}

func TestLockedRowHoldsUpOnlyItsOwnBatch(t *testing.T) {
	p := start(t)
	tx, err := p.pool.Begin(t.Context())
	if err == nil {
		_, err = tx.Exec(t.Context(), `SELECT pg_advisory_xact_lock(1)`)
	}
	if err != nil {
		t.Fatal(err)
	}
	errs := asOneGroup(t, p,
		func() error {
			return p.Scan(t.Context(), "", `SELECT true FROM pg_advisory_xact_lock(1)`, nil, new(bool))
		},
		func() error { return errors.Join(mark(t, p, 1)(), tx.Commit(t.Context())) },
	)
	if err := errors.Join(errs...); err != nil {
		t.Error(err)
	}
}

func TestOnlyTheQuickLaneSkipsTheDisk(t *testing.T) {
	lanes := New(start(t).pool)
	for _, lane := range []*Pipeline{lanes.Quick, lanes.Durable} {
		var waits string
		if err := lane.Scan(t.Context(), "", `SELECT current_setting('synchronous_commit')`, nil, &waits); err != nil || (waits == "on") != (lane == lanes.Durable) {
			t.Errorf("synchronous_commit is %q, %v", waits, err)
		}
	}
}
