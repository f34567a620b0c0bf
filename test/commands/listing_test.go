// Package commands runs the commands for listings, search, API keys and webhooks against the real service, beside the stock clients of a Bazaar.
package commands

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

func TestASellerGetsListedSeesWhyNotAndLeaves(t *testing.T) {
	t.Parallel()
	network := sandboxtest.Start(t)
	payer, seller := network.NewAccount(1e9), network.NewAccount(0)
	env := harness.Env{
		"DATABASE_URL": pgtest.URL(t), "TESTNET_RPC_URL": network.URL, "TESTNET_SPONSOR_SECRET": network.NewAccount(0).Seed(),
		"TESTNET_CHANNEL_COUNT": "2", "DISCOVERY_ALLOW_LOOPBACK": "true", "ORIGIN_CHECKS_PER_HOST_PER_MINUTE": "300",
	}
	server, err := harness.Serve(env)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	env["SOUK_URL"] = server.URL
	pool := pgtest.Open(t, env["DATABASE_URL"])

	var selling atomic.Pointer[market.Goods]
	routes := http.NewServeMux()
	routes.Handle("/.well-known/stellar.toml", market.Text(`ACCOUNTS = ["`+seller.Address()+`"]`))
	routes.HandleFunc("GET /weather", func(w http.ResponseWriter, r *http.Request) { selling.Load().ServeHTTP(w, r) })
	shop := httptest.NewServer(routes)
	t.Cleanup(shop.Close)
	routes.HandleFunc("POST /strict", func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength <= int64(len("{}")) {
			w.WriteHeader(http.StatusUnprocessableEntity)
			return
		}
		market.NewGoods(shop.URL+"/strict", seller.Address()).With(func(g *market.Goods) {
			g.Input["method"], g.Input["bodyType"], g.Input["body"] = "POST", "json", market.Object{"days": 7}
		}).ServeHTTP(w, r)
	})
	goods := market.NewGoods(shop.URL+"/weather", seller.Address()).Described("Sun \u202eand rain")

	souk := func(status int, command string, wanted ...string) {
		t.Helper()
		cmd := harness.Souk(env, strings.Fields(command)...)
		output, _ := cmd.CombinedOutput()
		for _, text := range wanted {
			if cmd.ProcessState.ExitCode() != status || !strings.Contains(string(output), text) || strings.Contains(string(output), "about     Sun \u202e") {
				t.Fatalf("souk %s ended with %d, want %d and %q in:\n%s", command, cmd.ProcessState.ExitCode(), status, text, output)
			}
		}
	}
	pay := func(g *market.Goods) bazaar.Outcome {
		t.Helper()
		signed := network.Pay(sandboxtest.Payment{Payer: payer, To: seller.Address(), Amount: 100000})
		terms := g.Accepts[0]
		terms.MaxTimeoutSeconds = 300
		answer, header, err := (&x402.Client{URL: server.URL}).Settle(t.Context(), x402.Request{Version: 2, Requirements: terms, Payload: x402.Payload{
			Version: 2, Accepted: terms, Payload: x402.TransactionPayload(signed), Resource: market.JSON(g.Resource), Extensions: market.JSON(g.Extensions),
		}}, "")
		var outcomes map[string]bazaar.Outcome
		if !answer.Success || x402.DecodeHeader(header, &outcomes) != nil {
			t.Fatalf("settle answered %+v and %q, %v", answer, header, err)
		}
		return outcomes["bazaar"]
	}
	await := func(g *market.Goods, state bazaar.State, trust bazaar.Trust) (id string) {
		t.Helper()
		waitfor.True(t, g.URL()+" to be "+string(state), func() bool {
			found, _ := bazaar.Find(t.Context(), pool, g.URL())
			for _, listing := range found {
				id = listing.ID.String()
			}
			return len(found) == 1 && found[0].State == state && found[0].Trust == trust
		})
		return id
	}

	selling.Store(goods.PaidTo(market.Account()))
	souk(1, "check "+goods.URL(), "FAIL GET", "payto_not_receivable", "trustline")
	selling.Store(goods)
	souk(1, "check -X post "+goods.URL(), "FAIL POST", "origin_gone", "405")
	souk(0, "check "+goods.URL(), "PASS GET", "0.01 USDC", "One settled payment")
	souk(0, "check --local --json "+goods.URL(), `"result": "confirmed"`)
	souk(0, "check --url http://127.0.0.1:"+harness.FreePort()+" "+goods.URL(), "No service is at", "PASS")
	souk(1, "check --url "+shop.URL+" "+goods.URL(), "not as Souk does")
	souk(1, "check example.com/weather", "https://example.com/weather")
	souk(1, "check http://127.0.0.1:"+harness.FreePort()+"/weather", "refused the connection")
	souk(1, "check -X post "+shop.URL+"/strict", "origin_probe_refused", "--data")
	souk(0, `check -d {"days":1} `+shop.URL+"/strict", "PASS POST")

	pay(goods)
	id := await(goods, bazaar.Published, bazaar.DomainVerified)
	selling.Store(goods.PaidTo(payer.Address()))
	souk(0, "check "+goods.URL(), "payee: listed "+seller.Address()+", found "+payer.Address(), "A recheck will withdraw")
	selling.Store(goods.With(func(g *market.Goods) { delete(g.Extensions, "bazaar") }))
	souk(1, "check --recheck "+goods.URL(), "origin_extension_missing", "Asked for a check of "+id)
	await(goods, bazaar.Quarantined, bazaar.DomainVerified)
	selling.Store(goods)

	souk(0, "block "+id+" --reason Fraud", "Listings withdrawn: 1")
	souk(0, "block", "listing", id, "Fraud")
	souk(1, "block "+goods.URL(), "give the host alone")
	if outcome := pay(goods); outcome.Code != bazaar.CodeBlocked && outcome.Code != bazaar.CodeInProgress {
		t.Errorf("a payment for a blocked listing gave %+v", outcome)
	}
	souk(0, "block --lift --json "+id, id)
	await(goods, bazaar.Published, bazaar.DomainVerified)

	planted := market.NewTool("mcp://tool/weather", "weather", seller.Address())
	pay(planted)
	id = await(planted, bazaar.Published, bazaar.Settled)
	env["SOUK_OWNER_SECRET"] = payer.Seed()
	souk(1, "withdraw "+id, "signers of its owner")
	env["SOUK_OWNER_SECRET"] = seller.Seed()
	souk(0, "withdraw "+id, "Version 2")
	await(planted, bazaar.Quarantined, bazaar.Settled)
	demand := filepath.Join(t.TempDir(), "demand.json")
	if err := os.WriteFile(demand, append([]byte("\ufeff"), market.JSON(planted.Described("The real one").Demand())...), 0o600); err != nil {
		t.Fatal(err)
	}
	souk(0, "describe "+id+" "+demand, "Version 3")
	await(planted, bazaar.Published, bazaar.Settled)
}
