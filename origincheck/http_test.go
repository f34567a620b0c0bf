package origincheck_test

import (
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

func TestMain(m *testing.M) { market.Main(m) }

type (
	object = market.Object
	goods  = market.Goods
)

const (
	bySale       = bazaar.CauseSettlement
	byOrigin     = bazaar.CauseOrigin
	byQuarantine = bazaar.CauseQuarantine
)

func withHeader(status int, name, value string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(name, value)
		w.WriteHeader(status)
	})
}

func demanding(demand any) http.Handler {
	header, _ := x402.EncodeHeader(demand)
	return withHeader(http.StatusPaymentRequired, x402.HeaderPaymentRequired, header)
}

func expectCheck(t *testing.T, check *bazaar.Check, result bazaar.Result, code bazaar.Code, mentions string) {
	t.Helper()
	if check.Result != result || check.Code != code || !strings.Contains(check.Reason+" "+check.Fix, mentions) || (code == "") != (check.Fix == "") {
		t.Errorf("the check is %+v, want %s %s mentioning %q", *check, result, code, mentions)
	}
}

func dryRun(m *market.Market, request origincheck.Request) (report bazaar.Report) {
	m.Post("/discovery/check", request, &report)
	return report
}

func TestAnAnswerThatDoesNotSellWithdrawsTheListingAndSaysWhy(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	always := func(h http.Handler) func(*goods) http.Handler { return func(*goods) http.Handler { return h } }
	edited := func(change func(*goods)) func(*goods) http.Handler {
		return func(g *goods) http.Handler { return g.With(change) }
	}
	for i, tt := range []struct {
		origin   func(*goods) http.Handler
		code     bazaar.Code
		mentions string
	}{
		{always(market.Status(200)), origincheck.CodeNoPaymentAsked, "middleware"},
		{always(market.Status(403)), origincheck.CodeNoPaymentAsked, "bot filter"},
		{always(market.Status(404)), origincheck.CodeGone, "404"},
		{always(market.Status(410)), origincheck.CodeGone, "410"},
		{always(market.Status(400)), origincheck.CodeProbeRefused, "before input validation"},
		{always(withHeader(302, "Location", "/followed")), origincheck.CodeRedirect, "/followed"},
		{always(market.Status(402)), rules.CodeDemandMalformed, "PAYMENT-REQUIRED"},
		{always(withHeader(402, x402.HeaderPaymentRequired, "{}")), rules.CodeDemandMalformed, "base64"},
		{always(demanding(object{"x402Version": 2})), rules.CodeDemandMalformed, "accepts"},
		{always(demanding(object{"x402Version": 1, "accepts": []any{}})), rules.CodeUnsupportedVersion, "version 2"},
		{always(withHeader(402, x402.HeaderPaymentRequired, strings.Repeat("A", 200<<10))), origincheck.CodeHeaderOversized, "131072"},
		{edited(func(g *goods) { delete(g.Extensions, "bazaar") }), rules.CodeExtensionMissing, "declareDiscoveryExtension"},
		{edited(func(g *goods) { g.Bazaar["schema"] = object{"$ref": "#/$defs/A"} }), rules.CodeSchemaInvalid, "wrapped"},
		{edited(func(g *goods) { g.Input["method"] = "DELETE" }), rules.CodeResourceMismatch, "DELETE"},
		{edited(func(g *goods) { g.Resource["url"] = g.URL() + "/other" }), rules.CodeResourceMismatch, "/other"},
		{edited(func(g *goods) { g.Resource["url"] = strings.Replace(g.URL(), "https", "http", 1) }), rules.CodeResourceMismatch, "X-Forwarded-Proto"},
		{edited(func(g *goods) { g.Accepts[0].Network = stellar.Pubnet.ID }), rules.CodeNoPaymentOption, "stellar:testnet"},
	} {
		path := fmt.Sprint("/", i)
		sold := shop.Sell(path, market.Account())
		id := m.Buy(sold).ListingID
		shop.Set(path, tt.origin(sold))

		report := dryRun(m, origincheck.Request{URL: sold.URL()})
		expectCheck(t, &report.Check, bazaar.Refused, tt.code, tt.mentions)
		if len(report.Listings) != 1 || report.Listings[0].ID != id || report.Listings[0].State != bazaar.Published {
			t.Errorf("after a dry run, case %d has the listings %+v", i, report.Listings)
		}

		m.RecheckAndWait(id)
		expectCheck(t, m.Expect(id, bazaar.Quarantined, bySale, byOrigin, byQuarantine).Check, bazaar.Refused, tt.code, tt.mentions)
		if why := m.Records(id)[2].Evidence; why.Code != string(tt.code) || why.Reason == "" || strings.Contains(why.Reason, shop.Name) {
			t.Errorf("case %d logged %+v", i, why)
		}
	}
	if len(shop.Seen("/followed")) != 0 {
		t.Error("a redirect was followed")
	}
}

