package embedded

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func embed(t *testing.T, dir string) (*Server, *pgxpool.Pool) {
	t.Helper()
	server, err := Start(t.Context(), dir, Throwaway)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	pool, err := postgres.Open(t.Context(), server.URL(), "test", 8)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return server, pool
}

func TestEmbeddedServerKeepsItsData(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "a folder with spaces")
	server, pool := embed(t, dir)
	if _, err := pool.Exec(t.Context(), `CREATE TABLE kept AS SELECT 42 AS n`); err != nil {
		t.Fatal(err)
	}
	pidFile := filepath.Join(server.cluster.dataPath(), "postmaster.pid")
	awaitData := func(when string, deadPID int) {
		t.Helper()
		waitfor.True(t, "the data "+when, func() bool {
			var n int
			pid, err := firstNumber(pidFile)
			return err == nil && pid != deadPID && pool.QueryRow(t.Context(), `SELECT n FROM kept`).Scan(&n) == nil && n == 42
		})
	}

	killed, err := firstNumber(pidFile)
	if err != nil {
		t.Fatal(err)
	}
	if err := syscall.Kill(killed, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	awaitData("after kill -9", killed)

	heir, _ := embed(t, dir)
	server.Close()
	awaitData("after a second process took over", 0)

	// After a reboot, the pid in a leftover file may belong to anything.
	heir.Close()
	if err := os.WriteFile(pidFile, []byte(strconv.Itoa(os.Getpid())+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	embed(t, dir)
	awaitData("after a restart over a stale pid file", 0)
}

func TestSocketFolderPreparedByAnotherIsRefused(t *testing.T) {
	t.Parallel()
	open := filepath.Join(t.TempDir(), "open")
	if err := os.Mkdir(open, 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.Chmod(open, 0o777); err != nil {
		t.Fatal(err)
	}
	if err := new(cluster).makePrivate(open); err == nil {
		t.Error("accepted a folder that anyone can enter")
	}
}
