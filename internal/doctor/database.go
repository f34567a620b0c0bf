package doctor

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
)

const maxJobDelay = 5 * time.Minute

// Database examines Postgres and the job queue, and reports whether they can be written. A replica may open perReplica connections.
func (f *Findings) Database(ctx context.Context, pool *pgxpool.Pool, perReplica int) (writable bool, _ error) {
	var (
		release        string
		durable        bool
		free           int
		theirs, oldest time.Time
	)
	err := pool.QueryRow(ctx, `
		SELECT current_setting('server_version'), current_setting('fsync') = 'on',
			current_setting('max_connections')::integer - current_setting('superuser_reserved_connections')::integer
				- (SELECT count(*) FROM pg_stat_activity WHERE datname IS NOT NULL),
			(SELECT coalesce(min(scheduled_at), now()) FROM river_job WHERE state IN ('available', 'scheduled', 'retryable')),
			clock_timestamp()`).Scan(&release, &durable, &free, &oldest, &theirs)
	if err != nil {
		return false, fmt.Errorf("examine the database: %w", err)
	}
	skew, delay := time.Since(theirs).Abs(), max(0, theirs.Sub(oldest))

	f.Add("database", "Postgres "+release+", with the schema up to date",
		adviseIf(!durable, "Turn on fsync: a crash could forget a payment that was sent."))
	f.Add("connections", fmt.Sprintf("%d free", free),
		adviseIf(free < perReplica, fmt.Sprintf("Raise max_connections, or lower DATABASE_CONNECTIONS: one more replica can open %d.", perReplica)))
	err = postgres.CheckWritable(ctx, pool)
	switch {
	case err == nil:
		f.Add("storage", "takes writes", "")
	case errors.Is(err, postgres.ErrDiskFull), errors.Is(err, postgres.ErrReadOnly):
		f.Add("storage", "no payment can be stored: "+err.Error(), "Give Postgres more disk space. Some hosts also make a full database read-only.")
	default:
		return false, fmt.Errorf("examine the database's storage: %w", err)
	}
	f.Add("jobs", fmt.Sprintf("the oldest due job has waited %s", delay.Round(time.Second)),
		adviseIf(delay > maxJobDelay, "Start a replica with the worker role, or more of them."))
	f.Add("clock", fmt.Sprintf("%s from the database's", skew.Round(time.Millisecond)),
		adviseIf(skew > maxClockSkew, "Synchronize both machines with NTP."))
	return err == nil, nil
}

// Connections counts those that pools of this name have open, in any process.
func Connections(ctx context.Context, pool *pgxpool.Pool, name string) (open int, err error) {
	err = pool.QueryRow(ctx, `
		SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'souk ' || $1`, name).Scan(&open)
	return open, err
}
