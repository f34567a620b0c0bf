// Package agent runs souk wallet and souk mcp against sellers who settle through the real service.
package agent

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

// price is 0.01 USDC, which market.Option asks.
const price = 100_000

type object = market.Object

// A world is a network and a service on it.
type world struct {
	*sandboxtest.Sandbox
	soukURL string
	pool    *pgxpool.Pool
}

func TestAgent(t *testing.T) {
	t.Parallel()
	network, databaseURL := sandboxtest.Start(t), pgtest.URL(t)
	service, err := harness.Serve(harness.Env{
		"DATABASE_URL": databaseURL, "ROLES": "facilitator,discovery", "DISCOVERY_ALLOW_LOOPBACK": "true", "RATE_LIMIT_PER_MINUTE": "0",
		"TESTNET_RPC_URL": network.URL, "TESTNET_SPONSOR_SECRET": network.NewAccount(0).Seed(), "TESTNET_CHANNEL_COUNT": "32",
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(service.Stop)
	w := &world{Sandbox: network, soukURL: service.URL, pool: pgtest.Open(t, databaseURL)}
	// These move the ledger on, or load the service.
	t.Run("resumes a payment whose outcome is unknown", w.resumesAnUnknownOutcome)
	t.Run("keeps the daily limit through races and kills", w.keepsTheDailyLimit)
	for name, test := range map[string]func(*testing.T){
		"souk pay obeys the wallet":                   w.payObeysTheWallet,
		"needs a wallet only to pay":                  w.needsAWalletOnlyToPay,
		"builds the request from the declaration":     w.buildsTheRequest,
		"says which limit it met":                     w.saysWhichLimitItMet,
		"gives a seller nothing beyond its listing":   w.holdsASellerToItsListing,
		"asks before paying terms that have changed":  w.asksBeforePayingChangedTerms,
		"saves large responses and shows images":      w.deliversEveryKindOfResponse,
		"keeps a response that it cannot confirm":     w.keepsAResponseThatItCannotConfirm,
		"forgets a payment of long ago":               w.forgetsAPaymentOfLongAgo,
		"works with other Bazaars":                    w.worksWithOtherBazaars,
		"shares a payment channel between processes":  w.sharesAChannel,
		"needs its owner to open a channel":           w.needsItsOwnerToOpenAChannel,
		"keeps a cancelled call through a channel":    w.keepsACancelledChannelCall,
		"leaves the channel of a seller that is gone": w.leavesASellerThatIsGone,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t)
		})
	}
}

// An owner has a wallet in a folder of its own.
type owner struct {
	t   *testing.T
	env harness.Env
}

func (w *world) ownerWithNoWallet(t *testing.T) owner {
	return owner{t, harness.Env{"SOUK_URL": w.soukURL, "TESTNET_RPC_URL": w.URL, "DATA_DIR": t.TempDir()}}
}

func (w *world) newOwner(t *testing.T) owner {
	o := w.ownerWithNoWallet(t)
	o.run(0, "wallet new", "Made the wallet G")
	o.run(0, "wallet fund", "holds 100 USDC on testnet. It can pay.")
	return o
}

// run checks a command's exit status, and that it printed each text.
func (o owner) run(status int, command string, texts ...string) string {
	o.t.Helper()
	cmd := harness.Souk(o.env, strings.Fields(command)...)
	output, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status {
		o.t.Errorf("souk %s ended with %d, want %d:\n%s", command, cmd.ProcessState.ExitCode(), status, output)
	}
	contains(o.t, string(output), texts...)
	return string(output)
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%.3000s", part, text)
		}
	}
}

// A model is an MCP client of one souk mcp process.
type model struct {
	t *testing.T
	*mcp.ClientSession
	process *exec.Cmd
	pipe    *pipe
}

func (o owner) connect() model {
	o.t.Helper()
	cmd := harness.Souk(o.env, "mcp")
	pipe := &pipe{CommandTransport: mcp.CommandTransport{Command: cmd}}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(context.Background(), pipe, nil)
	if err != nil {
		o.t.Fatal(err)
	}
	o.t.Cleanup(func() { _ = session.Close() })
	return model{o.t, session, cmd, pipe}
}

// A pipe notes when a cancellation has been written, which the client does in the background.
type pipe struct {
	mcp.CommandTransport
	mcp.Connection
	cancellations atomic.Int32
}

func (p *pipe) Connect(ctx context.Context) (_ mcp.Connection, err error) {
	p.Connection, err = p.CommandTransport.Connect(ctx)
	return p, err
}

func (p *pipe) Write(ctx context.Context, message jsonrpc.Message) error {
	err := p.Connection.Write(ctx, message)
	if request, ok := message.(*jsonrpc.Request); ok && request.Method == "notifications/cancelled" {
		p.cancellations.Add(1)
	}
	return err
}

// awaitCancellation returns once the server has read a cancellation. It reads messages in order.
func (m model) awaitCancellation() {
	m.t.Helper()
	waitfor.True(m.t, "a cancellation", func() bool { return m.pipe.cancellations.Swap(0) > 0 })
	m.use("wallet", nil, false)
}

