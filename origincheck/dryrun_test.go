package origincheck_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/bazaar/timeline"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

func TestADryRunFollowsABuyerWhoPaysTheFirstOptionThatIsServed(t *testing.T) {
	t.Parallel()
	const unserved bazaar.Code = "unserved"
	m := market.Open(t, func(s *market.Settings) {
		s.Facts = true
		s.Terms = func(option x402.Requirements) *bazaar.Problem {
			if option.Scheme == x402.SchemeExact && strings.Contains(string(option.Extra), "areFeesSponsored") {
				return nil
			}
			return &bazaar.Problem{Code: unserved, Fix: "Serve it."}
		}
	})
	shop := m.Shop()
	good, noTrustline := market.Option(m.Chain.NewAccount(0).Address()), market.Option(market.Account())
	upto, largeExtra := good, good
	upto.Scheme, largeExtra.Extra = "upto", market.JSON(object{"areFeesSponsored": true, "notes": strings.Repeat("x", 3000)})
	for i, tt := range []struct {
		accepts  []x402.Requirements
		code     bazaar.Code
		warnings int
	}{
		{[]x402.Requirements{largeExtra}, "", 0},
		{[]x402.Requirements{upto, good, noTrustline}, "", 2},
		{[]x402.Requirements{upto}, unserved, 1},
		{[]x402.Requirements{upto, noTrustline, good}, bazaar.CodeNotReceivable, 2},
	} {
		path := fmt.Sprint("/", i)
		shop.Set(path, market.NewGoods(shop.URL(path), good.PayTo).With(func(g *goods) { g.Accepts = tt.accepts }))
		report := dryRun(m, origincheck.Request{URL: shop.URL(path)})
		if report.Code != tt.code || (report.Result == bazaar.Confirmed) != (tt.code == "") || len(report.Warnings) != tt.warnings {
			t.Errorf("case %d gave %+v", i, report.Check)
		}
	}
}

func TestADryRunForecastsWhatARecheckThenDoes(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, owner, stranger, claimant := m.Shop(), market.Account(), market.Account(), market.Account()
	sold := shop.Sell("/a", owner)
	id := m.Buy(sold).ListingID
	m.Buy(sold.PaidTo(claimant))
	dearer := sold.With(func(g *goods) { g.Accepts[0].Amount = "200000" })
	for _, tt := range []struct {
		name    string
		origin  http.Handler
		effect  bazaar.Effect
		changes string
		cause   bazaar.Cause
	}{
		{"as listed", sold, "", "", ""},
		{"an outage", market.Status(http.StatusServiceUnavailable), "", "", ""},
		{"another price", dearer, bazaar.WouldUpdate, "price: 0.01 USDC > 0.02 USDC;", byOrigin},
		{"another description", dearer.Described("New"), bazaar.WouldUpdate, "", byOrigin},
		{"no paywall", market.Status(http.StatusOK), bazaar.WouldWithdraw, "", byQuarantine},
		{"back again", sold, bazaar.WouldPublish, "price: 0.02 USDC > 0.01 USDC;", byOrigin},
		{"a payee who was paid", sold.PaidTo(claimant), bazaar.WouldTransfer, "payee: " + owner + " > " + claimant + ";", bazaar.CauseTransfer},
		{"a second payee", sold.PaidTo(claimant, stranger), bazaar.WouldUpdate, "other payees:  > 0.01 USDC to " + stranger + " (option 2);", byOrigin},
		{"a payee who never was", sold.PaidTo(stranger), bazaar.WouldWithdraw,
			"payee: " + claimant + " > " + stranger + ";other payees: 0.01 USDC to " + stranger + " (option 2) > ;", byQuarantine},
	} {
		shop.Set("/a", tt.origin)
		var (
			forecast bazaar.Forecast
			changes  string
			cause    bazaar.Cause
		)
		status := dryRun(m, origincheck.Request{URL: sold.URL()}).Listings[0]
		if status.Recheck != nil {
			forecast = *status.Recheck
		}
		for _, change := range forecast.Changes {
			from, to := change.Sides(timeline.KnownPrice)
			changes += change.Label() + ": " + from + " > " + to + ";"
		}
		m.RecheckAndWait(id)
		if records := m.Records(id); len(records) > status.Version {
			cause = bazaar.Cause(records[len(records)-1].Cause)
		}
		if forecast.Effect != tt.effect || changes != tt.changes || cause != tt.cause {
			t.Errorf("%s: the forecast was %q with %q, and the recheck made a version by %q", tt.name, forecast.Effect, changes, cause)
		}
	}
}

func TestAnotherPathOfATemplateForecastsNothing(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller := m.Shop(), market.Account()
	user := func(id string) *goods {
		g := market.NewGoods(shop.URL("/users/"+id), seller).With(func(g *goods) {
			g.Bazaar["routeTemplate"], g.Input["pathParams"] = "/users/:id", object{"id": id}
		})
		shop.Set("/users/"+id, g)
		return g
	}
	m.Buy(user("1"))
	for _, url := range []string{user("2").URL(), shop.URL("/users/none")} {
		if listings := dryRun(m, origincheck.Request{URL: url}).Listings; len(listings) != 1 || listings[0].Recheck != nil {
			t.Errorf("%s has the listings %s", url, market.JSON(listings))
		}
	}
}

