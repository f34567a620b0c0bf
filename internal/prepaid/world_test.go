package prepaid

import (
	"bytes"
	"context"
	"crypto/x509"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/exact"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/outbound/outboundtest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/internal/prepaid/treasury"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	pgtest.Main(m)
}

const (
	dollar        = sandbox.Unit
	cent          = dollar / 100
	receiptSecret = "a secret of at least thirty-two bytes"
)

// A world is a service on a sandbox network. Nothing runs in the background until a test asks.
type world struct {
	*sandboxtest.Sandbox
	*Service
	t        *testing.T
	url      string
	database string
	db       *pgxpool.Pool
	config   Config
	auditor  treasury.Auditor
	internet *outboundtest.Internet
	// An option may set these. Without a ledger time, the test closes the ledgers.
	ledgerTime time.Duration
	perMinute  int
	wrap       func(http.Handler) http.Handler
}

func liveChain(w *world) { w.ledgerTime = 50 * time.Millisecond }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func newWorld(t *testing.T, options ...func(*world)) *world {
	t.Helper()
	t.Parallel()
	w := &world{t: t, database: pgtest.URL(t), internet: new(outboundtest.Internet)}
	w.db = pgtest.Open(t, w.database)
	server := httptest.NewUnstartedServer(nil)
	w.url = "http://" + server.Listener.Addr().String()
	w.config = Config{
		Network: stellar.Testnet, Asset: stellar.Testnet.DefaultAsset(), ReceiptSecret: receiptSecret, DailyStorageMB: 256,
		PublicURL: w.url, Outbound: w.internet.Config(), Pool: w.db,
	}
	w.config.Outbound.RootCAs, w.config.Outbound.ConnectTimeout = x509.NewCertPool(), time.Minute
	for _, option := range options {
		option(w)
	}
	w.Sandbox = sandboxtest.Start(t, sandboxtest.LedgerTime(w.ledgerTime))
	w.config.Treasury, w.config.RPC = w.NewAccount(0), must(rpcqueue.NewClient(w.Passphrase(), w.URL))
	w.config.TreasuryAddress = w.config.Treasury.Address()

	payments := facilitator.Defaults(stellar.Testnet, exact.Scheme{})
	payments.Pool, payments.RPC, payments.Sponsor.Key, payments.Sponsor.Channels = w.db, w.config.RPC, w.NewAccount(0), 4
	payments.Blocked = w.config.Blocked
	payments.Sponsor.Budget.Hourly = 10 * w.config.HourlyFees
	payments.QueueTimeout, payments.AnswerTimeout, payments.ExpirationSlack = time.Minute, time.Minute, 10_000
	w.config.Facilitator = must(facilitator.New(facilitator.Config{Networks: []facilitator.NetworkConfig{payments}}))
	w.config.Limiter = must(access.NewGate(t.Context(), w.db, access.GateConfig{RatePerMinute: w.perMinute}))
	w.Service = must(New(t.Context(), w.config))
	w.config.Facilitator.Screen(must(treasury.NewDepositFollower(t.Context(), w.db)).Screen)
	w.auditor = treasury.Auditor{Pool: w.db, RPC: w.config.RPC, Book: w.accounts.Book}

	router := httpapi.NewRouter()
	w.config.Facilitator.Routes(router.Group("", facilitator.ProtocolErrors))
	w.Routes(router)
	if server.Config.Handler = router; w.wrap != nil {
		server.Config.Handler = w.wrap(router)
	}
	server.Start()
	t.Cleanup(func() {
		server.Close()
		w.billing.Close()
		if err := balances.Audit(context.Background(), w.db); err != nil {
			t.Error(err)
		}
	})
	return w
}

// background runs a task until the test ends or the returned function is called.
func (w *world) background(task func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := task(ctx); err != nil {
			w.t.Error(err)
		}
	})
	stop = func() { cancel(); running.Wait() }
	w.t.Cleanup(stop)
	return stop
}

func (w *world) startFacilitator() {
	w.background(w.config.Facilitator.Run)
	var ready httpapi.Readiness
	w.config.Facilitator.AddChecks(&ready)
	waitfor.True(w.t, "the facilitator", func() bool { return ready.Report(w.t.Context()).Ready })
}

func (w *world) startFollower() (stop func()) {
	return w.background(must(treasury.NewDepositFollower(w.t.Context(), pgtest.Open(w.t, w.database))).Run)
}

func (w *world) startWorker() {
	w.startFollower()
	plan, pool := jobs.NewPlan(), pgtest.Open(w.t, w.database)
	Register(plan, pool)
	w.background(func(ctx context.Context) error { return jobs.Run(ctx, pool, plan) })
}

func (w *world) startSender() { w.background(w.treasury.Run) }

func (w *world) exec(sql string) {
	w.t.Helper()
	_, err := w.db.Exec(context.Background(), sql)
	w.check(err)
}