func TestOnlyWellFormedOptionsOfTheOwnerArePublished(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller := m.Shop(), market.Account()
	sold := market.NewGoods(shop.URL("/a"), seller)
	option := func(field string, value any) object {
		o := object{"scheme": "exact", "network": stellar.Testnet.ID, "asset": stellar.Testnet.USDC, "payTo": seller, "amount": "5", "maxTimeoutSeconds": 9}
		o[field] = value
		return o
	}
	demand := sold.Demand()
	demand["accepts"] = []any{
		nil, "text", option("asset", seller), option("payTo", seller[1:]), option("payTo", market.Account()), option("network", "eip155:8453"),
		option("amount", "0.5"), option("amount", 5), option("maxTimeoutSeconds", 0), option("maxTimeoutSeconds", 1.5), option("scheme", "<b>"),
		option("amount", "0"), option("amount", strings.Repeat("9", 39)), // Discovery can show no listing that has one of these.
		option("extra", nil), option("extra", object{}), option("scheme", "upto"),
	}
	shop.Set("/a", demanding(demand))
	accepts := m.Expect(m.Buy(sold).ListingID, bazaar.Published, bySale, byOrigin).Content.Accepts
	if want := []any{option("extra", object{}), option("scheme", "upto")}; len(accepts) != len(want) || accepts[1].Scheme != "upto" || string(accepts[0].Extra) != "{}" {
		t.Errorf("published %s", market.JSON(accepts))
	}
}

func TestARefusedProbeIsRepeatedOnceWithTheExample(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	for i, tt := range []struct {
		input        object
		refusal      int
		bare, second string
	}{
		{object{"method": "GET", "queryParams": object{"city": "São Paulo", "n": []int{1, 2}}}, 400, "GET ?  ", "GET ?city=S%C3%A3o%20Paulo&n=1&n=2  "},
		{object{"method": "POST", "bodyType": "json", "body": object{"a": 1}}, 422, "POST ? application/json {}", `POST ? application/json {"a":1}`},
		{object{"method": "PATCH", "bodyType": "text", "body": "words"}, 415, "PATCH ? application/json {}", "PATCH ? text/plain; charset=utf-8 words"},
		{object{"method": "PUT", "bodyType": "form-data", "body": object{"file": "x"}}, 400, "PUT ? application/json {}", "name=\"file\"\r\n\r\nx\r\n"},
		{object{"method": "POST", "bodyType": "json", "body": object{}}, 400, "POST ? application/json {}", ""},
		{object{"method": "POST", "bodyType": "json", "body": strings.Repeat("x", 16<<10)}, 400, "POST ? application/json {}", ""},
		{object{"method": "GET", "queryParams": object{"a": 1}}, 401, "GET ?  ", "GET ?a=1  "},
	} {
		path := fmt.Sprint("/", i, "/")
		sold := market.NewGoods(shop.URL(path+"?key=secret"), market.Account()).With(func(g *goods) {
			tt.input["type"], tt.input["headers"] = "http", object{"X-Buyer": "chosen"}
			g.Bazaar["info"] = object{"input": tt.input}
		})
		shop.Set(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery == "" && r.ContentLength <= 2 {
				w.WriteHeader(tt.refusal)
				return
			}
			sold.ServeHTTP(w, r)
		}))
		id := m.Buy(sold).ListingID

		var sent []string
		for _, r := range shop.Seen(path) {
			sent = append(sent, fmt.Sprintf("%s ?%s %s %s", r.Method, r.URL.RawQuery, r.Header.Get("Content-Type"), r.Body))
			if !strings.HasPrefix(r.UserAgent(), "souk-origin-check/1") || r.Header.Get("X-Buyer") != "" {
				t.Errorf("case %d sent the headers %v", i, r.Header)
			}
		}
		if sent[0] != tt.bare || tt.second == "" && len(sent) != 1 || tt.second != "" && (len(sent) != 2 || !strings.Contains(sent[1], tt.second)) {
			t.Errorf("case %d sent %q", i, sent)
		}
		if m.RecheckAndWait(id); (m.Listing(id).State == bazaar.Published) != (tt.second != "") {
			t.Errorf("case %d ended as %+v", i, m.Listing(id).Check)
		}
	}
}

