//go:build slow

// Package mcpclients has the official TypeScript and Python MCP clients search and pay through souk mcp.
package mcpclients

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/test/harness"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startServer(t *testing.T, cmd *exec.Cmd, port, path string) *harness.Server {
	t.Helper()
	server, err := harness.StartServer(cmd, port, path)
	must(t, err)
	t.Cleanup(func() {
		if server.Stop(); t.Failed() {
			t.Log(server.Output())
		}
	})
	return server
}

// A market is the service on a sandbox, with three sellers whom it has listed after a payment each.
type market struct {
	*sandboxtest.Sandbox
	env                           harness.Env // a buyer's
	apiPayee, toolPayee, jobPayee string
}

func openMarket(t *testing.T) *market {
	network := sandboxtest.Start(t, sandboxtest.LedgerTime(time.Second))
	m := &market{Sandbox: network, apiPayee: network.NewAccount(0).Address(), toolPayee: network.NewAccount(0).Address(), jobPayee: network.NewAccount(0).Address()}
	operator, port := harness.Env{"TESTNET_RPC_URL": m.URL, "DATABASE_URL": pgtest.URL(t), "DATA_DIR": t.TempDir()}, harness.FreePort()
	service := startServer(t, harness.Souk(operator.With(harness.Env{
		"PORT": port, "TESTNET_SPONSOR_SECRET": m.NewAccount(0).Seed(), "TESTNET_CHANNEL_COUNT": "4", "DISCOVERY_ALLOW_LOOPBACK": "true",
	}), "serve"), port, "/ready")
	m.env = harness.Env{"SOUK_URL": service.URL, "TESTNET_RPC_URL": m.URL}

	sell := func(script string, env harness.Env) string {
		env = env.With(harness.Env{"PORT": harness.FreePort(), "FACILITATOR_URL": service.URL})
		return startServer(t, harness.Node(env, script), env["PORT"], "/health").URL
	}
	api := sell("js/seller.mjs", harness.Env{"PAY_TO": m.apiPayee})
	tools := sell("js/mcp-seller.mjs", harness.Env{"PAY_TO": m.toolPayee, "ASSET": m.USDC()})

	upstream := httptest.NewServer(http.HandlerFunc(countWords))
	t.Cleanup(upstream.Close)
	port, file := harness.FreePort(), filepath.Join(t.TempDir(), "gateway.toml")
	must(t, os.WriteFile(file, []byte(strings.NewReplacer(
		`pay_to = ""`, fmt.Sprintf("pay_to = %q", m.jobPayee), ":8402", ":"+port,
		"http://127.0.0.1:8080", service.URL, "http://127.0.0.1:3000", upstream.URL,
	).Replace(gateway.Starter)), 0o600))
	jobs := startServer(t, harness.Souk(operator, "gateway", file), port, jobapi.ManifestPath).URL

	firstBuyer := m.env.With(harness.Env{"SOUK_PAYER_SECRET": m.NewAccount(1e9).Seed(), "DATA_DIR": t.TempDir()})
	purchases := [][]string{
		{api + "/weather?city=Oslo"},
		{api + "/users/7/report", "-d", `{"days":1}`},
		{tools + "/mcp", "--tool", "distance", "-d", `{"point":[1,1]}`},
		{jobs + "/services/word-count/jobs", "--dev", "-d", `{"text":"one"}`},
	}
	for _, args := range purchases {
		harness.Run(firstBuyer, append([]string{"pay"}, args...)...)
	}
	for _, query := range []string{"weather", "report", "distance", "words"} {
		waitfor.True(t, "a search to find "+query, func() bool {
			return strings.Contains(string(harness.Get(service.URL+"/discovery/search?query="+query)), `"origin_verified"`)
		})
	}
	return m
}

func countWords(w http.ResponseWriter, r *http.Request) {
	var input struct {
		Text string `json:"text"`
	}
	_ = json.UnmarshalRead(r.Body, &input) // Then there are no words.
	_, _ = fmt.Fprintf(w, `{"words":%d}`, len(strings.Fields(input.Text)))
}

