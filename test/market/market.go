// Package market runs the whole catalog for a test: Postgres, River, the schema
// validator, a sandbox network, and sellers with public names on loopback servers.
// No name is looked up in DNS, and nothing else can be dialled.
package market

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/outbound/outboundtest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/stellarfacts"
)

// Schemas is the validator that all of a package's tests share.
var Schemas = schemacheck.New()

// Main runs a package's tests.
func Main(m *testing.M) {
	defer Schemas.Close()
	pgtest.Main(m)
}

// Settings are what a test may change before its market opens.
type Settings struct {
	Quotas           bazaar.Quotas
	PerHostPerMinute int
	Schemas          rules.SchemaChecker
	// Pubnet serves both networks.
	Pubnet bool
	// Facts reads facts from a sandbox. Otherwise none are read.
	Facts     bool
	Manifests func(ctx context.Context, resource string, accepts []x402.Requirements) (*bazaar.Standard, error)
	// Terms stands for the facilitator's rules in a dry run. By default it accepts all.
	Terms func(x402.Requirements) *bazaar.Problem
	// NoWorker leaves River's jobs unworked.
	NoWorker bool
}

// A Market is a catalog and the world around it. Its clock moves only when told to.
type Market struct {
	*bazaar.Catalog
	Pool    *pgxpool.Pool
	Chain   *sandboxtest.Sandbox
	DNS     outboundtest.Internet
	Checker *origincheck.Checker
	// Validator is the one that the checker uses.
	Validator *rules.Validator
	// API serves the sellers' routes.
	API http.Handler

	t        testing.TB
	settings Settings
	started  time.Time
	elapsed  atomic.Int64
	sales    sync.Map
	hosts    sync.Map
	dialled  sync.Map
}

// publicAddress stands for every seller's server.
var publicAddress = netip.MustParseAddr("11.0.0.1")

// Open starts a market that closes with the test. Its quotas and budgets are out of the way unless set.
func Open(t testing.TB, options ...func(*Settings)) *Market {
	t.Helper()
	const ample = 10000
	m := &Market{t: t, Pool: pgtest.Pool(t), started: time.Now(), settings: Settings{
		Quotas: bazaar.Quotas{PerOwner: ample, PerPayer: ample, Total: ample}, PerHostPerMinute: ample, Schemas: Schemas,
		Terms: func(x402.Requirements) *bazaar.Problem { return nil },
	}}
	for _, option := range options {
		option(&m.settings)
	}
	m.Catalog = m.Replica()
	guard, plan := m.serveHosts(), jobs.NewPlan()
	checks := origincheck.Config{Outbound: guard, PerHostPerMinute: m.settings.PerHostPerMinute, Terms: m.settings.Terms}
	var signers bazaar.Signers
	if m.settings.Facts {
		m.Chain = sandboxtest.Start(t, sandboxtest.Manual)
		rpc, err := rpcqueue.NewClient(stellar.Testnet.Passphrase, m.Chain.URL)
		m.must(err)
		facts := stellarfacts.New(m.Catalog, stellarfacts.Config{
			Chains: []*stellarfacts.Chain{stellarfacts.NewChain(stellar.Testnet, rpc, nil)}, Outbound: guard, Manifests: m.settings.Manifests,
		})
		facts.Register(plan)
		checks.Payees, signers = facts.Options, facts.Signers
	}
	m.Validator = rules.NewValidator(m.settings.Schemas, outbound.Policy{})
	m.Checker = origincheck.New(m.Catalog, m.Validator, m.Pool, checks)
	m.Checker.Register(plan)
	router := httpapi.NewRouter()
	m.Checker.Routes(router)
	m.Routes(router, signers)
	m.API = router
	m.Register(plan, func(_ context.Context, id uuid.UUID) (x402.Sale, error) {
		if sale, ok := m.sales.Load(id); ok {
			return sale.(x402.Sale), nil
		}
		return x402.Sale{}, errors.New("no such sale")
	})
	if !m.settings.NoWorker {
		stopped := make(chan error)
		go func() { stopped <- jobs.Run(t.Context(), m.Pool, plan) }()
		t.Cleanup(func() { m.must(<-stopped) })
	}
	return m
}