func TestADryRunSendsAnExampleAndPassesOnlyWithTheDeclaredOne(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	validating := func(path, declared string) *goods {
		sold := market.NewGoods(shop.URL(path), market.Account()).With(func(g *goods) { g.Input["queryParams"] = object{"city": declared} })
		shop.Set(path, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.FormValue("city") == "" {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			sold.ServeHTTP(w, r)
		}))
		return sold
	}
	expect := func(url string, result bazaar.Result, code bazaar.Code, mentions string) {
		t.Helper()
		report := dryRun(m, origincheck.Request{URL: url})
		expectCheck(t, &report.Check, result, code, mentions)
	}
	sound, flawed := validating("/sound", "Oslo"), validating("/flawed", "")
	expect(sound.URL(), bazaar.Refused, origincheck.CodeProbeRefused, "put its query in the URL")
	expect(sound.URL()+"?city=Bern", bazaar.Confirmed, "", "")
	expect(flawed.URL()+"?city=Bern", bazaar.Refused, origincheck.CodeProbeRefused, "refused the example too")
	m.Buy(sound)
	expect(sound.URL(), bazaar.Confirmed, "", "")

	shop.Set("/hook", market.Status(http.StatusBadRequest))
	m.Post("/discovery/check", object{"url": shop.URL("/hook"), "method": "POST", "Example": object{"body": "spam"}})
	if seen := shop.Seen("/hook"); len(seen) != 1 || seen[0].Body != "{}" {
		t.Errorf("a caller's body was passed on: %+v", seen)
	}
}

func TestAnHTTPURLBehindATLSProxyIsExplained(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := market.NewGoods("http://"+shop.Name+"/a", market.Account())
	shop.Set("/a", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.TLS == nil {
			http.Redirect(w, r, shop.URL("/a"), http.StatusMovedPermanently)
			return
		}
		sold.ServeHTTP(w, r)
	}))
	listing := m.Expect(m.Buy(sold).ListingID, bazaar.Quarantined, bySale, byQuarantine)
	expectCheck(t, listing.Check, bazaar.Refused, origincheck.CodeHTTPSOnly, "X-Forwarded-Proto")
}

func TestOnlyCheckedPublicAddressesAreDialled(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	public := netip.MustParseAddr("11.0.0.9")
	for i, private := range []string{"10.1.2.3", "127.0.0.1", "::ffff:192.168.0.1", "fd00::1"} {
		name := fmt.Sprintf("mixed%d.example.com", i)
		m.DNS.Answer(name, public, netip.MustParseAddr(private))
		for _, sold := range []*goods{market.NewGoods("https://"+name+"/a", market.Account()), market.NewTool("https://"+name+"/mcp", "t", market.Account())} {
			check := m.Listing(m.Buy(sold).ListingID).Check
			if expectCheck(t, check, bazaar.Unreachable, origincheck.CodeNotPublic, "DNS"); strings.Contains(check.Reason, strings.TrimPrefix(private, "::ffff:")) {
				t.Errorf("the check gives away the address: %s", check.Reason)
			}
		}
	}
	report := dryRun(m, origincheck.Request{URL: "https://10.1.2.3/a"})
	expectCheck(t, &report.Check, bazaar.Refused, rules.CodeResourceUnsafe, "public")
	if dialled := m.Dialled(); len(dialled) != 0 {
		t.Errorf("dialled %v", dialled)
	}
}

