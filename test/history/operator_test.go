//go:build slow

// Package history follows docs/operating-bazaar.md as an operator would, with an auditor watching.
package history

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"

	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/test/harness"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestMovingAndReplacingTheKeyAndRestoringADump(t *testing.T) {
	env := harness.Env{
		"DATABASE_URL": pgtest.URL(t), "ROLES": "discovery,worker", "PORT": harness.FreePort(),
		"TESTNET_RPC_URL": sandboxtest.Start(t).URL, "SOUK_AUDIT_STATE": t.TempDir(), "DATA_DIR": t.TempDir(),
	}
	env["SOUK_URL"] = "http://127.0.0.1:" + env["PORT"]
	run := func(status int, want string, args ...string) string {
		t.Helper()
		words := strings.Fields(". " + expect(t, env, status, want, args...))
		return words[len(words)-1]
	}
	serve := func() *harness.Server {
		t.Helper()
		server, err := harness.Serve(env)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(server.Stop)
		return server
	}

	server := serve()
	run(0, "no earlier audit", "audit", "--all")
	run(78, "or pass --all", "audit")
	run(1, "No listing has this id", "audit", env["SOUK_URL"]+"/listings/00000000-0000-0000-0000-000000000000")
	first := run(0, "", "log", "export-key")
	server.Stop()

	env["DATA_DIR"] = t.TempDir()
	run(78, "souk log replace-key", "log", "export-key")
	env["LOG_SIGNING_KEY"] = first
	serve().Stop()
	dump, err := exec.Command("pg_dump", "--format=custom", env["DATABASE_URL"]).Output()
	if err != nil {
		t.Fatal(err)
	}

	env["LOG_SIGNING_KEY"] = historytest.Secret
	run(78, "souk log replace-key", "serve")
	public := run(0, "Epoch 2", "log", "replace-key")
	server = serve()
	run(1, "audit_key_changed", "audit", "--all")
	run(0, "The signing key was replaced.", "audit", "--all", "--key", public)
	server.Stop()

	// Nobody runs souk doctor after this restore.
	env["DATABASE_URL"], env["LOG_SIGNING_KEY"], env["SOUK_AUDIT_STATE"] = pgtest.EmptyURL(t), first, t.TempDir()
	restore := exec.Command("pg_restore", "--dbname", env["DATABASE_URL"])
	restore.Stdin = bytes.NewReader(dump)
	if output, err := restore.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	serve()
	waitfor.True(t, "the restore to be declared", func() bool {
		output, err := harness.Souk(env, "audit", "--all").Output()
		return err == nil && bytes.Contains(output, []byte("restored from a dump"))
	})
}