func TestADryRunShowsTheLastRefusalWithoutTheBuyersText(t *testing.T) {
	t.Parallel()
	m := market.Open(t, func(s *market.Settings) { s.Quotas.PerOwner = 1 })
	shop, seller := m.Shop(), market.Account()
	user := func(id string) *goods {
		g := market.NewGoods(shop.URL("/users/"+id), seller).With(func(g *goods) { g.Bazaar["routeTemplate"] = "/users/:id" })
		shop.Set("/users/"+id, g)
		return g
	}
	expect := func(code bazaar.Code, mentions string) {
		t.Helper()
		var report bazaar.Report
		body := m.Post("/discovery/check", origincheck.Request{URL: user("2").URL()}, &report).Body.String()
		if (report.LastRefusal == nil) != (code == "") || !strings.Contains(body, string(code)) || !strings.Contains(body, mentions) || strings.Contains(body, "planted") {
			t.Errorf("want the last refusal %q mentioning %q in %s", code, mentions, body)
		}
	}
	expect("", "")
	outcome := m.Buy(user("1").With(func(g *goods) { g.Bazaar["schema"] = object{"required": []string{"planted"}} }))
	if !strings.Contains(outcome.RejectedReason, "planted") {
		t.Fatalf("the payment got %+v", outcome)
	}
	expect(rules.CodeInfoInvalid, "did not satisfy its schema")
	m.Buy(shop.Sell("/first", seller))
	m.Buy(user("1"))
	expect(bazaar.CodeRateLimited, "on this host")
	m.Skip(time.Hour)
	m.Buy(user("1"))
	expect("", `"published"`)

	m.Skip(30 * 24 * time.Hour)
	if err := m.Prune(t.Context()); err != nil || m.Count("catalog_refusals") != 0 {
		t.Errorf("refusals outlive 30 days: %v", err)
	}
}

func TestADryRunOfAToolSaysWhereAPaymentListsIt(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller := m.Shop(), market.Account()
	request := origincheck.Request{URL: shop.URL("/mcp"), ToolName: "weather"}
	stock := market.NewTool("mcp://tool/weather", "weather", seller)
	shop.Set("/mcp", streamable(0, paywall(stock)))
	m.Buy(stock.PaidTo(market.Account()))
	id := m.Buy(stock).ListingID
	report := dryRun(m, request)
	if w, l := report.Warnings, report.Listings; report.Result != bazaar.Confirmed || len(w) != 1 || w[0].Code != origincheck.CodeToolElsewhere || len(l) != 1 || l[0].ID != id {
		t.Errorf("the report is %s", market.JSON(report))
	}

	report = dryRun(m, origincheck.Request{URL: request.URL})
	if report.Result == bazaar.Confirmed || !strings.Contains(report.Fix, "name of the tool") {
		t.Errorf("with no tool's name the report is %+v", report.Check)
	}
	report = dryRun(m, origincheck.Request{URL: stock.URL(), ToolName: "weather"})
	expectCheck(t, &report.Check, bazaar.Refused, rules.CodeResourceInvalid, "URL of the tool's server")

	shop.Set("/mcp", streamable(0, paywall(market.NewTool("http://localhost:4022/mcp", "weather", seller))))
	report = dryRun(m, request)
	expectCheck(t, &report.Check, bazaar.Refused, rules.CodeResourceUnsafe, request.URL)
}

func TestTheExampleIsTriedWheneverTheEmptyProbeDrawsNoUsableDemand(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	always := func(h http.Handler) func(*goods) http.Handler { return func(*goods) http.Handler { return h } }
	for name, empty := range map[string]func(*goods) http.Handler{
		"/500":       always(market.Status(500)),
		"/404":       always(market.Status(404)),
		"/usage":     always(market.Text("Send a city.")),
		"/redirect":  always(withHeader(302, "Location", "/docs")),
		"/no-header": always(market.Status(402)),
		"/crash":     always(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })),
		"/free":      func(g *goods) http.Handler { return g.With(func(g *goods) { g.Accepts[0].Amount = "0" }) },
	} {
		sold := market.NewGoods(shop.URL(name), market.Account()).With(func(g *goods) { g.Input["queryParams"] = object{"city": "Oslo"} })
		serve := func(withExample http.Handler) {
			answers := map[bool]http.Handler{false: empty(sold), true: withExample}
			shop.Set(name, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answers[r.FormValue("city") != ""].ServeHTTP(w, r) }))
		}
		serve(sold)
		// A dry run can learn the example only from a demand.
		if report := dryRun(m, origincheck.Request{URL: sold.URL()}); (report.Result == bazaar.Confirmed) != (name == "/free") {
			t.Errorf("%s: before any payment the dry run is %+v", name, report.Check)
		}
		id := m.Buy(sold).ListingID
		m.Expect(id, bazaar.Published, bySale, byOrigin)

		serve(market.Status(http.StatusServiceUnavailable))
		m.RecheckAndWait(id)
		if check := m.Expect(id, bazaar.Published, bySale, byOrigin).Check; check.Result != bazaar.Unreachable {
			t.Errorf("%s: in an outage the check is %+v", name, check)
		}
		serve(sold.With(func(g *goods) { g.Accepts[0].Network = stellar.Pubnet.ID }))
		m.RecheckAndWait(id)
		expectCheck(t, m.Expect(id, bazaar.Quarantined, bySale, byOrigin, byQuarantine).Check, bazaar.Refused, rules.CodeNoPaymentOption, "")
	}
}
