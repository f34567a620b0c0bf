//go:build slow

package history

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/test/harness"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, env harness.Env, status int, want string, args ...string) string {
	t.Helper()
	cmd := harness.Souk(env, args...)
	var messages strings.Builder
	cmd.Stderr = &messages
	output, _ := cmd.Output()
	if got := cmd.ProcessState.ExitCode(); got != status || !strings.Contains(string(output)+messages.String(), want) {
		t.Fatalf("souk %s: want status %d and %q, got %d:\n%s%s", args, status, want, got, output, &messages)
	}
	return string(output)
}

func TestAWatcherSurvivesRestartsOfEitherSide(t *testing.T) {
	ctx, pool := t.Context(), pgtest.Pool(t)
	// No worker runs, so no listed host is ever asked.
	env := harness.Env{
		"DATABASE_URL": pool.Config().ConnString(), "ROLES": "discovery", "PORT": harness.FreePort(),
		"TESTNET_RPC_URL": sandboxtest.Start(t).URL, "SOUK_AUDIT_STATE": t.TempDir(),
	}
	env["SOUK_URL"] = "http://127.0.0.1:" + env["PORT"]
	ids, err := bazaartest.Seed(ctx, pool, []bazaar.Content{historytest.Content("a", "100000", 1)})
	check(t, err)
	sequencer, err := history.NewSequencer(ctx, pool, history.Keyring{Secret: historytest.Secret, Dir: t.TempDir()})
	check(t, err)
	revise := func(amount string, owner byte) {
		check(t, bazaartest.Revise(ctx, pool, ids[0], historytest.Content("a", amount, owner)))
		check(t, sequencer.Drain(ctx))
	}
	revise("200000", 1)
	serve := func() *harness.Server {
		server, err := harness.Serve(env)
		check(t, err)
		t.Cleanup(server.Stop)
		return server
	}
	watch := func(args ...string) *harness.Process {
		watcher, err := harness.Start(harness.Souk(env, append([]string{"audit", "--watch", "shop.example.com"}, args...)...))
		check(t, err)
		t.Cleanup(watcher.Stop)
		return watcher
	}
	says := func(p *harness.Process, text string) {
		t.Helper()
		check(t, p.Await(text, func() bool { return strings.Contains(p.Output(), text) }))
	}

	server, watcher := serve(), watch()
	says(watcher, "Watching")
	revise("300000", 1)
	says(watcher, "PRICE: 0.02 USDC → 0.03 USDC")
	server.Kill()
	says(watcher, "Trying again")
	revise("400000", 1)
	serve()
	says(watcher, "PRICE: 0.03 USDC → 0.04 USDC")

	watcher.Kill()
	revise("500000", 1)
	revise("500000", 2)
	lines := expect(t, env, 3, `"affects":["payee"]`, "audit", "--watch", "--json", "--fail-on", "payee", "shop.example.com")
	if !strings.Contains(lines, `"version":6,`) || strings.Contains(lines, `"version":4,`) || strings.Count(lines, "\n") != strings.Count(lines, `{"index"`) {
		t.Errorf("after a restart it printed:\n%s", lines)
	}
}

func TestTheCommandsExitStatusesAndEvidence(t *testing.T) {
	// Two services with one key are forks of each other.
	sites := []*historytest.Site{historytest.Start(t), historytest.Start(t)}
	id := sites[0].List(historytest.Content("a", "100000", 1))
	sites[1].List(historytest.Content("a", "100000", 2), historytest.Content("a", "200000", 2))
	env := harness.Env{"SOUK_URL": sites[0].URL, "SOUK_AUDIT_STATE": t.TempDir(), "TESTNET_RPC_URL": "http://127.0.0.1:" + harness.FreePort()}
	save := func(text string) string {
		file := filepath.Join(t.TempDir(), "report.json")
		check(t, os.WriteFile(file, []byte(text), 0o600))
		return file
	}
	theirs := save(expect(t, env, 0, "", "audit", "--json", "--fail-on", "payee,price", id.String()))

	sites[0].Revise(id, historytest.Content("a", "100000", 3))
	expect(t, env, 3, "CHANGED: payee", "audit", "--fail-on", "payee,price", id.String())
	expect(t, env, 0, "The history verifies", "audit", "--fail-on", "payee,price", id.String())
	expect(t, env, 78, "payee", "audit", "--fail-on", "colour", id.String())

	expect(t, env, 0, "the other observer saw", "audit", "--compare", theirs)
	expect(t, env, 1, "no valid checkpoint", "audit", "--compare", save("{}"))
	evidence := save(expect(t, env, 1, "audit_log_forked", "audit", "--url", sites[1].URL, "--json", "--compare", theirs))
	env["SOUK_URL"] = env["TESTNET_RPC_URL"] // where nothing listens
	expect(t, env, 0, "does not begin with it", "audit", "--check-fork", evidence)
	expect(t, env, 1, "holds no evidence", "audit", "--check-fork", theirs)
}
