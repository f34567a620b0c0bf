package postgres_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
)

// start runs a server of the test's own, with an empty database.
func start(t *testing.T) (*embedded.Server, *pgxpool.Pool) {
	t.Helper()
	server, err := embedded.Start(t.Context(), t.TempDir(), embedded.Throwaway)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server, pgtest.Open(t, server.URL())
}

func TestReplicasMigrateTogether(t *testing.T) {
	t.Parallel()
	_, pool := start(t)
	var replicas sync.WaitGroup
	for range 4 {
		replicas.Go(func() {
			if err := postgres.Migrate(t.Context(), pool); err != nil {
				t.Error(err)
			}
		})
	}
	replicas.Wait()
	if _, err := pool.Exec(t.Context(), `SELECT FROM river_job, api_keys`); err != nil {
		t.Error(err)
	}
}

// A lossyConn drops what is written once its host has vanished.
type lossyConn struct {
	net.Conn
	vanished *atomic.Bool
}

func (c lossyConn) Write(data []byte) (int, error) {
	if c.vanished.Load() {
		return len(data), nil
	}
	return c.Conn.Write(data)
}

func TestConnections(t *testing.T) {
	t.Parallel()
	server, admin := start(t)

	t.Run("a server's defaults do not weaken them", func(t *testing.T) {
		_, err := admin.Exec(t.Context(), `
			CREATE ROLE lax LOGIN;
			ALTER ROLE lax SET synchronous_commit = off;
			ALTER ROLE lax SET default_transaction_isolation = 'repeatable read';
			ALTER ROLE lax SET timezone = 'Pacific/Auckland'`)
		if err != nil {
			t.Fatal(err)
		}
		pool, err := postgres.Open(t.Context(), server.URL()+"&user=lax", "test", 1)
		if err != nil {
			t.Fatal(err)
		}
		defer pool.Close()
		var got string
		err = pool.QueryRow(t.Context(), `SELECT concat_ws(', ', current_user,
			current_setting('synchronous_commit'), current_setting('transaction_isolation'), current_setting('timezone'))`).Scan(&got)
		if err != nil || got != "lax, on, read committed, UTC" {
			t.Errorf("got %q (%v)", got, err)
		}
	})

	t.Run("a server that takes no writes is passed over", func(t *testing.T) {
		pool, err := postgres.Open(t.Context(), server.URL()+"&default_transaction_read_only=on", "test", 1)
		if err == nil {
			pool.Close()
		}
		if !errors.Is(err, pgconn.ErrReadOnlyConnection) {
			t.Errorf("got %v", err)
		}
	})

	t.Run("one whose host has vanished is replaced", func(t *testing.T) {
		var first atomic.Pointer[lossyConn]
		config := admin.Config()
		config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return true }
		config.ConnConfig.AfterNetConnect = func(_ context.Context, _ *pgconn.Config, conn net.Conn) (net.Conn, error) {
			lossy := &lossyConn{conn, new(atomic.Bool)}
			first.CompareAndSwap(nil, lossy)
			return lossy, nil
		}
		pool, err := pgxpool.NewWithConfig(t.Context(), config)
		if err != nil {
			t.Fatal(err)
		}
		defer pool.Close()
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := pool.Ping(ctx); err != nil {
			t.Fatal(err)
		}
		first.Load().vanished.Store(true)
		defer first.Load().Close()
		if err := pool.Ping(ctx); err != nil {
			t.Error(err)
		}
	})
}
