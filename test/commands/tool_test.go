//go:build slow

package commands

import (
	"context"
	"html"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// paidTool serves a tool that repeats its arguments once the facilitator has settled a payment.
func paidTool(t *testing.T, facilitator x402.Client, terms x402.Requirements) (url string) {
	tools := mcp.NewServer(&mcp.Implementation{Name: "seller"}, nil)
	tools.AddTool(&mcp.Tool{Name: "echo", InputSchema: map[string]string{"type": "object"}}, func(ctx context.Context, call *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		request := x402.Request{Version: 2, Requirements: terms}
		harness.Check(json.Unmarshal(harness.Must(json.Marshal(call.Params.Meta["x402/payment"])), &request.Payload))
		receipt, _, _ := facilitator.Settle(ctx, request, "")
		if !receipt.Success {
			return &mcp.CallToolResult{IsError: true, StructuredContent: map[string]any{"x402Version": 2, "accepts": []any{terms}}}, nil
		}
		return &mcp.CallToolResult{StructuredContent: map[string]any{"bought": call.Params.Arguments}, Meta: mcp.Meta{"x402/payment-response": receipt}}, nil
	})
	server := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tools }, nil))
	t.Cleanup(server.Close)
	return server.URL
}

func TestTheCommandOnAToolsPagePaysTheListedPriceOnly(t *testing.T) {
	t.Parallel()
	network, databaseURL := sandboxtest.Start(t), pgtest.URL(t)
	souk := harness.Must(harness.Serve(harness.Env{
		"DATABASE_URL": databaseURL, "ROLES": "facilitator,discovery",
		"TESTNET_RPC_URL": network.URL, "TESTNET_CHANNEL_COUNT": "1", "TESTNET_SPONSOR_SECRET": keypair.MustRandom().Seed(),
	}))
	t.Cleanup(souk.Stop)
	terms := x402.Requirements{
		Scheme: "exact", Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, Amount: "100000", MaxTimeoutSeconds: 60,
		PayTo: network.NewAccount(0).Address(), Extra: x402.SponsoredFees(),
	}
	seller, cheaper := paidTool(t, x402.Client{URL: souk.URL}, terms), terms
	cheaper.Amount = "1"
	listing := func(resource string, option x402.Requirements) bazaar.Content {
		return bazaar.Content{Resource: resource, Kind: bazaar.MCP, ToolName: "echo", Accepts: []x402.Requirements{option}, Bazaar: bazaar.Extension{
			Info: jsontext.Value(`{"input":{"inputSchema":{},"example":{"text":"\"; exit 3 #"}}}`), Schema: jsontext.Value(`{}`),
		}}
	}
	ids := harness.Must(bazaartest.Seed(t.Context(), pgtest.Open(t, databaseURL),
		[]bazaar.Content{listing(seller+"/mcp", terms), listing("mcp://tool/echo", terms), listing("mcp://tool/cheaper", cheaper)}))

	env := harness.Env{
		"SOUK_PAYER_SECRET": network.NewAccount(1e9).Seed(), "TESTNET_RPC_URL": network.URL, "MCP_URL": seller, "DATA_DIR": t.TempDir(),
		"PATH": filepath.Dir(harness.Binary()) + string(os.PathListSeparator) + os.Getenv("PATH"),
	}
	const bought = `"\"; exit 3 #"`
	for i, want := range []string{bought, bought, "above the listing"} {
		page := harness.Get(souk.URL + "/listings/" + ids[i].String())
		command := html.UnescapeString(string(regexp.MustCompile(`(?s)id="pay".*?<code>(.*?)</code>`).FindSubmatch(page)[1]))
		shell := exec.CommandContext(t.Context(), "/bin/sh", "-c", command)
		shell.Env = env.List()
		expect(t, shell, want == bought, want)
	}
}
