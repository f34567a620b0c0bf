package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A State says whether a database may have lost commits. Its times are whole seconds.
type State struct {
	// Run changes when the server restarts, another takes over, or a dump is restored.
	Run string
	// NoticedAt is when this run was first seen.
	NoticedAt time.Time
	// Undecided means that the run began with a failover or a restore, and that witnesses have yet to report.
	Undecided bool
	// LostAt is when the latest loss was noticed, or the Unix epoch. Any commit before it may be missing.
	LostAt time.Time
}

// ErrChanged means that the database is no longer in the State from which the caller decided.
var ErrChanged = errors.New("the database has restarted, failed over or been restored")

func queueState(batch *pgx.Batch, s *State) {
	batch.Queue(`SELECT run, noticed_at, undecided, lost_at FROM database_state`).QueryRow(func(row pgx.Row) error {
		return row.Scan(&s.Run, &s.NoticedAt, &s.Undecided, &s.LostAt)
	})
}

// queueLoss dates a loss from the start of the run, or from now if it may have happened since.
func queueLoss(batch *pgx.Batch, duringRun bool) {
	batch.Queue(`
		UPDATE database_state SET undecided = false, lost_at = greatest(lost_at, CASE WHEN $1 THEN next_second() ELSE noticed_at END)`, duringRun)
}

// ReadState returns the state without becoming a witness.
func ReadState(ctx context.Context, pool *pgxpool.Pool) (State, error) {
	return changeState(ctx, pool, func(*pgx.Batch) {})
}

// DeclareRestore records that any commit until now may be missing.
func DeclareRestore(ctx context.Context, pool *pgxpool.Pool) (State, error) {
	return changeState(ctx, pool, func(batch *pgx.Batch) { queueLoss(batch, true) })
}

// DeclareLoss records that commits from before the present run are missing. It is for
// evidence from outside: a copy of the server's files looks like a restart to Postgres itself.
func DeclareLoss(ctx context.Context, pool *pgxpool.Pool) (State, error) {
	return changeState(ctx, pool, func(batch *pgx.Batch) { queueLoss(batch, false) })
}

func changeState(ctx context.Context, pool *pgxpool.Pool, change func(*pgx.Batch)) (s State, err error) {
	var batch pgx.Batch
	batch.Queue(`SELECT database_notice()`)
	change(&batch)
	queueState(&batch, &s)
	if err := pool.SendBatch(ctx, &batch).Close(); err != nil {
		return State{}, fmt.Errorf("update the database's state: %w", err)
	}
	return s, nil
}
