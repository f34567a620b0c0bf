//go:build slow

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// ownPostgres starts a server that no other test uses, and returns it with a pool on it.
func ownPostgres(t *testing.T) (*embedded.Server, *pgxpool.Pool) {
	t.Helper()
	server, err := embedded.Start(t.Context(), t.TempDir(), embedded.Durable) // The doctor fails a server without fsync.
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server, pgtest.Open(t, server.URL())
}

// startPgBouncer puts PgBouncer, with its defaults but for the given lines, in front of a pool's server, and returns its URL.
func startPgBouncer(t *testing.T, behind *pgxpool.Pool, lines ...string) string {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		program, err = exec.LookPath("/usr/sbin/pgbouncer")
	}
	if err != nil && os.Getenv("CI") == "" {
		t.Skip("pgbouncer is not installed")
	} else if err != nil {
		t.Fatal(err)
	}
	socket, port := behind.Config().ConnConfig.Host, harness.FreePort()
	if os.Geteuid() == 0 { // It refuses to run as root, and only the server's account can reach the socket.
		info, err := os.Stat(socket)
		if err != nil {
			t.Fatal(err)
		}
		owner := harness.Must(user.LookupId(fmt.Sprint(info.Sys().(*syscall.Stat_t).Uid)))
		lines = append(lines, "user = "+owner.Username)
	}
	path := filepath.Join(t.TempDir(), "pgbouncer.ini")
	config := fmt.Sprintf("[databases]\nsouk = host=%s dbname=postgres user=souk\n"+
		"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = %s\nunix_socket_dir =\nauth_type = any\n%s\n", socket, port, strings.Join(lines, "\n"))
	if err := os.WriteFile(path, []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	process, err := harness.Start(exec.Command(program, path))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(process.Kill)
	if err := process.Await("it listens", func() bool { return strings.Contains(process.Output(), "process up") }); err != nil {
		t.Fatal(err)
	}
	return "postgres://souk@127.0.0.1:" + port + "/souk?sslmode=disable"
}

func expectDoctor(t *testing.T, env harness.Env, status int, text string) {
	t.Helper()
	if got, output := souk(env, "doctor"); got != status || !strings.Contains(output, text) {
		t.Errorf("want status %d and %q from the doctor, got %d and:\n%s", status, text, got, output)
	}
}

func awaitReadiness(t *testing.T, server *harness.Server, status int, text string) {
	t.Helper()
	waitfor.True(t, fmt.Sprintf("/ready to answer %d with %s", status, text), func() bool {
		got, answer := call(server.URL+"/ready", nil)
		return got == status && strings.Contains(answer, text)
	})
}

func TestABurstSettlesBehindPgBouncersDefaultPool(t *testing.T) {
	t.Parallel()
	for name, connections := range map[string]string{"the default connections": "", "the fewest allowed": "14"} {
		t.Run(name, func(t *testing.T) {
			const burst = 100
			w := newWorldWithNoContracts(t)
			_, direct := ownPostgres(t)
			env := w.env.With(harness.Env{
				"DATABASE_URL": startPgBouncer(t, direct), "DATABASE_CONNECTIONS": connections, "TESTNET_CHANNEL_COUNT": fmt.Sprint(burst),
			})
			server, origin := serve(t, env), shop(t, w.requirements())
			var callers sync.WaitGroup
			for i := range burst {
				payment := w.payment(fmt.Sprintf("%s/tides/%d", origin, i%5))
				callers.Go(func() {
					if answer, _, err := (&x402.Client{URL: server.URL}).Settle(t.Context(), payment, ""); !answer.Success {
						t.Errorf("a good payment got %+v, %v", answer, err)
					}
				})
				callers.Go(func() {
					for _, path := range []string{"/discovery/log", "/settlements?payTo=" + w.payTo} {
						if status, answer := call(server.URL+path, nil); status != http.StatusOK {
							t.Errorf("%s answered %d: %s", path, status, answer)
						}
					}
				})
			}
			callers.Wait()
			awaitText(t, server.URL+"/discovery/resources", `"total":5`)
			// The replica now holds as many connections as it ever will, and must have left room for a command.
			expectDoctor(t, env, 0, "takes writes")
		})
	}
}

func TestAPoolerInTransactionModeIsRefusedInOneSentence(t *testing.T) {
	t.Parallel()
	_, direct := ownPostgres(t)
	for _, lines := range [][]string{
		{"pool_mode = transaction"},
		{"pool_mode = transaction", "server_round_robin = 1", "min_pool_size = 4"},
		{"pool_mode = statement"},
	} {
		env := newWorldWithNoContracts(t).env.With(harness.Env{"DATABASE_URL": startPgBouncer(t, direct, lines...), "PORT": harness.FreePort()})
		for _, command := range []string{"migrate", "doctor", "serve"} {
			status, output := souk(env, command)
			if status != 78 || strings.Count(output, "\n") != 1 || !strings.Contains(output, "DATABASE_URL: it leads to a pooler in transaction mode") {
				t.Fatalf("with %s, souk %s ended with status %d:\n%s", lines, command, status, output)
			}
		}
	}
}

