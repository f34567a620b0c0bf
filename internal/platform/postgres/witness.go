package postgres

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"

	"github.com/souk402/souk/internal/platform/retry"
)

const (
	reportInterval = time.Second
	// reportTimeout bounds a report to a host that has vanished.
	reportTimeout = 5 * time.Second
	// fastInterval replaces reportInterval while the database is down or undecided.
	fastInterval = 200 * time.Millisecond
	// reportLifetime is how long after a report a witness may act. The schema relies on it.
	reportLifetime = 30 * time.Second

	// After a failover, the state stays undecided for at least minDecision, so that a witness unknown to the
	// new primary can report a loss. A known witness that has not reported by maxDecision counts as a loss.
	minDecision = 2 * reportInterval
	maxDecision = 10 * time.Second
)

var lossTime = promauto.NewGauge(prometheus.GaugeOpts{
	Name: "souk_database_loss_timestamp_seconds",
	Help: "When a failover or a restore last may have lost commits, or 0.",
})

// A Witness notices that the database has lost commits, before its owner acts on what is left.
//
// A failover keeps the commits up to some point and loses all later ones. A witness commits a
// numbered report every second, and remembers what its owner has acted on since. If the new
// primary has both, this witness lost nothing. The database counts as intact only once every
// witness that it knows has said so. A plain restart loses nothing, and needs no confirmation.
//
// The owner decides from a State, commits through Send, calls Remember, and only then acts.
type Witness struct {
	pool *pgxpool.Pool
	id   uuid.UUID
	// turn is held while reporting, and guards the numbers of the last report sent and the last known to have committed.
	turn          *semaphore.Weighted
	sent, reports int64

	mu          sync.Mutex
	state       State
	validUntil  time.Time
	connections int64 // how many the pool had opened before the last report
	commits     []evidence
}

// evidence is a query that returns a row for as long as a commit survives.
type evidence struct {
	query string
	args  []any
}

// NewWitness does no I/O.
func NewWitness(pool *pgxpool.Pool) *Witness {
	return &Witness{pool: pool, id: uuid.New(), turn: semaphore.NewWeighted(1)}
}

// State returns the database's state. It costs nothing, unless the pool has
// opened a connection since the last report: that may lead to another server.
func (w *Witness) State(ctx context.Context) (State, error) {
	if s, ok := w.cached(); ok {
		return s, nil
	}
	return w.exclusively(ctx, func(ctx context.Context) (State, error) {
		if s, ok := w.cached(); ok {
			return s, nil
		}
		return w.report(ctx)
	})
}

// Decided is State that waits for as long as the state is undecided.
func (w *Witness) Decided(ctx context.Context) (s State, err error) {
	err = retry.Poll(ctx, fastInterval, fastInterval, func() (bool, error) {
		s, err = w.State(ctx)
		return !s.Undecided, err
	})
	return s, err
}

// Refresh is State that always asks the database.
func (w *Witness) Refresh(ctx context.Context) (State, error) { return w.exclusively(ctx, w.report) }

// A Batcher is a pool or a transaction.
type Batcher interface {
	SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults
}

// Send runs a batch only if the database is still in state s, and otherwise returns ErrChanged.
func (w *Witness) Send(ctx context.Context, db Batcher, s State, batch *pgx.Batch) error {
	var guarded pgx.Batch
	guarded.Queue(`SELECT database_require($1, $2)`, s.Run, s.LostAt)
	guarded.QueuedQueries = append(guarded.QueuedQueries, batch.QueuedQueries...)
	err := db.SendBatch(ctx, &guarded).Close()
	if Violates(err, "database_unchanged") {
		w.invalidate()
		return ErrChanged
	}
	return err
}

// Remember records a commit that was made in state s, as a query that returns a row
// while it survives. After ErrChanged the commit may be lost, and must not be acted on.
func (w *Witness) Remember(s State, query string, args ...any) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if s.Run != w.state.Run || !s.LostAt.Equal(w.state.LostAt) || time.Now().After(w.validUntil) {
		return ErrChanged
	}
	w.commits = append(w.commits, evidence{query, args})
	return nil
}

// Run reports until ctx ends, and then withdraws, so that a later failover does not wait for this witness.
func (w *Witness) Run(ctx context.Context) {
	for ctx.Err() == nil {
		wait := reportInterval
		if s, err := w.Refresh(ctx); err != nil || s.Undecided {
			wait = fastInterval
		}
		_ = retry.Sleep(ctx, wait)
	}
	leaving, cancel := context.WithTimeout(context.WithoutCancel(ctx), reportInterval)
	defer cancel()
	_, _ = w.exclusively(leaving, w.withdraw) // A row left behind only makes a failover count as a loss.
}