// An answer is a tool's result, with its JSON as text.
type answer struct {
	*mcp.CallToolResult
	text string
}

// use checks whether a tool failed, and that its answer has each text.
func (m model) use(tool string, arguments any, fails bool, texts ...string) answer {
	m.t.Helper()
	result, err := m.CallTool(m.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
	if err != nil {
		m.t.Fatal(err)
	}
	a := answer{result, result.Content[0].(*mcp.TextContent).Text}
	if result.IsError != fails {
		m.t.Errorf("%s failed: %v, with %.3000s", tool, result.IsError, a.text)
	}
	contains(m.t, a.text, texts...)
	return a
}

func arguments(listing, input string) object {
	return object{"listing": listing, "input": jsontext.Value(input)}
}

func (m model) buys(listing, input string, texts ...string) answer {
	m.t.Helper()
	return m.use("call", arguments(listing, input), false, append(texts, `"status":"paid"`)...)
}

func (m model) fails(listing, input string, texts ...string) answer {
	m.t.Helper()
	return m.use("call", arguments(listing, input), true, texts...)
}

// trusted returns an answer without what is marked untrusted.
func (a answer) trusted() string {
	var value any
	harness.Check(json.Unmarshal([]byte(a.text), &value))
	var strip func(any)
	strip = func(node any) {
		switch node := node.(type) {
		case map[string]any:
			delete(node, "untrusted")
			for _, member := range node {
				strip(member)
			}
		case []any:
			for _, item := range node {
				strip(item)
			}
		}
	}
	strip(value)
	return string(market.JSON(value))
}

// A shop sells for one payee, and keeps every payment that it is sent.
type shop struct {
	*world
	url      string
	option   x402.Requirements
	requests atomic.Int64

	mu       sync.Mutex
	demand   []x402.Requirements
	payments map[string]x402.Payload // by envelope
	// goods serves a request that has a payment. By default it settles, and repeats the request.
	goods func(http.ResponseWriter, *http.Request, x402.Payload)
}

func (w *world) newShop(t *testing.T) *shop {
	s := &shop{world: w, option: market.Option(w.NewAccount(0).Address()), payments: map[string]x402.Payload{}}
	s.demand = []x402.Requirements{s.option}
	s.sell(echo)
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *shop) change(edit func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	edit()
}

// sell makes the shop serve a handler's response once a payment has settled.
func (s *shop) sell(handler http.HandlerFunc) {
	s.change(func() {
		s.goods = func(w http.ResponseWriter, r *http.Request, payment x402.Payload) {
			receipt := s.settle(payment)
			w.Header().Set(x402.HeaderPaymentResponse, harness.Must(x402.EncodeHeader(receipt)))
			if !receipt.Success {
				w.WriteHeader(http.StatusPaymentRequired)
				return
			}
			handler(w, r)
		}
	})
}

func (w *world) settle(payment x402.Payload) x402.SettleResponse {
	receipt, _, _ := (&x402.Client{URL: w.soukURL}).Settle(context.Background(), x402.Request{Version: x402.Version, Payload: payment, Requirements: payment.Accepted}, "")
	return receipt
}

func (s *shop) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var payment x402.Payload
	unpaid := x402.DecodeHeader(r.Header.Get(x402.HeaderPaymentSignature), &payment) != nil
	s.mu.Lock()
	demand, goods := s.demand, s.goods
	if s.requests.Add(1); !unpaid {
		s.payments[payment.Transaction()] = payment
	}
	s.mu.Unlock()
	if unpaid {
		w.Header().Set(x402.HeaderPaymentRequired, harness.Must(x402.EncodeHeader(x402.PaymentRequired{Version: x402.Version, Accepts: demand})))
		w.WriteHeader(http.StatusPaymentRequired)
		return
	}
	goods(w, r, payment)
}

// expect checks how many different payments the shop has been sent, and how many have reached its payee.
func (s *shop) expect(t *testing.T, signed, paid int) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := s.Balance(s.USDC(), s.option.PayTo); len(s.payments) != signed || got != int64(paid)*price {
		t.Errorf("%d payments were signed and %d paid, want %d and %d", len(s.payments), got/price, signed, paid)
	}
}

// list publishes content, which by default is a GET of the shop's root that declares nothing.
func (s *shop) list(t *testing.T, change func(*bazaar.Content)) string {
	content := bazaar.Content{Resource: s.url + "/", Kind: bazaar.HTTP, Method: http.MethodGet, Accepts: []x402.Requirements{s.option}}
	content.Bazaar.Info, content.Bazaar.Schema = jsontext.Value(`{"input":{"type":"http"}}`), jsontext.Value(`{}`)
	if change != nil {
		change(&content)
	}
	return harness.Must(bazaartest.Seed(t.Context(), s.pool, []bazaar.Content{content}))[0].String()
}