func TestOfficialClientsSearchPayAndUse(t *testing.T) {
	m := openMarket(t)
	forEachClient(t, func(t *testing.T, start func(string) *client) {
		env := m.env.With(harness.Env{"DATA_DIR": t.TempDir()})
		var wallet struct {
			Address string `json:"address"`
		}
		must(t, harness.RunJSON(harness.Souk(env, "wallet", "new", "--json"), &wallet))
		harness.Run(env, "wallet", "fund")
		funds := m.Balance(m.USDC(), wallet.Address)
		agent := start(string(harness.Must(json.Marshal(map[string]any{"mcpServers": map[string]any{
			"souk": map[string]any{"command": harness.Binary(), "args": []string{"mcp"}, "env": env},
		}}))))

		var paid []payment
		var spent int64
		for _, tt := range []struct {
			name, query, kind, payTo, price string
			amount                          int64
			described, badInput, input      string
			output, left                    string
		}{
			{
				"an HTTP listing with a query", "weather in a city", "http", m.apiPayee, "0.01 USDC", 100_000,
				`"required":["city"]`, `{}`, `{"queryParams":{"city":"Lima"}}`, `{"celsius":4}`, "0.99 USDC",
			},
			{
				"an HTTP listing with a path and a body", "activity report", "http", m.apiPayee, "0.01 USDC", 100_000,
				`"days":{"type":"integer"}`, `{"pathParams":{"id":"8"},"body":{"days":"two"}}`, `{"pathParams":{"id":"a/b c"},"body":{"days":2}}`, `{"user":"a/b c"}`, "0.98 USDC",
			},
			{
				"an MCP tool", "distance of a point", "mcp", m.toolPayee, "0.02 USDC", 200_000,
				"draft-07", `{"point":[3,"four"]}`, `{"point":[3,4]}`, `{"distance":5}`, "0.96 USDC",
			},
			{
				"a gateway job", "count the words in a text", "http", m.jobPayee, "0.01 USDC", 100_000,
				`"maxLength":20000`, `{"body":{"text":3}}`, `{"body":{"text":"one two three"}}`, `{"body":{"words":3}}`, "0.95 USDC",
			},
		} {
			t.Run(tt.name, func(t *testing.T) {
				before := m.Balance(m.USDC(), tt.payTo)
				found := agent.find(t, tt.query)
				if found.Type != tt.kind || found.Price != tt.price || found.PayTo != tt.payTo {
					t.Fatalf("search found %+v", found)
				}
				if got := agent.use(t, "describe", fmt.Sprintf(`{"listing":%q}`, found.Listing)); got.Failed || !strings.Contains(string(got.Untrusted), tt.described) {
					t.Errorf("describe answered %s, want %s in it", got.Text, tt.described)
				}
				if got := agent.call(t, found.Listing, tt.badInput); !got.Failed || !strings.Contains(got.Text, "does not fit the listing's schema") {
					t.Errorf("a bad input was answered %s", got.Text)
				}

				got := agent.call(t, found.Listing, tt.input)
				want := payment{"paid", tt.price, tt.payTo, got.Payment.Transaction}
				if got.Failed || got.Payment != want || got.LeftToday != tt.left || !strings.Contains(string(got.Untrusted), tt.output) {
					t.Errorf("call answered %s", got.Text)
				}
				if landed, _ := m.Transaction(want.Transaction); !landed.Successful {
					t.Errorf("transaction %q is not on the chain", want.Transaction)
				}
				if received := m.Balance(m.USDC(), tt.payTo) - before; received != tt.amount {
					t.Errorf("the seller received %d, want %d", received, tt.amount)
				}
				paid, spent = append(paid, want), spent+tt.amount
			})
		}

		if got := agent.use(t, "wallet", `{}`); !strings.Contains(got.Text, wallet.Address) || !strings.Contains(got.Text, `"spentToday":"0.05 USDC"`) {
			t.Errorf("wallet answered %s", got.Text)
		}
		harness.Run(env, "wallet", "limit", "--per-day", "0.05")
		if got := agent.call(t, agent.find(t, "weather").Listing, `{"queryParams":{"city":"Lima"}}`); !got.Failed || got.Refusal.Limit != "per-day" {
			t.Errorf("once the owner had lowered the limit, call answered %s", got.Text)
		}
		if lost := funds - m.Balance(m.USDC(), wallet.Address); lost != spent {
			t.Errorf("the wallet lost %d, want %d", lost, spent)
		}
		var history []payment
		must(t, harness.RunJSON(harness.Souk(env, "wallet", "history", "--json"), &history))
		if !slices.Equal(history, paid) {
			t.Errorf("the history is %+v, want %+v", history, paid)
		}
	})
}

func TestDevsClientConfigurationWorksAsPasted(t *testing.T) {
	port := harness.FreePort()
	dev := startServer(t, harness.Souk(harness.Env{"PORT": port}, "dev", "--ledger-time=200ms"), port, "/ready")
	must(t, dev.Await("the samples", func() bool { return strings.Contains(dev.Output(), "Ctrl-C") }))
	config := regexp.MustCompile(`(?ms)^\{\s+"mcpServers".*?^\}`).FindString(dev.Output())
	// Without an RPC of its own the server would reach the public testnet.
	if !strings.Contains(config, `"TESTNET_RPC_URL": "http://127.0.0.1:`) {
		t.Fatal("souk dev printed no configuration for its sandbox")
	}
	forEachClient(t, func(t *testing.T, start func(string) *client) {
		agent := start(config)
		got := agent.call(t, agent.find(t, "weather forecast").Listing, `{"queryParams":{"city":"Oslo"}}`)
		if got.Failed || got.Payment.Status != "paid" || !strings.Contains(string(got.Untrusted), "celsius") {
			t.Errorf("call answered %s", got.Text)
		}
	})
}
