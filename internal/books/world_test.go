package books

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/exact"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/stellar"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
	pgtest.Main(m)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

var (
	testnet = stellar.Testnet.ID
	usdc    = stellar.Testnet.USDC
)

// A world is a facilitator with books on a sandbox network. Only readers keep its books.
type world struct {
	*sandboxtest.Sandbox
	*Books
	t           *testing.T
	url         string
	facilitator *facilitator.Facilitator
	seller      *keypair.Full
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{t: t, Sandbox: sandboxtest.Start(t, sandboxtest.LedgerTime(50*time.Millisecond))}
	w.seller = w.NewAccount(0)
	pool, rpc := pgtest.Open(t, pgtest.URL(t)), must(rpcqueue.NewClient(w.Passphrase(), w.URL))
	payments := facilitator.Defaults(stellar.Testnet, exact.Scheme{})
	payments.Pool, payments.RPC, payments.Sponsor.Key, payments.Sponsor.Channels = pool, rpc, w.NewAccount(0), 4
	payments.QueueTimeout, payments.AnswerTimeout, payments.ExpirationSlack = time.Minute, time.Minute, 10_000
	w.facilitator = must(facilitator.New(facilitator.Config{Networks: []facilitator.NetworkConfig{payments}}))
	w.Books = New(Config{
		Pool: pool, Payments: w.facilitator, Assets: map[string][]stellar.Asset{testnet: {stellar.Testnet.DefaultAsset()}},
		IsSale: func(p *store.Payment) bool { return p.Subject != "withdrawal" },
		SignIn: must(signin.New(signin.Config{Chains: []signin.Chain{{Network: stellar.Testnet, RPC: rpc}}, Scopes: []signin.Scope{signin.Read, signin.Manage}})),
	})

	selfService := access.SelfServiceConfig{Allowed: true, HourlyFeeBudget: sandbox.Unit}
	router, gate := httpapi.NewRouter(), must(access.NewGate(t.Context(), pool, access.GateConfig{SelfService: selfService}))
	routes := router.Group("", gate.Handle)
	w.facilitator.Routes(routes)
	facilitator.Lookups{Store: store.Store{Pool: pool}}.Routes(routes)
	w.SignIn.Routes(router, signin.Path, gate.Handle)
	w.SignIn.Announce(routes)
	w.Routes(router, gate.Handle)
	server := httptest.NewServer(router)
	t.Cleanup(server.Close)
	w.url = server.URL
	return w
}

func (w *world) startFacilitator() {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { _ = w.facilitator.Run(ctx) })
	w.t.Cleanup(func() { cancel(); running.Wait() })
	var ready httpapi.Readiness
	w.facilitator.AddChecks(&ready)
	waitfor.True(w.t, "the facilitator", func() bool { return ready.Report(w.t.Context()).Ready })
}

func (w *world) signIn(key *keypair.Full, scope signin.Scope) string {
	return must(signin.SignIn(w.t.Context(), httpclient.API{URL: w.url}, signin.Request{Key: key, Scope: scope})).Bearer
}

// call makes a request, and fails the test if its status is another.
func (w *world) call(status int, method, path, bearer string) httpclient.Answer {
	w.t.Helper()
	answer := must(httpclient.API{URL: w.url, Bearer: bearer}.Send(w.t.Context(), method, path, nil, nil))
	if answer.Status != status {
		w.t.Fatalf("%s %s: got %d %s, want %d", method, path, answer.Status, answer.Body, status)
	}
	return answer
}

func decode[T any](answer httpclient.Answer) (value T) {
	if err := json.Unmarshal(answer.Body, &value); err != nil {
		panic(err)
	}
	return value
}

func (w *world) sales(bearer, query string) []Sale {
	w.t.Helper()
	return decode[Page](w.call(200, http.MethodGet, SalesPath+query, bearer)).Items
}

// A row is a settled payment that a test writes itself, for a time or an amount that the sandbox cannot give.
type row struct {
	at                            time.Time
	payTo, asset, amount, subject string
	network, resource             string
	uncollected                   bool
}

func insert(ctx context.Context, pool *pgxpool.Pool, r row) uuid.UUID {
	id := uuid.Must(uuid.NewV7())
	must(pool.Exec(ctx, `
		INSERT INTO payments (id, network, scheme, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger, expiration_ledger, subject, subject_budget,
		                      max_timeout_seconds, resource, state, transaction_hash, transfer_index, ledger, finished_at, collected_at, collector)
		SELECT $1::uuid, $2, 'exact', 'GPAYER', hashtextextended($1::text, 0), '', $3, $4, $4, $5::text::numeric, 1, 9, $6, 0,
		       60, $7, 'settled', $1::text, 0, 2, $8, CASE WHEN NOT $9 THEN now() END, CASE WHEN NOT $9 THEN 'token'::bytea END`,
		id, cmp.Or(r.network, testnet), cmp.Or(r.asset, usdc), r.payTo, cmp.Or(r.amount, "100000"), cmp.Or(r.subject, access.Public),
		must(json.Marshal(map[string]string{"url": r.resource})), cmp.Or(r.at, time.Now()), r.uncollected))
	return id
}

func (w *world) insert(r row) uuid.UUID {
	r.payTo = cmp.Or(r.payTo, w.seller.Address())
	return insert(w.t.Context(), w.Pool, r)
}