func TestAResourceThatCannotBeReachedIsToldWhy(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	shop.Set("/silent", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	shop.Set("/cut", http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	m.Host("shop.example.net")
	for url, mentions := range map[string]string{
		shop.URL("/silent"): "in time", shop.URL("/cut"): "connection", "https://shop.example.net/": "certificate", "https://unknown.example.com/": "resolve",
	} {
		listing := m.Expect(m.Buy(market.NewGoods(url, market.Account())).ListingID, bazaar.Pending, bySale)
		expectCheck(t, listing.Check, bazaar.Unreachable, origincheck.CodeUnreachable, mentions)
	}
}

func TestAnEndlessBodyIsNeverRead(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := market.NewGoods(shop.URL("/a"), market.Account())
	shop.Set("/a", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sold.ServeHTTP(w, r)
		w.(http.Flusher).Flush()
		<-r.Context().Done()
	}))
	m.Expect(m.Buy(sold).ListingID, bazaar.Published, bySale, byOrigin)
}

func TestADryRunShowsWhatWouldBeListedAndWhatWouldStopBuyers(t *testing.T) {
	t.Parallel()
	m := market.Open(t, func(s *market.Settings) { s.Facts, s.Pubnet = true, true })
	shop := m.Shop()
	shop.Sell("/fine", m.Chain.NewAccount(0).Address())
	shop.Set("/flawed", market.NewGoods(shop.URL("/flawed"), market.Account()).With(func(g *goods) {
		g.Input["body"], g.Resource["serviceName"] = strings.Repeat("x", 13<<10), "Météo"
	}))

	report := dryRun(m, origincheck.Request{URL: " " + shop.URL("/fine?a=1"), Method: "get"})
	if expectCheck(t, &report.Check, bazaar.Confirmed, "", ""); len(report.Warnings) != 0 || len(report.Offers) != 1 || report.Offers[0].Description != "Current weather" {
		t.Errorf("the report is %+v", report)
	}
	report = dryRun(m, origincheck.Request{URL: shop.URL("/flawed")})
	expectCheck(t, &report.Check, bazaar.Refused, bazaar.CodeNotReceivable, "trustline")
	if w := report.Warnings; len(w) != 2 || w[0].Code != origincheck.CodeHeaderOversized || w[1].Code != bazaar.CodeNotReceivable || !slices.Equal(report.Dropped, []string{"serviceName"}) {
		t.Errorf("the warnings are %+v, and %v were dropped", w, report.Dropped)
	}
	report = dryRun(m, origincheck.Request{URL: shop.URL("/fine"), Method: "POST"})
	expectCheck(t, &report.Check, bazaar.Refused, rules.CodeResourceMismatch, "bodyType")
	report = dryRun(m, origincheck.Request{URL: shop.URL("/fine"), Method: "TRACE"})
	expectCheck(t, &report.Check, bazaar.Refused, rules.CodeInfoUnsupported, "TRACE")

	m.ExpectRefusal("/discovery/check", object{}, http.StatusBadRequest, "bad_request")
	m.ExpectRefusal("/discovery/check", object{"url": 7}, http.StatusBadRequest, "bad_request")
	m.ExpectRefusal("/discovery/resources/7/recheck", nil, http.StatusNotFound, bazaar.CodeListingNotFound)
	if m.Count("listings") != 0 {
		t.Error("a dry run made a listing")
	}
}
