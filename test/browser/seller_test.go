//go:build slow

package browser

import (
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/demo"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

// settling answers an unpaid request with the demand, and settles a paid one on whichever option the buyer accepted.
func settling(souk string, demand http.Handler) http.HandlerFunc {
	facilitator := x402.Client{URL: souk}
	return func(w http.ResponseWriter, r *http.Request) {
		payment := x402.Request{Version: x402.Version}
		if x402.DecodeHeader(r.Header.Get(x402.HeaderPaymentSignature), &payment.Payload) != nil {
			demand.ServeHTTP(w, r)
			return
		}
		payment.Requirements = payment.Payload.Accepted
		receipt, _, err := facilitator.Settle(r.Context(), payment, "")
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		header, _ := x402.EncodeHeader(receipt)
		w.Header().Set(x402.HeaderPaymentResponse, header)
		echo(w, r)
	}
}

// recordedDemand serves the demand of one of the catalog tests' cases, with each old text replaced by the new one after it.
func recordedDemand(t *testing.T, name string, oldNew ...string) http.HandlerFunc {
	text, err := os.ReadFile("../commands/testdata/" + name + ".json")
	must(t, err)
	demand := strings.NewReplacer(oldNew...).Replace(string(text))
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(x402.HeaderPaymentRequired, base64.StdEncoding.EncodeToString([]byte(demand)))
		w.WriteHeader(http.StatusPaymentRequired)
	}
}

// toolServer serves one MCP tool, which only ever asks for payment.
func toolServer(name string, goods *market.Goods) http.Handler {
	server := mcp.NewServer(&mcp.Implementation{Name: "seller"}, nil)
	server.AddTool(&mcp.Tool{Name: name, InputSchema: market.Object{"type": "object"}}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{IsError: true, StructuredContent: market.JSON(goods.Demand())}, nil
	})
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

// testASellerChecksRoutes sets up routes with each fault that /check must explain, and lets a seller check them.
func testASellerChecksRoutes(t *testing.T, souk string, buyer harness.Env) {
	ownerKey := keypair.MustRandom()
	owner, stranger := ownerKey.Address(), market.Account()
	for _, account := range []string{owner, stranger} {
		harness.Get(buyer["TESTNET_RPC_URL"] + "/faucet?amount=0&addr=" + account)
	}
	routes := http.NewServeMux()
	shop := httptest.NewServer(routes)
	defer shop.Close()
	list := func(path string) string {
		harness.Run(buyer, "pay", shop.URL+path)
		listing, err := (&demo.Market{URL: souk, Out: io.Discard}).AwaitListing(t.Context(), shop.URL+path)
		must(t, err)
		return listing.ID
	}

	const casePayTo = "GB2GT2V6JLZWJH2JU6W5VXE7BWJ2G6VFNU7ZKR5XVR5EORJ3UVJRWKSD"
	recorded := func(path, name string, oldNew ...string) http.Handler {
		return settling(souk, recordedDemand(t, name, append(oldNew, "http://127.0.0.1:PORT/tides", shop.URL+path, casePayTo, owner)...))
	}
	routes.Handle("/slow", recorded("/slow", "check-timeout-1200"))
	routes.Handle("/endless", recorded("/endless", "check-timeout-1200", "1200", "31536000"))
	routes.Handle("/scheme", recorded("/scheme", "check-timeout-1200", `"exact"`, `"barter"`))
	routes.Handle("/asset", recorded("/asset", "check-timeout-1200", stellar.Testnet.USDC, stellar.Pubnet.USDC))
	routes.Handle("/trustline", recorded("/trustline", "check-timeout-1200", casePayTo, market.Account()))
	routes.Handle("/unsponsored", recorded("/unsponsored", "check-unsponsored"))
	routes.Handle("/ref", recorded("/ref", "ref-fix-wrong-place"))
	harness.Run(buyer, "pay", shop.URL+"/ref")
	routes.Handle("/mcp", toolServer("rhyme", market.NewTool(shop.URL+"/mcp", "rhyme", owner)))

	// Each of these routes is listed, and then asks for something else.
	ids := map[string]string{}
	for path, change := range map[string]func(*market.Goods){
		"/repriced": func(g *market.Goods) { g.Accepts[0].Amount = "200000" },
		"/moved":    func(g *market.Goods) { g.Accepts[0].PayTo = stranger },
		"/diverted": func(g *market.Goods) { g.Accepts = g.PaidTo(stranger, owner).Accepts },
	} {
		goods, host := market.NewGoods(shop.URL+path, owner), &switchable{}
		host.Store(goods)
		routes.Handle("GET "+path, settling(souk, host))
		ids[path] = list(path)
		host.Store(goods.With(change))
	}

	var offered struct {
		Pay   string `json:"pay"`
		Audit string `json:"audit"`
	}
	must(t, harness.RunJSON(visitor(t, "js/pages-seller.mjs", souk, shop.URL, owner, stranger), &offered))

	var sales struct {
		Link string `json:"link"`
	}
	must(t, harness.RunJSON(harness.Souk(harness.Env{"SOUK_URL": souk, "SOUK_OWNER_SECRET": ownerKey.Seed()}, "sales", "--json"), &sales))
	if output, err := visitor(t, "js/pages-books.mjs", souk, sales.Link).CombinedOutput(); err != nil {
		t.Errorf("the books' page: %v\n%s", err, output)
	}

	// The diverted route now asks for the stranger first. Its page's command still pays the owner, and an auditor and an agent are told.
	paste(t, nil, offered.Pay, "Paid 0.01 USDC to "+owner)
	paste(t, harness.Env{"SOUK_AUDIT_STATE": t.TempDir()}, offered.Audit, "PAYEE", stranger)
	agent, err := mcp.NewClient(&mcp.Implementation{Name: "agent"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: souk + "/mcp"}, nil)
	must(t, err)
	defer agent.Close()
	for tool, arguments := range map[string]market.Object{
		"get_resource": {"id": ids["/diverted"]}, "list_resources": {"payTo": owner}, "search_resources": {"query": "diverted"},
	} {
		waitfor.True(t, tool+" to name the other payee", func() bool {
			result, err := agent.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments})
			must(t, err)
			return strings.Contains(string(market.JSON(result.StructuredContent)), `"payTo":"`+stranger+`","position":0`)
		})
	}
}

// A switchable serves whichever goods it was given last.
type switchable struct{ atomic.Pointer[market.Goods] }

func (s *switchable) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.Load().ServeHTTP(w, r) }
