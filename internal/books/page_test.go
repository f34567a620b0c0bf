package books

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/x402"
)

func TestThePageShowsTheBooksAndKeepsItsLinkToItself(t *testing.T) {
	w := newWorld(t)
	w.insert(row{resource: "https://shop.example/best", amount: "25000000", at: time.Now().Add(-2 * day)})
	id := w.insert(row{resource: "https://shop.example/lost", uncollected: true})
	must(w.Pool.Exec(t.Context(), `UPDATE payments SET served = $2 WHERE id = $1`, id, []byte(x402.Served{URL: "mcp://a/b", Tool: "<script>"}.Header())))
	contents := []bazaar.Content{historytest.Content("mine", "1000", 1), historytest.Content("theirs", "1000", 2)}
	contents[0].Accepts[0].PayTo = w.seller.Address()
	listings := must(bazaartest.Seed(t.Context(), w.Pool, contents))
	must(w.Pool.Exec(t.Context(), `UPDATE listings SET check_result = '{"result":"refused","code":"origin_gone","reason":"It answered 404.","fix":"Restore the route."}'`))

	manage := w.signIn(w.seller, signin.Manage)
	link := decode[Link](w.call(200, http.MethodPost, LinksPath, manage))
	page := w.call(200, http.MethodGet, link.Path, "")
	html := string(page.Body)
	for _, want := range []string{
		"2.51 USDC", `<rect x="27" width=".8" height="100">`, `<rect x="29" width=".8" height="1">`, "Best routes", "/best", "the buyer's word",
		"Paid, but not collected", id.String(), "&lt;script&gt;", listings[0].String(), "Restore the route.",
	} {
		if !strings.Contains(html, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	for _, unwanted := range []string{"<script", `="http`, listings[1].String()} {
		if strings.Contains(html, unwanted) {
			t.Errorf("the page has %q", unwanted)
		}
	}
	w.call(200, http.MethodGet, strings.Replace(link.Path, PagePath, CSVPath, 1), "")

	expiring := signin.Identity{Network: testnet, Account: w.seller.Address(), Scope: signin.Read, ExpiresAt: time.Now().Add(time.Minute)}
	token := must(w.SignIn.Issue(expiring, time.Now()))
	if renewed := decode[Link](w.call(200, http.MethodPost, LinksPath, token.Token)); !renewed.ExpiresAt.Equal(token.ExpiresAt) || time.Until(link.ExpiresAt) > linkLifetime {
		t.Errorf("links last until %v and %v", link.ExpiresAt, renewed.ExpiresAt)
	}
	expiring.ExpiresAt = time.Now().Add(-time.Second)
	expired := w.call(401, http.MethodGet, PagePath+"?token="+must(w.SignIn.Issue(expiring, time.Now())).Token, "")
	w.call(401, http.MethodGet, PagePath+"?token="+manage, "")
	for _, header := range []http.Header{page.Header, expired.Header} {
		if header.Get("Referrer-Policy") != "no-referrer" || header.Get("Cache-Control") != "no-store" || !strings.Contains(header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("got %v", header)
		}
	}
}