func (w *Witness) cached() (State, bool) {
	connections := w.pool.Stat().NewConnsCount()
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.state, connections == w.connections && time.Now().Before(w.validUntil)
}

// invalidate makes Remember fail, and State ask the database, until the next report.
func (w *Witness) invalidate() State {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.validUntil = time.Time{}
	return w.state
}

func (w *Witness) exclusively(ctx context.Context, work func(context.Context) (State, error)) (State, error) {
	ctx, cancel := context.WithTimeout(ctx, reportTimeout)
	defer cancel()
	if err := w.turn.Acquire(ctx, 1); err != nil {
		return State{}, err
	}
	defer w.turn.Release(1)
	return work(ctx)
}

func (w *Witness) report(ctx context.Context) (State, error) {
	// One connection is used, so that the check and the report go to the same server.
	conn, err := w.pool.Acquire(ctx)
	if err != nil {
		return State{}, err
	}
	defer conn.Release()
	started, connections := time.Now(), w.pool.Stat().NewConnsCount()
	found, err := w.examine(ctx, conn)
	if err != nil {
		return State{}, fmt.Errorf("look for lost commits: %w", err)
	}

	w.sent++
	var s State
	var batch pgx.Batch
	batch.Queue(`SELECT database_notice()`)
	if found.loss {
		queueLoss(&batch, found.sameRun)
	}
	// A report that timed out may still run, after a later one. If it lowered the number, that would look like a loss.
	batch.Queue(`
		INSERT INTO witnesses SELECT $1, $2, timeline, now() FROM database_state
		ON CONFLICT (id) DO UPDATE SET reports = greatest(witnesses.reports, $2), timeline = excluded.timeline, reported_at = now()`, w.id, w.sent)
	batch.Queue(`
		UPDATE database_state s SET undecided = false, lost_at = CASE WHEN silent THEN noticed_at ELSE lost_at END
		FROM (SELECT EXISTS (SELECT FROM witnesses w, database_state s WHERE w.timeline <> s.timeline) AS silent) AS witnesses
		WHERE undecided AND now() > noticed_at + CASE WHEN silent THEN $2::interval ELSE $1::interval END`, minDecision, maxDecision)
	if w.reports == 0 {
		batch.Queue(`DELETE FROM witnesses WHERE reported_at < now() - interval '30 days' AND NOT (SELECT undecided FROM database_state)`)
	}
	queueState(&batch, &s)
	if err := conn.SendBatch(ctx, &batch).Close(); err != nil {
		return State{}, fmt.Errorf("report to the database: %w", err)
	}
	w.reports = w.sent

	w.mu.Lock()
	defer w.mu.Unlock()
	if w.state.Run != "" && s.LostAt.After(w.state.LostAt) {
		slog.WarnContext(ctx, "the database may have lost commits in a failover or a restore", "before", s.LostAt)
	}
	lossTime.Set(float64(s.LostAt.Unix()))
	// This report came after those commits, so if it survives a failover, they do too.
	w.commits = w.commits[found.commits:]
	w.state, w.validUntil, w.connections = s, started.Add(reportLifetime), connections
	return s, nil
}

type finding struct {
	loss, sameRun bool
	commits       int // how many had been remembered
}

// examine looks for this witness's last report and, on another run, for the commits since.
func (w *Witness) examine(ctx context.Context, conn *pgxpool.Conn) (found finding, err error) {
	var run string
	err = conn.QueryRow(ctx, `SELECT database_run(), coalesce((SELECT reports FROM witnesses WHERE id = $1), 0) < $2`, w.id, w.reports).
		Scan(&run, &found.loss)
	if err != nil {
		return found, err
	}
	w.mu.Lock()
	commits := w.commits
	found.sameRun, found.commits = run == w.state.Run, len(commits)
	if found.loss || !found.sameRun {
		w.validUntil = time.Time{} // A commit that is remembered later would go unexamined.
	}
	w.mu.Unlock()
	if found.loss || found.sameRun {
		return found, nil
	}

	var batch pgx.Batch
	for _, commit := range commits {
		batch.Queue(commit.query, commit.args...).Query(func(rows pgx.Rows) error {
			found.loss = found.loss || !rows.Next()
			return nil
		})
	}
	err = conn.SendBatch(ctx, &batch).Close()
	return found, err
}

// withdraw leaves the row if the run has changed, since this witness has then yet to confirm that it lost nothing.
func (w *Witness) withdraw(ctx context.Context) (State, error) {
	s := w.invalidate()
	w.reports = 0
	_, err := w.pool.Exec(ctx, `DELETE FROM witnesses WHERE id = $1 AND database_run() = $2`, w.id, s.Run)
	return s, err
}
