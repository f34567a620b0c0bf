package discovery

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/sdk/stellar"
)

func TestAnItemOnTheWire(t *testing.T) {
	t.Parallel()
	c, at := newCatalog(t), time.Date(2026, 9, 1, 12, 0, 0, 0, time.UTC)
	content := sale("a", "Rain \"now\" <b>")
	content.Resource, content.ExampleURL, content.Bazaar.RouteTemplate = "https://a.example/:city", "https://a.example/oslo", "/:city"
	content.ServiceName, content.Tags, content.MimeType, content.Extensions = "Rain", []string{"weather"}, "text/plain", []string{"payment-identifier"}
	id := c.seedListings(bazaartest.Listing{Content: content, At: at, Settlements: 3, Facts: &bazaar.Facts{
		CheckedAt: at, Domain: &bazaar.DomainFacts{Host: "a.example"},
		Options: []bazaar.OptionFacts{{Asset: aCent.Asset, PayTo: aCent.PayTo, Token: bazaar.Token{Symbol: "USDC", Decimals: new(7)}, Receivable: new(true)}},
	}})[0]

	got := jsontext.Value(c.replica().get("/discovery/resources?asOf=2026-09-02T00:00:00Z").body)
	want := jsontext.Value(strings.NewReplacer("ID", id.String(), "SELLER", aCent.PayTo, "ASSET", aCent.Asset, "AT", "2026-09-01T12:00:00Z").Replace(`{
		"x402Version": 2,
		"items": [{
			"resource": "https://a.example/:city", "type": "http", "x402Version": 2, "lastUpdated": "AT",
			"description": "Rain \"now\" <b>", "mimeType": "text/plain", "serviceName": "Rain", "tags": ["weather"],
			"accepts": [{"scheme": "exact", "network": "stellar:testnet", "asset": "ASSET", "payTo": "SELLER", "amount": "100000",
				"maxTimeoutSeconds": 60, "extra": {"areFeesSponsored": true}}],
			"extensions": {"payment-identifier": {},
				"bazaar": {"info": {"input": {"type": "http", "method": "GET"}}, "schema": {"type": "object"}, "routeTemplate": "/:city"}},
			"souk": {"method": "GET", "exampleUrl": "https://a.example/oslo", "trust": "origin_verified", "settlements": 3,
				"listings": [{"id": "ID", "network": "stellar:testnet", "version": 2, "trust": "origin_verified", "owner": "SELLER",
					"settlements": 3, "firstCataloged": "AT", "lastSettled": "AT",
					"stellar": {"checkedAt": "AT", "domain": {"host": "a.example", "claimsOwner": false}}}],
				"options": [{"listing": "ID", "symbol": "USDC", "decimals": 7, "receivable": true, "price": "0.01 USDC"}]}
		}],
		"pagination": {"limit": 20, "offset": 0, "total": 1, "cursor": null, "asOf": "2026-09-02T00:00:00Z"}}`))
	must(0, got.Canonicalize())
	must(0, want.Canonicalize())
	if got.String() != want.String() {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestAResourceOnTwoNetworksIsOneItem(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	onPubnet := option(pubnet, stellar.Pubnet.USDC, seller(2), "500000")
	posted := sale("both", "Another method")
	posted.Method = "POST"
	c.seedListings(
		bazaartest.Listing{Content: sale("both", "Trial"), Settlements: 900},
		bazaartest.Listing{Content: posted},
		bazaartest.Listing{Content: sale("both", "Real", onPubnet), Settlements: 4},
		bazaartest.Listing{Content: tool("shared", "One seller's")},
		bazaartest.Listing{Content: tool("shared", "Another's", onPubnet)},
		bazaartest.Listing{Content: sale("claimed", "Claimed"), Trust: bazaar.DomainVerified},
		bazaartest.Listing{Content: sale("claimed", "Unclaimed", onPubnet)},
	)
	r := c.replica()
	describe := func(parameters string) (lines []string) {
		for _, item := range r.list(parameters).Items {
			f := item.Souk
			lines = append(lines, fmt.Sprintf("%s %s %d %d/%d/%d %t", item.Description, f.Trust, f.Settlements, len(f.Listings), len(item.Accepts), len(f.Options), f.Unconfirmed))
		}
		return lines
	}
	for parameters, want := range map[string]string{
		"": "Real origin_verified 4 2/2/2 false; Another method origin_verified 1 1/1/1 false; One seller's settled 1 1/1/1 true; " +
			"Another's settled 1 1/1/1 true; Claimed origin_verified 1 2/2/2 false",
		"type=http&network=stellar:testnet": "Trial origin_verified 900 1/1/1 false; Another method origin_verified 1 1/1/1 false; Claimed domain_verified 1 1/1/1 false",
	} {
		if got := strings.Join(describe(parameters), "; "); got != want {
			t.Errorf("?%s\ngot  %s\nwant %s", parameters, got, want)
		}
	}
}

func TestOffsetsAndAsOf(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	c.seed(sale("a", ""), sale("b", ""), sale("c", ""))
	r := c.replica()
	first := r.list("limit=2")
	c.seedListings(bazaartest.Listing{Content: sale("d", ""), At: time.Now().Add(time.Hour)}) // the catalog's clock is ahead
	r.catchUp()
	asOf := "asOf=" + url.QueryEscape(first.Pagination.AsOf.Format(time.RFC3339Nano))
	for parameters, want := range map[string]string{
		"limit=2&offset=2":                   "c d of 4, limit 2",
		"limit=2&offset=2&" + asOf:           "c of 3, limit 2",
		"cursor=" + *first.Pagination.Cursor: "c d of 4, limit 20",
		"asOf=2001-01-01T00:00:00%2B02:00":   " of 0, limit 20",
		"asOf=2999-01-01T00:00:00Z":          "a b c d of 4, limit 20",
		"offset=1000000":                     " of 4, limit 20",
		"limit=99999999999999999999999":      "a b c d of 4, limit 100",
		"type=grpc":                          " of 0, limit 20",
	} {
		page := r.list(parameters)
		if got := fmt.Sprintf("%s of %d, limit %d", names(page.Items), page.Pagination.Total, page.Pagination.Limit); got != want {
			t.Errorf("?%s: got %q, want %q", parameters, got, want)
		}
	}
}

func TestPagesStayUnderTheStockClientsLimit(t *testing.T) {
	t.Parallel()
	c, contents := newCatalog(t), make([]bazaar.Content, 70)
	large := jsontext.Value(fmt.Sprintf(`{"title":%q}`, strings.Repeat("x", 32_000)))
	for i := range contents {
		contents[i] = sale(fmt.Sprint("s", i), "")
		contents[i].Bazaar = bazaar.Extension{Info: large, Schema: large}
	}
	c.seed(contents...)
	r := c.replica()
	if size := len(r.get("/discovery/resources?limit=100").body); size > 4<<20 || size < 3<<20 {
		t.Errorf("a full page has %d bytes", size)
	}
	first := r.list("limit=100")
	for _, next := range []string{fmt.Sprint("offset=", first.Pagination.Limit), "cursor=" + *first.Pagination.Cursor} {
		if rest := r.list("limit=100&" + next); len(first.Items)+len(rest.Items) != len(contents) || rest.Pagination.Cursor != nil {
			t.Errorf("%s: pages of %d and %d", next, len(first.Items), len(rest.Items))
		}
	}
}

func TestBadParametersAreNamed(t *testing.T) {
	t.Parallel()
	r := newCatalog(t).replica()
	const secret = "SCZANGBA5YHTNYVVV4C3U252E2B6P6F5T3U6MM63WBSBZATAQI3EBTQ4"
	for _, parameter := range []string{
		"colour=red", "type=", "type=HTTP", "type=a&type=b", "scheme=1", "network=testnet", "payTo=" + secret, "payTo=" + seller(1)[:55] + "Z",
		"extensions=a,,b", "extensions=a,b,c,d,e,f,g,h,i,j,k", "asset=" + seller(1), "maxPrice=-1", "maxPrice=0,05", "maxPrice=1e3", "maxPrice=1%0A",
		"limit=0", "limit=-1", "limit=1.5", "offset=-1", "offset=1000001", "offset=1&cursor=x", "asOf=yesterday", "asOf=2026-01-01T00:00:00+02:00",
		"cursor=abc", "query=x",
	} {
		name, _, _ := strings.Cut(parameter, "=")
		got := r.get("/discovery/resources?" + parameter).refusal()
		if got.Status != http.StatusBadRequest || got.Code != CodeInvalidParameter || !strings.Contains(got.Reason, `"`+name+`"`) || strings.Contains(got.Reason, secret) {
			t.Errorf("?%s: got %+v", parameter, got)
		}
	}
	if got := r.get("/discovery/resources?type=%zz").refusal(); got.Code != CodeInvalidParameter {
		t.Errorf("a bad escape: got %+v", got)
	}
}

func TestETagsAndCORS(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	id := c.seed(sale("a", "Weather"))[0]
	r, other := c.replica(), c.replica()
	paths := []string{"/discovery/resources", searchPath("weather"), "/discovery/resources/" + id.String()}
	held := map[string]http.Header{}
	for _, path := range paths {
		held[path] = http.Header{"If-None-Match": {`"old", ` + r.get(path).header.Get("ETag")}}
		if a := other.request(http.MethodGet, path, held[path]); a.status != http.StatusNotModified || len(a.body) != 0 {
			t.Errorf("%s unchanged, on another replica: got %d %s", path, a.status, a.body)
		}
		for _, a := range []answer{r.get(path), r.request(http.MethodOptions, path, nil), r.request(http.MethodHead, path, nil)} {
			if a.status/100 != 2 || a.header.Get("Access-Control-Allow-Origin") != "*" {
				t.Errorf("%s: got %d %v", path, a.status, a.header)
			}
		}
	}
	c.revise(id, sale("a", "Better weather"))
	r.catchUp()
	for _, path := range paths {
		if a := r.request(http.MethodGet, path, held[path]); a.status != http.StatusOK {
			t.Errorf("%s changed: got %d", path, a.status)
		}
	}
}

func TestOneListingInAnyState(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	ids := c.seedListings(
		bazaartest.Listing{Content: sale("published", "Confirmed")},
		bazaartest.Listing{Content: sale("pending", "Echoed by a buyer"), State: bazaar.Pending},
		bazaartest.Listing{Content: sale("withdrawn", "Once confirmed"), State: bazaar.Quarantined},
	)
	r := c.replica()
	for i, want := range []string{`published confirmed "Confirmed" 1 false`, `pending waiting "" 0 true`, `quarantined refused "Once confirmed" 1 false`} {
		item := read[Item](r, "/discovery/resources/"+ids[i].String())
		got := fmt.Sprintf("%s %s %q %d %t", item.State, item.Souk.Check.Result, item.Description, len(item.Accepts), item.ContentWithheld)
		if listing := item.Souk.Listings[0]; got != want || listing.ID != ids[i] || listing.Owner != seller(1) || item.Resource == "" {
			t.Errorf("got %s (%+v), want %s", got, listing, want)
		}
	}
	if got := names(r.list("").Items); got != "published" {
		t.Errorf("listed %q", got)
	}
	for _, id := range []string{uuid.NewString(), "7", strings.ToUpper(ids[0].String()), "urn:uuid:" + ids[0].String(), "%00"} {
		if got := r.get("/discovery/resources/" + id).refusal(); got.Status != http.StatusNotFound || got.Code != bazaar.CodeListingNotFound {
			t.Errorf("id %s: got %+v", id, got)
		}
	}
}

func TestUsageSumsWhatListingsShow(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	ids := c.seedListings(
		bazaartest.Listing{Content: sale("a", ""), Settlements: 2},
		bazaartest.Listing{Content: sale("b", "", option(testnet, xlm, muxed(1, 7), "1"), aCent), Settlements: 30},
		bazaartest.Listing{Content: sale("a", "", option(pubnet, stellar.Pubnet.USDC, seller(1), "1")), Settlements: 400},
		bazaartest.Listing{Content: sale("c", ""), Settlements: 5000, State: bazaar.Pending},
	)
	r := c.replica()
	for path, want := range map[string]int64{
		"/discovery/sellers/" + seller(1) + "/usage?network=stellar:testnet":         32,
		"/discovery/sellers/" + muxed(1, 7) + "/usage?network=stellar:testnet":       30,
		"/discovery/sellers/" + seller(9) + "/usage?network=stellar:testnet":         0,
		"/discovery/resources/" + ids[2].String() + "/usage?network=stellar:pubnet":  400,
		"/discovery/resources/" + ids[0].String() + "/usage?network=stellar:testnet": 2,
	} {
		if got := read[Usage](r, path); got.Settlements != want || got.LastSettled.IsZero() != (want == 0) {
			t.Errorf("%s: got %+v, want %d", path, got, want)
		}
	}
	for _, path := range []string{
		"/discovery/sellers/" + seller(1) + "/usage", "/discovery/sellers/G/usage?network=stellar:testnet",
		"/discovery/sellers//usage?network=stellar:testnet", "/discovery/resources/" + ids[0].String() + "/usage?network=stellar:pubnet",
	} {
		if got := r.get(path).refusal(); got.Code != CodeInvalidParameter {
			t.Errorf("%s: got %+v", path, got)
		}
	}
}