func TestAFullDiskShowsInReadyAndTheDoctor(t *testing.T) {
	t.Parallel()
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip("this system has no /dev/full")
	}
	w := newWorldWithNoContracts(t)
	db, direct := ownPostgres(t)
	// PgBouncer keeps its server processes, so that those which the doctor will use are known.
	env := w.env.With(harness.Env{"DATABASE_URL": startPgBouncer(t, direct)})
	env["TESTNET_SCHEMES"] = "exact" // Or the doctor could come before the contracts are deployed.
	var warm []*pgxpool.Pool
	for range 20 { // Filling its pool now keeps it from starting a process later.
		warm = append(warm, pgtest.Open(t, env["DATABASE_URL"]))
	}
	for _, pool := range warm {
		pool.Close()
	}
	server := serve(t, env)
	expectDoctor(t, env, 0, "takes writes")

	// Postgres names a temporary file by its process and a counter. Each such name now leads to a device that is always full.
	temporary := filepath.Join(db.Dir(), "postgres", "base", "pgsql_tmp")
	var processes []int
	if err := direct.QueryRow(t.Context(), `SELECT array_agg(pid) FROM pg_stat_activity WHERE backend_type = 'client backend'`).Scan(&processes); err != nil {
		t.Fatal(err)
	}
	var links []string
	for _, process := range processes {
		for counter := range 500 {
			links = append(links, filepath.Join(temporary, fmt.Sprintf("pgsql_tmp%d.%d", process, counter)))
			_ = os.Symlink("/dev/full", links[len(links)-1]) // It fails only for a file that is being written.
		}
	}
	awaitReadiness(t, server, http.StatusServiceUnavailable, `"database":{"ok":false,"detail":"its disk is full"}`)
	expectDoctor(t, env, 1, "no payment can be stored: its disk is full")

	for _, link := range links {
		_ = os.Remove(link) // Postgres has removed those that it used.
	}
	awaitReadiness(t, server, http.StatusOK, `"database":{"ok":true}`)
}

func TestALogThatNobodyCanSignShowsInReadyAndTheDoctor(t *testing.T) {
	t.Parallel()
	w := newWorldWithNoContracts(t)
	db, _ := ownPostgres(t)
	w.env["DATABASE_URL"] = db.URL()
	w.env["TESTNET_SCHEMES"] = "exact"
	withKey := w.env.With(harness.Env{"LOG_SIGNING_KEY": strings.Repeat("5a", 32), "DATA_DIR": t.TempDir()})
	withoutKey := w.env.With(harness.Env{"DATA_DIR": t.TempDir()})
	signer := serve(t, withKey)
	worker, reader := serve(t, withoutKey), serve(t, withoutKey.With(harness.Env{"ROLES": "discovery"}))
	expectDoctor(t, withoutKey, 0, "can be signed")

	signer.Stop()
	if _, err := pgtest.Open(t, w.env["DATABASE_URL"]).Exec(t.Context(), `UPDATE log_head SET signer_seen_at = now() - interval '1 minute'`); err != nil {
		t.Fatal(err)
	}
	awaitReadiness(t, worker, http.StatusServiceUnavailable, `"log":{"ok":false,"detail":"no replica can sign`)
	awaitReadiness(t, reader, http.StatusOK, `"log":{"ok":true,"detail":"no replica can sign`)
	expectDoctor(t, withoutKey, 1, "no running worker has its key")

	serve(t, withKey)
	awaitReadiness(t, worker, http.StatusOK, `"log":{"ok":true}`)
}

func TestASchemaFromALaterVersionIsRefused(t *testing.T) {
	t.Parallel()
	env := newWorldWithNoContracts(t).env.With(harness.Env{"PORT": harness.FreePort()})
	if _, err := pgtest.Open(t, env["DATABASE_URL"]).Exec(t.Context(), `INSERT INTO goose_db_version (version_id, is_applied) VALUES (9999, true)`); err != nil {
		t.Fatal(err)
	}
	for _, command := range []string{"migrate", "serve"} {
		if status, output := souk(env, command); status != 78 || !strings.Contains(output, "a later version of Souk") {
			t.Fatalf("souk %s ended with status %d:\n%s", command, status, output)
		}
	}
}
