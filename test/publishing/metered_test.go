//go:build slow

package publishing

import (
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/test/harness"
)

// listsAMeteredRoute follows a route that may cost 0.05 USDC, and charges 0.0123, through all that shows its price.
func listsAMeteredRoute(t *testing.T, w *world) {
	p := w.newPoet(t, "upto", "0.05", "/haiku")
	u := p.user(t)
	route := u.publishJSON("--yes").Routes[0]
	if p.earned() != 123000 {
		t.Fatalf("the seller has %d, want the charge", p.earned())
	}
	if total := p.books(t).Total; len(total) != 1 || total[0].Amount != "123000" {
		t.Errorf("the books have %+v, want the charge", total)
	}
	for _, args := range [][]string{{"sales", "--since", "yesterday"}, {"sales", "--csv"}} {
		if text := harness.Run(p.owner, args...); !strings.Contains(text, "0.0123") || !strings.Contains(text, "GET "+p.url+"/haiku") {
			t.Errorf("souk %q lacks the sale:\n%s", args, text)
		}
	}
	if output, err := harness.Souk(p.owner, "sales", "close", p.books(t).Sales[0].ID.String()).CombinedOutput(); err == nil || !strings.Contains(string(output), "has been collected") {
		t.Errorf("closing a sale that was served: %s", output)
	}
	id, list := p.awaitListing(t, "/haiku"), w.service+"/discovery/resources?maxPrice="
	if !strings.Contains(get(t, list+"0.05&payTo="+p.payTo), id) || strings.Contains(get(t, list+"0.0499&payTo="+p.payTo), id) {
		t.Error("maxPrice does not judge the ceiling")
	}
	for name, text := range map[string]string{
		"souk publish":     route.Price,
		"souk search":      u.run("search", "haiku"),
		"souk check":       u.run("check", p.url+"/haiku"),
		"souk check here":  u.run("check", "--local", p.url+"/haiku"),
		"souk audit":       u.audit(id, "0.0123 USDC"),
		"the catalog page": get(t, w.service+"/?payTo="+p.payTo),
		"the listing page": get(t, w.service+"/listings/"+id),
		"the Bazaar's MCP": search(t, &mcp.StreamableClientTransport{Endpoint: w.service + "/mcp"}, "search_resources", "haiku"),
		"souk mcp":         search(t, &mcp.CommandTransport{Command: u.souk("mcp")}, "search", "haiku"),
	} {
		if !strings.Contains(text, "up to 0.05 USDC") {
			t.Errorf("%s does not give the ceiling:\n%s", name, text)
		}
	}
}
