//go:build slow

package publishing

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/publish"
)

// redeemAt is the price of five calls.
const redeemAt = "0.05"

// listsWhatChannelsPayFor gets four routes listed: two by a redemption, one by a closing, and one by souk publish.
func listsWhatChannelsPayFor(t *testing.T, w *world) {
	p := w.newPoet(t, "batch-settlement,exact", "0.01", "/limerick", "/tanka", "/ode", "/sonnet")
	first, second, heard := p.user(t), p.user(t), p.addWebhook(t)
	if check := first.run("check", p.url+"/limerick"); !strings.Contains(check, "0.01 USDC to G") || !strings.Contains(check, "0.01 USDC (instant) to G") || strings.Contains(check, "warning") {
		t.Errorf("souk check does not pass both options:\n%s", check)
	}
	for _, u := range []*user{first, second} {
		u.run("wallet", "channel", "open", p.url+"/limerick", "--deposit", "0.1") // This pays for a call too.
		u.run("pay", p.url+"/limerick")
	}
	if check := first.run("check", p.url+"/limerick"); p.earned() != 0 || strings.Contains(check, "listing ") {
		t.Fatalf("before a redemption the seller has %d, and:\n%s", p.earned(), check)
	}

	if books := p.books(t); len(books.Total) > 0 || !slices.Equal(books.Unredeemed, p.sum(4)) {
		t.Errorf("before a redemption the books have %+v", books)
	}

	// One transfer pays for both routes and both buyers, and each history cites all of it.
	first.run("pay", p.url+"/tanka")
	id := p.awaitListing(t, "/limerick")
	audit := first.audit(id, redeemAt+" USDC")
	first.audit(p.awaitListing(t, "/tanka"), redeemAt+" USDC")

	second.run("pay", p.url+"/ode")
	second.run("wallet", "channel", "close", p.url+"/ode")
	second.audit(p.awaitListing(t, "/ode"), "0.01 USDC")

	// The first buyer's channel is still open, and a voucher would list nothing yet.
	if r := first.publishJSON("--yes"); r.Payments != 1 || len(publish.In(r.Routes, publish.Published)) != 4 || p.earned() != 7*price {
		t.Errorf("souk publish made %d payments, and the seller has %d", r.Payments, p.earned())
	}
	// Six calls through channels, in four sums, and one exact payment.
	books := p.books(t)
	if !slices.Equal(books.Total, p.sum(7)) || len(books.Unredeemed) > 0 || len(books.Sales) != 5 || books.Routes[0].Route != "GET "+p.url+"/limerick" || books.Routes[0].Sales != 4 {
		t.Errorf("the books have %+v", books)
	}
	for _, sale := range books.Sales {
		waitfor.True(t, "a webhook for each sale", func() bool {
			return heard(fmt.Sprintf(`"amount":%q,"calls":%d,"transaction":%q`, sale.Amount, sale.Calls, sale.Transaction), sale.ID.String()) == 1
		})
	}
	if events := heard("payment.settled"); events != len(books.Sales) {
		t.Errorf("%d webhooks told of payments", events)
	}
	if all := first.run("audit", "--all"); strings.Contains(all, "not checked") {
		t.Errorf("the audit left a settlement unchecked:\n%s", all)
	}

	waitfor.True(t, "the route that exact paid for to be listed as instant", func() bool {
		return strings.Contains(get(t, w.service+"/discovery/resources?scheme=batch-settlement&payTo="+p.payTo), "/sonnet")
	})
	for name, shown := range map[string]struct{ text, want string }{
		"the API":          {get(t, w.service+"/discovery/resources/"+id), `"instant":true`},
		"the catalog page": {get(t, w.service+"/?payTo="+p.payTo), "Instant payments"},
		"the listing page": {get(t, w.service+"/listings/"+id), "souk wallet channel open"},
		"souk search":      {first.run("search", "limerick"), "0.01 USDC (instant) on"},
		"souk audit":       {audit, "Costs 0.01 USDC (instant)"},
		"the Bazaar's MCP": {search(t, &mcp.StreamableClientTransport{Endpoint: w.service + "/mcp"}, "search_resources", "limerick"), `"instant":true`},
		"souk mcp":         {search(t, &mcp.CommandTransport{Command: first.souk("mcp")}, "search", "limerick"), `"instant":true`},
	} {
		if !strings.Contains(shown.text, shown.want) {
			t.Errorf("%s lacks %q:\n%s", name, shown.want, shown.text)
		}
	}
}

func paysNoRouteThatTakesOnlyVouchers(t *testing.T, w *world) {
	p := w.newPoet(t, "batch-settlement", "0.01", "/elegy")
	u := p.user(t)
	if check := u.run("check", p.url+"/elegy"); !strings.Contains(check, "have been redeemed") {
		t.Errorf("souk check does not say when it is listed:\n%s", check)
	}
	u.publish(1, yes, "offer exact too", "1 failed. Nothing was paid.")
}
