// Gateway measures what souk gateway adds to a job, beside @x402/express in
// front of the same API, and then times the rest of it before and after a million
// old jobs.
package main

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/test/bench/express"
	"github.com/souk402/souk/test/harness"
)

var (
	unpaid  = flag.Int("unpaid", 8000, "unpaid requests in each row")
	paid    = flag.Int("paid", 2000, "paid jobs in each row")
	oldJobs = flag.Int("old", 1_000_000, "old jobs to time the rest with; 0 leaves that out")
)

// The services of the gateway's file.
const (
	plain   = "word-count"
	strict  = "strict" // its schema has $ref, pattern and uniqueItems
	upfront = "upfront"
)

// A shop is a gateway on a durable Postgres of its own, and what it talks to.
type shop struct {
	*harness.Server
	network         *sandbox.Network
	pool            *pgxpool.Pool
	env             harness.Env
	dir, file, port string
}

func main() {
	flag.Parse()
	ctx := context.Background()
	s := &shop{network: sandbox.New(sandbox.Config{LedgerTime: 5 * time.Second}), port: harness.FreePort()}
	s.network.Mint(s.network.USDC(), express.Payee.String(), 0)
	s.network.Mint(s.network.USDC(), express.Payer.String(), 1_000_000*sandbox.Unit)
	go s.network.Run(ctx)
	rpc, backend := httptest.NewServer(s.network), httptest.NewServer(http.HandlerFunc(express.Backend))
	defer rpc.Close()
	defer backend.Close()
	db := harness.NewDatabase(ctx, embedded.Durable)
	defer db.Close()
	s.pool = harness.Must(gateway.OpenSchema(ctx, db.URL(), 2))
	defer s.pool.Close()

	s.env = harness.Env{"DATABASE_URL": db.URL(), "TESTNET_RPC_URL": rpc.URL}
	s.dir, s.file = db.Dir, filepath.Join(db.Dir, "gateway.toml")
	harness.Check(os.WriteFile(s.file, []byte(gatewayFile(s.port, backend.URL)), 0o600))
	s.start()
	defer func() { s.Stop() }()
	peer := express.Start(backend.URL)
	defer peer.Stop()

	s.compare(peer)
	if *oldJobs > 0 {
		s.age(ctx)
	}
}

func (s *shop) start() {
	s.Server = harness.Must(harness.StartServer(harness.Souk(s.env, "gateway", s.file), s.port, jobapi.ManifestPath))
}

func gatewayFile(port, backendURL string) string {
	file := strings.NewReplacer(
		`pay_to = ""`, fmt.Sprintf("pay_to = %q", express.Payee), ":8402", ":"+port,
		"http://127.0.0.1:8080", backendURL, "http://127.0.0.1:3000", backendURL,
		"# rate_limit_per_minute = 6000", "rate_limit_per_minute = 60000000",
	).Replace(gateway.Starter)
	_, keys, _ := strings.Cut(file, "[services.")
	service := "[services." + keys
	return file +
		strings.NewReplacer(plain, upfront, `# charge = "on-success"`, `charge = "upfront"`).Replace(service) +
		strings.NewReplacer(plain, strict, `"properties": { "text": { "type": "string", "maxLength": 20000 } }`, `
			"$defs": { "line": { "type": "string", "pattern": "^\\S.*[.!?]$" } },
			"properties": { "text": { "$ref": "#/$defs/line" }, "skip": { "items": { "$ref": "#/$defs/line" }, "uniqueItems": true } }`,
		).Replace(service)
}
