// Package embedded runs a Postgres server for an operator who has none, and for tests.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/retry"
)

const (
	// startTimeout allows for replaying the write-ahead log after a crash.
	startTimeout = 5 * time.Minute
	pollInterval = 20 * time.Millisecond
	restartDelay = 250 * time.Millisecond

	// ownerLock is the file held by the process that runs the server.
	ownerLock = "postgres.lock"
)

// Durability says whether an embedded server's data must survive a power cut.
type Durability bool

// Throwaway servers skip fsync, which only tests and demonstrations can afford.
const (
	Durable   Durability = true
	Throwaway Durability = false
)

// Server is a Postgres server that Souk runs itself, reachable only through a
// private Unix socket.
//
// Any number of processes may embed the same folder. One runs the server and
// restarts it if it dies; the others use it, and take over when that one exits.
type Server struct {
	cluster    *cluster
	stop       context.CancelFunc
	stopped    chan struct{}
	removeData func()
}

// Start starts Postgres on the data under dir, creating it if need be, and
// waits until it answers.
func Start(ctx context.Context, dir string, durability Durability) (*Server, error) {
	sweep()
	cluster, err := openCluster(ctx, dir, durability)
	if err != nil {
		return nil, err
	}
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	e := &Server{cluster: cluster, stop: stop, stopped: make(chan struct{}), removeData: func() {}}
	failures := make(chan error, 1)
	go e.supervise(running, failures)
	if err := e.awaitReady(ctx, failures); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

// HasData reports whether a server has been embedded under dir. If it cannot tell, it reports true.
func HasData(dir string) bool {
	_, err := os.Stat((&cluster{dir: dir}).dataPath())
	return !errors.Is(err, fs.ErrNotExist)
}

// URL returns the connection string of the server's database.
func (e *Server) URL() string { return e.cluster.url() }

// Dir returns the folder that holds the server's data.
func (e *Server) Dir() string { return e.cluster.dir }

// Crash ends the server with no checkpoint, as a power cut would. It then recovers by itself.
func (e *Server) Crash() error { return e.cluster.signal(syscall.SIGQUIT) }

// Close stops the server if this process runs it.
func (e *Server) Close() {
	e.stop()
	<-e.stopped
	e.removeData()
	sweep()
}

func (e *Server) supervise(ctx context.Context, failures chan<- error) {
	defer close(e.stopped)
	for {
		err := e.runWhenOwner(ctx)
		if ctx.Err() != nil {
			return
		}
		select {
		case failures <- err:
		default:
		}
		if retry.Sleep(ctx, restartDelay) != nil {
			return
		}
		slog.Warn("restarting the embedded Postgres", "error", err)
	}
}

func (e *Server) runWhenOwner(ctx context.Context) error {
	owner, err := os.OpenFile(filepath.Join(e.cluster.dir, ownerLock), os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return err
	}
	defer owner.Close()
	if err := lock(ctx, owner, func() {}); err != nil {
		return err
	}
	return e.cluster.run(ctx)
}

func (e *Server) awaitReady(ctx context.Context, failures <-chan error) error {
	deadline := time.After(startTimeout)
	for {
		conn, err := pgx.Connect(ctx, e.URL()+"&connect_timeout=10")
		if err == nil {
			return conn.Close(ctx)
		}
		select {
		case err := <-failures:
			return err
		case <-ctx.Done():
			return ctx.Err()
		case <-deadline:
			return fmt.Errorf("the server did not answer; see %s: %w", e.cluster.logPath(), err)
		case <-time.After(pollInterval):
		}
	}
}

// lock takes an exclusive lock on the file, calling busy each time it finds it held.
// The kernel releases the lock when the last process that shares the file is gone.
func lock(ctx context.Context, file *os.File, busy func()) error {
	return retry.Poll(ctx, 5*pollInterval, 5*pollInterval, func() (bool, error) {
		err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB)
		if !errors.Is(err, syscall.EWOULDBLOCK) {
			return true, err
		}
		busy()
		return false, nil
	})
}
