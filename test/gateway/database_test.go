//go:build slow

package gateway

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/test/harness"
)

func TestAGatewaysOwnPostgresHasOnlyItsTables(t *testing.T) {
	t.Parallel()
	network := sandboxtest.Start(t)
	dir, port := t.TempDir(), harness.FreePort()
	file := filepath.Join(t.TempDir(), "gateway.toml")
	check(t, os.WriteFile(file, []byte(fillIn(gateway.Starter, network.NewAccount(0).Address(), port, network.URL, network.URL)), 0o600))
	selling, err := harness.StartServer(harness.Souk(harness.Env{"TESTNET_RPC_URL": network.URL, "DATA_DIR": dir}, "gateway", file), port, jobapi.ManifestPath)
	check(t, err)
	selling.Stop()

	server, err := embedded.Start(t.Context(), filepath.Join(dir, "gateway"), embedded.Durable)
	check(t, err)
	t.Cleanup(server.Close)
	var tables string
	check(t, pgtest.Open(t, server.URL()).QueryRow(t.Context(), `
		SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE schemaname = 'public' AND tablename !~ '^(river|goose)_'`).Scan(&tables))
	if tables != "a2a_owners a2a_served gateway_jobs" {
		t.Errorf("got the tables %s", tables)
	}
}