// Replica returns another catalog on the market's database and clock, with nothing in memory.
func (m *Market) Replica() *bazaar.Catalog {
	queue, err := jobs.NewClient(m.Pool)
	m.must(err)
	config := bazaar.Config{
		Networks: []stellar.Network{stellar.Testnet}, Quotas: m.settings.Quotas, SweepInterval: time.Hour,
		Now: func() time.Time { return m.started.Add(time.Duration(m.elapsed.Load())) },
	}
	if m.settings.Pubnet {
		config.Networks = append(config.Networks, stellar.Pubnet)
	}
	return bazaar.New(m.Pool, queue, rules.NewValidator(m.settings.Schemas, outbound.Policy{}), config)
}

func (m *Market) must(err error) {
	m.t.Helper()
	if err != nil {
		m.t.Fatal(err)
	}
}

// serveHosts starts the two servers that every host shares: one for port 443 and one for the rest.
func (m *Market) serveHosts() outbound.Config {
	byHost := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		host, _ := m.hosts.Load(r.Host)
		host.(*Host).ServeHTTP(w, r)
	})
	plain, secure := httptest.NewServer(byHost), httptest.NewUnstartedServer(byHost)
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	m.t.Cleanup(func() {
		secure.CloseClientConnections()
		secure.Close()
		plain.Close()
	})
	roots := x509.NewCertPool()
	roots.AddCert(secure.Certificate())
	return outbound.Config{Resolver: &m.DNS, RootCAs: roots, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		m.dialled.Store(address, true)
		switch address {
		case publicAddress.String() + ":443":
			return new(net.Dialer).DialContext(ctx, network, secure.Listener.Addr().String())
		case publicAddress.String() + ":80":
			return new(net.Dialer).DialContext(ctx, network, plain.Listener.Addr().String())
		}
		return nil, fmt.Errorf("no route to %s", address)
	}}
}

// Dialled returns the addresses that the catalog has tried to connect to.
func (m *Market) Dialled() (addresses []string) {
	for address := range m.dialled.Range {
		addresses = append(addresses, address.(string))
	}
	return addresses
}

// Host starts serving a public name. Its certificate is valid only under example.com.
func (m *Market) Host(name string) *Host {
	host := &Host{Name: name, routes: map[string]http.Handler{}}
	m.hosts.Store(name, host)
	m.DNS.Answer(name, publicAddress)
	return host
}

// Shop starts serving a new name under example.com.
func (m *Market) Shop() *Host { return m.Host(strings.ToLower(rand.Text()) + ".example.com") }

// Skip moves the clock and does nothing else.
func (m *Market) Skip(d time.Duration) { m.elapsed.Add(int64(d)) }

// Advance moves the clock, and waits for the work that comes due.
func (m *Market) Advance(d time.Duration) {
	m.t.Helper()
	m.Skip(d)
	m.AwaitIdle()
}

// AwaitIdle waits until no check, and no reading of facts, is due or running.
func (m *Market) AwaitIdle() {
	m.t.Helper()
	waitfor.True(m.t, "the catalog to come to rest", func() bool {
		if m.Count(`listings WHERE check_due_at <= $1 OR $2 AND facts_due_at <= $1`, m.Now(), m.settings.Facts) == 0 {
			return true
		}
		m.must(m.Sweep(m.t.Context()))
		return false
	})
}

// NextCheck returns the job for the listing's next check.
func (m *Market) NextCheck(id uuid.UUID) bazaar.CheckArgs {
	m.t.Helper()
	job := bazaar.CheckArgs{Listing: id}
	m.must(m.Pool.QueryRow(m.t.Context(), `SELECT network, check_number FROM listings WHERE id = $1`, id).Scan(&job.Network, &job.Number))
	return job
}

// Count counts the rows of a table, or of anything else that can follow FROM.
func (m *Market) Count(from string, args ...any) (n int) {
	m.t.Helper()
	m.must(m.Pool.QueryRow(m.t.Context(), `SELECT count(*) FROM `+from, args...).Scan(&n))
	return n
}
