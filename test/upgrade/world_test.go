//go:build slow

// Package upgrade fills Souk's stores with the binary of the first release, and then opens them with today's.
package upgrade

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

const (
	ledgerTime = time.Second
	price      = 100_000
	funds      = 100 * sandbox.Unit
)

// A version is a souk binary.
type version func(harness.Env, ...string) *exec.Cmd

var (
	released version = harness.ReleasedSouk
	current  version = harness.Souk
)

// run runs a command, which must succeed and print the text.
func (v version) run(t *testing.T, env harness.Env, want string, args ...string) string {
	t.Helper()
	output, err := v(env, args...).CombinedOutput()
	if err != nil || !strings.Contains(string(output), want) {
		t.Fatalf("souk %s ended with %v, and should have printed %q:\n%s", strings.Join(args, " "), err, want, output)
	}
	return string(output)
}

// start runs a command in the background, until the test ends or kills it.
func (v version) start(t *testing.T, env harness.Env, args ...string) *harness.Process {
	process := harness.Must(harness.Start(v(env, args...)))
	t.Cleanup(process.Kill)
	return process
}

// listen starts a server, and waits until the path answers.
func (v version) listen(t *testing.T, env harness.Env, path string, args ...string) *harness.Server {
	t.Helper()
	server, err := harness.StartServer(v(env, args...), env["PORT"], path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if server.Kill(); t.Failed() {
			t.Log(server.Output())
		}
	})
	return server
}

func (v version) serve(t *testing.T, env harness.Env) *harness.Server {
	t.Helper()
	return v.listen(t, env, "/ready", "serve")
}

// A world is a sandbox, a seller on loopback, and the settings of a service and of its clients.
type world struct {
	*sandboxtest.Sandbox
	// ledgers is held to keep the next ledger from closing.
	ledgers           sync.Mutex
	sponsor, treasury *keypair.Full
	payTo, origin     string
	url               string
	client, service   harness.Env
}

func newWorld(t *testing.T) *world {
	w := &world{Sandbox: sandboxtest.Serve(t, sandbox.Config{LedgerTime: ledgerTime})}
	go func(ctx context.Context) {
		for ; ctx.Err() == nil; time.Sleep(ledgerTime) {
			w.ledgers.Lock()
			w.CloseLedger()
			w.ledgers.Unlock()
		}
	}(t.Context())
	w.sponsor, w.treasury, w.payTo = w.NewAccount(0), w.NewAccount(0), w.NewAccount(0).Address()

	seller := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		response.Header().Set(x402.HeaderPaymentRequired, harness.Must(x402.EncodeHeader(w.offer("http://"+request.Host+request.URL.Path))))
		response.WriteHeader(http.StatusPaymentRequired)
	}))
	t.Cleanup(seller.Close)
	port := harness.FreePort()
	w.origin, w.url = seller.URL, "http://127.0.0.1:"+port
	w.client = harness.Env{"SOUK_URL": w.url, "TESTNET_RPC_URL": w.URL, "DATA_DIR": t.TempDir(), "SOUK_AUDIT_STATE": t.TempDir()}
	w.service = w.client.With(harness.Env{
		"PORT": port, "DATABASE_URL": pgtest.EmptyURL(t), "TESTNET_SPONSOR_SECRET": w.sponsor.Seed(), "TESTNET_CHANNEL_COUNT": "16",
		"DISCOVERY_ALLOW_LOOPBACK": "true", "PREPAID_ENABLED": "true", "PREPAID_TREASURY_SECRET": w.treasury.Seed(),
		"RECEIPT_SIGNING_SECRET": rand.Text() + rand.Text(),
	})
	return w
}

func (w *world) offer(resource string) x402.PaymentRequired {
	terms := market.Option(w.payTo)
	terms.Asset, terms.Amount, terms.MaxTimeoutSeconds = w.USDC(), fmt.Sprint(price), 300
	return x402.PaymentRequired{
		Version: x402.Version, Accepts: []x402.Requirements{terms}, Resource: x402.Resource{URL: resource, Description: "Tide tables for a harbour"},
		Extensions: jsontext.Value(`{"bazaar":{"info":{"input":{"type":"http","method":"GET"}},"schema":{"type":"object"}}}`),
	}
}

// as returns the settings of a client that holds this key.
func (w *world) as(user *keypair.Full) harness.Env {
	return w.client.With(harness.Env{"SOUK_PAYER_SECRET": user.Seed()})
}

// A payment has a payer and a resource of its own, so that its effects can be told from any other's.
type payment struct {
	name, payer, resource  string
	request                x402.Request
	apiKey, idempotencyKey string
}

func (w *world) newPayment(name string, ledgers uint32) *payment {
	payer, resource := w.NewAccount(price), w.origin+"/"+name
	return &payment{
		name: name, payer: payer.Address(), resource: resource,
		request: harness.PayUntil(w.Latest().Sequence+ledgers, w.offer(resource), payer.Address(), payer),
	}
}

// settle asks a replica once. No answer is returned as a refusal with no code.
func (p *payment) settle(ctx context.Context, url string) x402.SettleResponse {
	answer, _, err := (&x402.Client{URL: url, APIKey: p.apiKey}).Settle(ctx, p.request, p.idempotencyKey)
	if err != nil {
		answer.ErrorMessage = err.Error()
	}
	return answer
}

// expect settles the payment until it is decided. The code of a success is empty.
func (p *payment) expect(t *testing.T, url, code string) (answer x402.SettleResponse) {
	t.Helper()
	waitfor.True(t, p.name+" to be decided", func() bool {
		answer = p.settle(t.Context(), url)
		return answer.ErrorReason != x402.CodePending
	})
	if answer.ErrorReason != code || answer.Success != (code == "") {
		t.Errorf("%s: got %+v, want the code %q", p.name, answer, code)
	}
	return answer
}

// feesPaid counts the sponsor's transactions that carry an authorization of this payer's.
func (w *world) feesPaid(payer string) int {
	return len(slices.DeleteFunc(w.Transactions(0), func(tx sandbox.Transaction) bool {
		call := tx.Envelope.Operations()[0].Body.InvokeHostFunctionOp
		return tx.FeeSource != w.sponsor.Address() || call == nil || call.HostFunction.InvokeContract == nil ||
			harness.Must(call.HostFunction.InvokeContract.Args[0].Address.String()) != payer
	}))
}

func (w *world) expectBalance(t *testing.T, whose, account string, want int64) {
	t.Helper()
	if got := w.Balance(w.USDC(), account); got != want {
		t.Errorf("%s holds %d, want %d", whose, got, want)
	}
}

func (w *world) awaitQueued(t *testing.T, count int) {
	t.Helper()
	waitfor.True(t, fmt.Sprint(count, " queued transactions"), func() bool { return w.Queued() == count })
}

func awaitListing(t *testing.T, url string, p *payment) {
	t.Helper()
	waitfor.True(t, "the listing of "+p.name, func() bool {
		return strings.Contains(string(harness.Get(url+"/discovery/resources?limit=100")), `"`+p.resource+`"`)
	})
}

func (w *world) awaitPrepaidBalance(t *testing.T, user *keypair.Full, want string) {
	t.Helper()
	waitfor.True(t, "a prepaid balance of "+want, func() bool {
		return strings.HasPrefix(current.run(t, w.as(user), "", "prepaid", "balance"), want+" USDC is available")
	})
}
