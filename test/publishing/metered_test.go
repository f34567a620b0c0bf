package publishing

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

const meteredAPI = `
openapi: 3.1.0
info: {title: Poet, version: "1"}
paths:
  /haiku:
    get: {summary: Writes a haiku, responses: {"200": {description: OK}}}
`

// listsAMeteredRoute follows a route that may cost 0.05 USDC, and charges 0.0123, through all that shows its price.
func listsAMeteredRoute(t *testing.T, w *world) {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/haiku" {
			w.WriteHeader(http.StatusNotFound)
		}
		w.Header().Set("X402-Charge", "0.0123")
	}))
	t.Cleanup(upstream.Close)
	file, payTo := filepath.Join(t.TempDir(), "openapi.yaml"), w.NewAccount(0).Address()
	harness.Check(os.WriteFile(file, []byte(meteredAPI), 0o600))
	waitfor.True(t, "upto to be supported", func() bool { return strings.Contains(get(t, w.service+"/supported"), `"upto"`) })
	paywall := w.startPaywall(t, payTo, "--upstream", upstream.URL, "--price", "0.05", "--scheme", "upto", "--openapi", file)

	u := w.newUser(t, paywall, file)
	route := u.publishJSON(0, "--yes").Routes[0]
	if balance := w.Balance(w.USDC(), payTo); balance != 123000 {
		t.Fatalf("the seller has %d, want the charge", balance)
	}
	id, list := route.Listing.String(), w.service+"/discovery/resources?scheme=upto&maxPrice="
	waitfor.True(t, "the listing to be indexed", func() bool { return strings.Contains(get(t, list+"0.05"), id) })
	if strings.Contains(get(t, list+"0.0499"), id) {
		t.Error("maxPrice let in a listing whose ceiling is above it")
	}

	run := func(args ...string) string {
		output, err := harness.Souk(u.env, args...).CombinedOutput()
		if err != nil {
			t.Errorf("souk %q: %v\n%s", args, err, output)
		}
		return string(output)
	}
	var audit string
	waitfor.True(t, "the log to have the listing", func() bool {
		output, _ := harness.Souk(u.env, "audit", id).CombinedOutput()
		audit = string(output)
		return strings.Contains(audit, "Confirmed by its origin")
	})
	if !strings.Contains(audit, "Paid 0.0123 USDC") || !strings.Contains(audit, "1 confirmed") {
		t.Errorf("the audit did not confirm the charge:\n%s", audit)
	}
	for name, text := range map[string]string{
		"souk publish":     route.Price,
		"souk search":      run("search", "haiku"),
		"souk check":       run("check", paywall+"/haiku"),
		"souk check here":  run("check", "--local", paywall+"/haiku"),
		"souk audit":       audit,
		"the catalog page": get(t, w.service+"/?payTo="+payTo),
		"the listing page": get(t, w.service+"/listings/"+id),
		"the Bazaar's MCP": searchHaiku(t, &mcp.StreamableClientTransport{Endpoint: w.service + "/mcp"}, "search_resources"),
		"souk mcp":         searchHaiku(t, &mcp.CommandTransport{Command: harness.Souk(u.env, "mcp")}, "search"),
	} {
		if !strings.Contains(text, "up to 0.05 USDC") {
			t.Errorf("%s does not give the ceiling:\n%s", name, text)
		}
	}
}

func searchHaiku(t *testing.T, transport mcp.Transport, tool string) string {
	session := harness.Must(mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), transport, nil))
	defer session.Close()
	result := harness.Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: market.Object{"query": "haiku"}}))
	return result.Content[0].(*mcp.TextContent).Text
}
