package commands

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// serve runs no worker, so the listed hosts are never contacted.
func serve(t *testing.T) string {
	t.Helper()
	accepts := []x402.Requirements{{
		Scheme: "exact", Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, Amount: "100000", MaxTimeoutSeconds: 60,
		PayTo: stellar.AccountAddress([32]byte{1}).String(),
	}}
	extension := bazaar.Extension{Info: jsontext.Value(`{"input":{}}`), Schema: jsontext.Value(`{"title":"Forecast request"}`)}
	databaseURL := pgtest.URL(t)
	_, err := bazaartest.Seed(t.Context(), pgtest.Open(t, databaseURL), []bazaar.Content{
		{Resource: "https://sky.example/", Kind: bazaar.HTTP, Method: "GET", Description: "Weather forecast \x1b[2J", Accepts: accepts, Bazaar: extension},
		{Resource: "mcp://tool/rain", Kind: bazaar.MCP, ToolName: "rain", Description: "Weather in the past", Accepts: accepts, Bazaar: extension},
	})
	if err != nil {
		t.Fatal(err)
	}
	server, err := harness.Serve(harness.Env{"DATABASE_URL": databaseURL, "ROLES": "discovery"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Stop)
	return server.URL
}

func expect(t *testing.T, cmd *exec.Cmd, succeeds bool, wants ...string) {
	t.Helper()
	output, err := cmd.CombinedOutput()
	if (err == nil) != succeeds || strings.ContainsRune(string(output), '\x1b') {
		t.Errorf("%q: %v\n%q", cmd.Args[1:], err, output)
	}
	for _, want := range wants {
		if !strings.Contains(string(output), want) {
			t.Errorf("%q printed no %q:\n%s", cmd.Args[1:], want, output)
		}
	}
}

func TestSearchCommand(t *testing.T) {
	t.Parallel()
	url := serve(t)
	search := func(args ...string) *exec.Cmd {
		return harness.Souk(harness.Env{"SOUK_URL": url + "/"}, append([]string{"search"}, args...)...)
	}
	expect(t, search("weather", "under", "1", "cent"), true,
		"GET https://sky.example/", "0.01 USDC on stellar:testnet", "mcp rain mcp://tool/rain", "UNCONFIRMED", "maxPrice=0.01 USD", "by words alone")
	expect(t, search("weather", "--limit=1", "--network=testnet"), true, "--cursor=")
	expect(t, search("weather", "--max-price=0.001"), true, "Nothing fits.")
	expect(t, search("weather", "--json"), true, `"method": "lexical"`)
	expect(t, search("weather", "--max-price=$1"), false, "maxPrice", "such as 0.05")
	expect(t, search("weather", "--url="+url+"/elsewhere"), false, "--url")
	expect(t, search("weather", "--url=http://127.0.0.1:"+harness.FreePort()), false, "--url")
}
