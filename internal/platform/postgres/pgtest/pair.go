package pgtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
)

// A Pair is a primary with an asynchronous standby, which can take turns for ever.
// Only one goroutine may use it at a time.
type Pair struct {
	// URL names both servers, as an operator's DATABASE_URL would.
	URL string

	t                testing.TB
	primary, standby *embedded.Server
	spare            string // the folder of the next standby
}

// NewPair starts a migrated primary and its standby.
func NewPair(t testing.TB) *Pair {
	t.Helper()
	p := &Pair{t: t, spare: t.TempDir()}
	var err error
	if p.primary, err = embedded.Start(t.Context(), t.TempDir(), embedded.Throwaway); err != nil {
		t.Fatalf("start Postgres: %v", err)
	}
	t.Cleanup(func() {
		p.primary.Close()
		if p.standby != nil {
			p.standby.Close()
		}
	})
	pool := Open(t, p.primary.URL())
	defer pool.Close()
	p.check(postgres.Migrate(t.Context(), pool))
	if p.Follow(); p.standby == nil {
		t.FailNow()
	}
	first, second := url.QueryEscape(socketOf(p.primary)), url.QueryEscape(socketOf(p.standby))
	p.URL = strings.Replace(p.primary.URL(), first, first+","+second, 1)
	return p
}

func socketOf(server *embedded.Server) string {
	config, _ := pgx.ParseConfig(server.URL()) // The server has been reached through it.
	return config.Host
}

// check does not stop the test, since it may run on another goroutine.
func (p *Pair) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Errorf("primary and standby: %v", err)
	}
}

// Crash ends the primary as a power cut would, and returns once it has recovered.
func (p *Pair) Crash() {
	var run string
	p.check(query(p.primary, &run, `SELECT database_run()`))
	p.check(p.primary.Crash())
	p.check(until(p.primary, `SELECT database_run() <> $1`, run))
}

// Follow starts a standby from a base backup, unless there is one.
func (p *Pair) Follow() {
	if p.standby != nil {
		return
	}
	err := p.backUp(filepath.Join(p.primary.Dir(), "postgres"), filepath.Join(p.spare, "postgres"))
	if err == nil {
		p.standby, err = embedded.Start(context.Background(), p.spare, embedded.Throwaway)
	}
	p.check(err)
}

// Cut lets the standby catch up and then stops replication, so that a failover loses what is committed next.
func (p *Pair) Cut() {
	p.catchUp()
	p.check(query(p.standby, nil, `ALTER SYSTEM SET primary_conninfo = ''`))
	p.check(until(p.standby, `SELECT pg_reload_conf() AND NOT EXISTS (SELECT FROM pg_stat_wal_receiver)`))
	p.check(query(p.primary, nil, `SELECT pg_terminate_backend(pid) FROM pg_stat_replication`))
}

// Failover stops the primary and promotes the standby, which has none of its own
// until Follow. Unless replication was cut, nothing is lost.
func (p *Pair) Failover() {
	var following bool
	p.check(query(p.standby, &following, `SELECT current_setting('primary_conninfo') <> ''`))
	if following {
		p.catchUp() // A primary that stops sends the rest to each standby that is connected.
	}
	p.primary.Close()
	p.primary, p.standby, p.spare = p.standby, nil, p.primary.Dir()
	p.check(query(p.primary, nil, `SELECT pg_promote(true, 120)`))
}

func (p *Pair) catchUp() {
	var position string
	p.check(query(p.primary, &position, `SELECT pg_current_wal_flush_lsn()::text`))
	p.check(until(p.standby, `SELECT flushed_lsn >= $1::text::pg_lsn AND status = 'streaming' FROM pg_stat_wal_receiver`, position))
}

// backUp does what pg_basebackup does, since a downloaded Postgres comes without it.
func (p *Pair) backUp(from, to string) error {
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, p.primary.URL())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if _, err := conn.Exec(ctx, `ALTER SYSTEM SET wal_keep_size = '128MB'`); err != nil {
		return err
	}
	if _, err := conn.Exec(ctx, `SELECT pg_reload_conf(), pg_backup_start('standby', true)`); err != nil {
		return err
	}
	owner, err := os.Stat(from)
	if err != nil {
		return err
	}
	own := func(path string) error { return os.Chown(path, int(owner.Sys().(*syscall.Stat_t).Uid), -1) }
	write := func(name string, data []byte) error {
		path := filepath.Join(to, name)
		return errors.Join(os.WriteFile(path, data, 0o600), own(path))
	}
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	err = fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		var data []byte
		switch {
		case err != nil:
		case entry.IsDir():
			return errors.Join(os.Mkdir(filepath.Join(to, name), 0o700), own(filepath.Join(to, name)))
		case strings.HasPrefix(name, "pg_wal/") && filepath.Ext(name) != ".history", entry.Name() == "pg_internal.init":
		default:
			if data, err = os.ReadFile(filepath.Join(from, name)); err == nil {
				return write(name, data)
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // The server has removed it meanwhile.
		}
		return err
	})
	if err != nil {
		return err
	}
	var label string
	if err := conn.QueryRow(ctx, `SELECT labelfile FROM pg_backup_stop(false)`).Scan(&label); err != nil {
		return err
	}
	settings := fmt.Sprintf("primary_conninfo = 'host=%s user=souk'\nwal_retrieve_retry_interval = 100\n", socketOf(p.primary))
	return errors.Join(write("backup_label", []byte(label)), write("standby.signal", nil), write("postgresql.auto.conf", []byte(settings)))
}

// query runs one statement on a connection of its own, and scans its row into result unless that is nil.
func query(server *embedded.Server, result any, sql string, args ...any) error {
	if server == nil {
		return errors.New("there is no standby")
	}
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, server.URL())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	if result == nil {
		_, err = conn.Exec(ctx, sql, args...)
		return err
	}
	return conn.QueryRow(ctx, sql, args...).Scan(result)
}

func until(server *embedded.Server, condition string, args ...any) (err error) {
	for deadline := time.Now().Add(2 * time.Minute); server != nil && time.Now().Before(deadline); time.Sleep(25 * time.Millisecond) {
		var holds bool
		if err = query(server, &holds, condition, args...); holds {
			return nil
		}
	}
	return errors.Join(fmt.Errorf("it never came true that: %s", condition), err)
}