func (w *world) count(sql string, args ...any) (n int64) {
	w.t.Helper()
	w.check(w.db.QueryRow(context.Background(), sql, args...).Scan(&n))
	return n
}

// A user is signed in, and has a key of each kind.
type user struct {
	*prepaidclient.Wallet
	key                *keypair.Full
	address, did       string
	consumer, provider string
}

func (w *world) buyer(key *keypair.Full) *buyer.Buyer {
	return &buyer.Buyer{Signer: buyer.KeySigner{Key: key}, Max: "1", Chains: []buyer.Chain{{Network: stellar.Testnet, RPC: w.config.RPC, Assets: []stellar.Asset{w.config.Asset}}}}
}

// newUser returns a user with 100 dollars on chain, and this much in the ledger and the treasury.
func (w *world) newUser(balance int64) *user {
	ctx, key := w.t.Context(), w.NewAccount(100*dollar)
	u := &user{Wallet: must(prepaidclient.SignIn(ctx, w.url, w.buyer(key))), key: key, address: key.Address(), did: w.accounts.Book.DID(key.Address())}
	u.HTTP = new(*u.HTTP) // Tests that run in parallel replace its transport.
	u.consumer, u.provider = must(u.NewKey(ctx, "consumer")).Secret, must(u.NewKey(ctx, "provider")).Secret
	if balance > 0 {
		w.Mint(w.USDC(), w.config.Treasury.Address(), balance)
		w.credit(u, balance)
	}
	return u
}

func (w *world) credit(u *user, amount int64) {
	var batch pgx.Batch
	balances.Post(&batch, balances.Entry{Kind: balances.Deposit, Reference: uuid.NewString(), Debit: balances.Treasury, Credit: u.address, Amount: amount})
	w.check(w.db.SendBatch(w.t.Context(), &batch).Close())
}

func (w *world) wantBalance(u *user, want int64) {
	w.t.Helper()
	if got := must(balances.BalanceOf(context.Background(), w.db, u.address)); got != (balances.Balance{Available: want}) {
		w.t.Errorf("balance is %+v, want %d available and nothing held", got, want)
	}
}

type object = map[string]any

// An answer is an HTTP response. Its status is 0 if none came.
type answer struct {
	t      *testing.T
	status int
	header http.Header
	body   []byte
}

// send makes a request. A string body goes as it is; headers come in pairs of name and value.
func (w *world) send(method, path, bearer string, body any, headers ...string) answer {
	raw, isRaw := body.(string)
	if !isRaw && body != nil {
		raw = string(must(json.Marshal(body, json.Deterministic(true))))
	}
	if strings.HasPrefix(path, "/") {
		path = w.url + path
	}
	req := must(http.NewRequestWithContext(w.t.Context(), method, path, strings.NewReader(raw)))
	req.Header.Set("Content-Type", "application/json")
	if bearer != "" {
		req.Header.Set("Authorization", "Bearer "+bearer)
	}
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return answer{t: w.t, body: []byte(err.Error())}
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err != nil {
		return answer{t: w.t, body: []byte(err.Error())}
	}
	return answer{w.t, resp.StatusCode, resp.Header, data}
}

func (w *world) post(path, bearer string, body any, headers ...string) answer {
	return w.send(http.MethodPost, path, bearer, body, headers...)
}

func (w *world) get(path, bearer string) answer { return w.send(http.MethodGet, path, bearer, nil) }

// want checks the status, and that the body holds each fragment.
func (a answer) want(status int, fragments ...string) answer {
	a.t.Helper()
	if a.status != status {
		a.t.Errorf("status %d, want %d: %.600s", a.status, status, a.body)
		return a
	}
	for _, fragment := range fragments {
		if !bytes.Contains(a.body, []byte(fragment)) {
			a.t.Errorf("%s is missing from %.900s", fragment, a.body)
		}
	}
	return a
}

func (a answer) wantHeaders(pairs ...string) {
	a.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := a.header.Get(pairs[i]); got != pairs[i+1] {
			a.t.Errorf("%s is %q, want %q", pairs[i], got, pairs[i+1])
		}
	}
}

// at returns the member at a path of names, or nil.
func (a answer) at(path ...string) (value any) {
	_ = json.Unmarshal(a.body, &value)
	for _, name := range path {
		members, _ := value.(object)
		value = members[name]
	}
	return value
}

func (a answer) text(path ...string) string {
	text, _ := a.at(path...).(string)
	return text
}

// together runs n copies of a request at once.
func together(n int, request func() answer) []answer {
	answers := make([]answer, n)
	var all sync.WaitGroup
	for i := range answers {
		all.Go(func() { answers[i] = request() })
	}
	all.Wait()
	return answers
}

func tally(answers []answer, status int, fragment string) (n int) {
	for _, a := range answers {
		if a.status == status && bytes.Contains(a.body, []byte(fragment)) {
			n++
		}
	}
	return n
}
