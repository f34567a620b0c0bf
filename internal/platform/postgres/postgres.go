// Package postgres connects to Postgres, migrates it, and notices when it has lost commits.
package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	connectTimeout = 10 * time.Second
	// pingTimeout leaves a caller time to try another connection. Without it, a dead one takes its whole deadline.
	pingTimeout = 2 * time.Second
	// maxSilence is how long either end waits for a host that has vanished.
	maxSilence = 30 * time.Second
)

// sessionSettings state what Souk relies on, whatever the server's defaults. A
// commit must be on disk before a payment is sent, and a statement that follows a
// lock must see what its last holder wrote. The keep-alives free a vanished
// replica's locks after maxSilence, where the default is two hours.
const sessionSettings = `
	SET default_transaction_isolation = 'read committed';
	SET timezone = 'UTC';
	SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; SET tcp_user_timeout = 30000;
	SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'`

// ErrURL is returned for a connection string that does not parse. It never
// quotes the string, which may hold a password.
var ErrURL = errors.New("not a Postgres URL such as postgres://user:password@host/database")

// Open returns a pool of at most size connections, and checks that it works.
// The name shows in pg_stat_activity.
func Open(ctx context.Context, url, name string, size int32) (*pgxpool.Pool, error) {
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, ErrURL
	}
	config.MaxConns = size
	config.PingTimeout = cmp.Or(config.PingTimeout, pingTimeout)
	config.MaxConnLifetimeJitter = cmp.Or(config.MaxConnLifetimeJitter, config.MaxConnLifetime/4)
	configure(&config.ConnConfig.Config, name)
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("open pool: %w", err)
	}
	if err := pool.Ping(ctx); err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

func configure(config *pgconn.Config, name string) {
	config.RuntimeParams["application_name"] = "souk " + name
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.DialFunc = (&net.Dialer{Timeout: config.ConnectTimeout, Control: limitSilence}).DialContext
	// Of several hosts, or after a failover, only the primary will do.
	config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	// These are statements because PgBouncer refuses most start-up parameters.
	config.AfterConnect = func(ctx context.Context, conn *pgconn.PgConn) error {
		return conn.Exec(ctx, sessionSettings).Close()
	}
}

// Violates reports whether err is a violation of the named constraint or unique index.
func Violates(err error, constraint string) bool {
	failure, ok := errors.AsType[*pgconn.PgError](err)
	return ok && failure.ConstraintName == constraint
}
