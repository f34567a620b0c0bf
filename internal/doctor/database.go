package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/internal/platform/postgres"
)

const maxJobDelay = 5 * time.Minute

// examineDatabase looks at Postgres and the job queue, and reports whether they can be written.
func (e *examination) examineDatabase(ctx context.Context) (writable bool, _ error) {
	perReplica := int(e.settings.DatabaseConnections)
	var (
		release        string
		durable        bool
		free           int
		theirs, oldest time.Time
	)
	err := e.pool.QueryRow(ctx, `
		SELECT current_setting('server_version'), current_setting('fsync') = 'on',
			current_setting('max_connections')::integer - current_setting('superuser_reserved_connections')::integer
				- (SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL),
			(SELECT coalesce(min(scheduled_at), now()) FROM river_job WHERE state IN ('available', 'scheduled', 'retryable')),
			clock_timestamp()`).Scan(&release, &durable, &free, &oldest, &theirs)
	if err != nil {
		return false, fmt.Errorf("examine the database: %w", err)
	}
	skew, delay := time.Since(theirs).Abs(), max(0, theirs.Sub(oldest))

	e.Add("database", "Postgres "+release+", with the schema up to date",
		adviseIf(!durable, "Turn on fsync: a crash could forget a payment that was sent."))
	e.Add("connections", fmt.Sprintf("%d free", free),
		adviseIf(free < perReplica, fmt.Sprintf("Raise max_connections, or lower DATABASE_CONNECTIONS: one more replica can open %d.", perReplica)))
	err = postgres.CheckWritable(ctx, e.pool)
	switch {
	case err == nil:
		e.Add("storage", "takes writes", "")
	case errors.Is(err, postgres.ErrDiskFull), errors.Is(err, postgres.ErrReadOnly):
		e.Add("storage", "no payment can be stored: "+err.Error(), "Give Postgres more disk space. Some hosts also make a full database read-only.")
	default:
		return false, fmt.Errorf("examine the database's storage: %w", err)
	}
	e.Add("jobs", fmt.Sprintf("the oldest due job has waited %s", delay.Round(time.Second)),
		adviseIf(delay > maxJobDelay, "Start a replica with the worker role, or more of them."))
	e.Add("clock", fmt.Sprintf("%s from the database's", skew.Round(time.Millisecond)),
		adviseIf(skew > maxClockSkew, "Synchronize both machines with NTP."))
	return err == nil, nil
}

func (e *examination) examineLog(ctx context.Context) error {
	keys, err := e.settings.LogKeys()
	if err != nil || !e.settings.BazaarEnabled {
		return err
	}
	err = history.Check(ctx, e.pool, keys)
	_, lacksKey := errors.AsType[history.KeyError](err)
	switch {
	case err == nil:
		e.Add("log", "can be signed", "")
	case errors.Is(err, history.ErrNotStarted):
		e.Add("log", "is started by the first worker", "")
	case lacksKey:
		e.Add("log", "no running worker has its key, and nor do these settings", err.Error()+".")
	case errors.Is(err, history.ErrDamaged):
		e.Add("log", err.Error(), "Restore the database from a backup.")
	case errors.Is(err, history.ErrNoWorker):
		e.Add("log", err.Error(), "Start a replica with the worker role and these settings.")
	default:
		return fmt.Errorf("examine the history log: %w", err)
	}
	return nil
}
