//go:build slow

package publishing

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/souk402/souk/internal/books"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

// A poet is a seller behind souk paywall. Where it may choose, it charges 0.0123 USDC.
type poet struct {
	*world
	url, payTo, file string
	owner            harness.Env
}

func (w *world) newPoet(t *testing.T, schemes, price string, paths ...string) *poet {
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !slices.Contains(paths, r.URL.Path) {
			w.WriteHeader(http.StatusNotFound)
		} else if schemes == "upto" {
			w.Header().Set("X402-Charge", "0.0123")
		}
	}))
	t.Cleanup(upstream.Close)
	var routes []string
	for _, path := range paths {
		routes = append(routes, "GET "+path)
	}
	key := w.NewAccount(0)
	p := &poet{world: w, payTo: key.Address(), file: writeOpenAPI(t, routes), owner: harness.Env{"SOUK_URL": w.service, "SOUK_OWNER_SECRET": key.Seed()}}
	p.url = w.startPaywall(t, p.payTo, "--upstream", upstream.URL, "--price", price, "--scheme", schemes, "--openapi", p.file)
	return p
}

func (p *poet) user(t *testing.T) *user { return p.newUser(t, p.url, p.file) }

func (p *poet) earned() int64 { return p.Balance(p.USDC(), p.payTo) }

// A salesReport is what souk sales --json prints.
type salesReport struct {
	books.Totals
	Sales []books.Sale `json:"sales"`
}

func (p *poet) books(t *testing.T) (report salesReport) {
	t.Helper()
	harness.Check(harness.RunJSON(harness.Souk(p.owner, "sales", "--json"), &report))
	return report
}

// sum is how the books sum so many calls at the usual price.
func (p *poet) sum(calls int64) []books.Sum {
	return []books.Sum{{Asset: p.USDC(), Sales: calls, Amount: fmt.Sprint(calls * price)}}
}

// addWebhook returns a function that counts the messages so far that hold all of some texts.
func (p *poet) addWebhook(t *testing.T) (heard func(texts ...string) int) {
	var messages sync.Map
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		messages.Store(r.Header.Get("Webhook-Id"), string(body))
	}))
	t.Cleanup(receiver.Close)
	harness.Run(p.owner, "webhooks", "add", receiver.URL)
	return func(texts ...string) (count int) {
		for _, body := range messages.Range {
			if !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(body.(string), text) }) {
				count++
			}
		}
		return count
	}
}

// awaitListing returns the id of a path's listing, once the catalog shows it.
func (p *poet) awaitListing(t *testing.T, path string) (id string) {
	t.Helper()
	waitfor.True(t, path+" to be listed", func() bool {
		for item, err := range (bazaar.Client{URL: p.service}).All(t.Context(), bazaar.Query{PayTo: p.payTo}) {
			if harness.Check(err); item.Resource == p.url+path {
				id = item.Souk.Listings[0].ID
			}
		}
		return id != ""
	})
	return id
}

// audit returns what souk audit prints, having checked that it found the amount on the ledger.
func (u *user) audit(id, paid string) string {
	u.t.Helper()
	report := u.run("audit", id)
	if !strings.Contains(report, "Paid "+paid+" in") || !strings.Contains(report, "1 confirmed on the network") {
		u.t.Errorf("the audit did not confirm a payment of %s:\n%s", paid, report)
	}
	return report
}

func search(t *testing.T, transport mcp.Transport, tool, query string) string {
	session := harness.Must(mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, nil).Connect(t.Context(), transport, nil))
	defer session.Close()
	result := harness.Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: market.Object{"query": query}}))
	return result.Content[0].(*mcp.TextContent).Text
}
