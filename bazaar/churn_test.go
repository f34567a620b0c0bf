package bazaar_test

import (
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/test/market"
)

func TestATimestampInAnExampleMakesFewVersionsAndHidesNoChange(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := shop.Sell("/clock", market.Account())
	var ticks atomic.Int64
	serve := func(g *goods) {
		shop.Set("/clock", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			g.With(func(g *goods) {
				g.Bazaar["info"] = object{"input": g.Input, "output": object{"type": "json", "example": object{"now": ticks.Add(1)}}}
			}).ServeHTTP(w, r)
		}))
	}
	serve(sold)
	id := m.Buy(sold).ListingID
	version := 2
	expect := func(what string, more int, after time.Duration) {
		t.Helper()
		m.Skip(after)
		m.RecheckAndWait(id)
		if version += more; m.Listing(id).Version != version {
			t.Fatalf("%s: version %d, want %d", what, m.Listing(id).Version, version)
		}
	}
	for range 3 {
		expect("an early edit", 1, time.Minute)
	}
	for range 3 {
		expect("noise", 0, time.Minute)
	}
	if warnings := m.Listing(id).Check.Warnings; !slices.ContainsFunc(warnings, func(p bazaar.Problem) bool { return p.Code == bazaar.CodeKeepsChanging }) {
		t.Errorf("the seller is not told: %v", warnings)
	}
	expect("noise after an hour", 1, time.Hour)
	expect("noise after another, with the wait doubled", 0, time.Hour)

	owner := sold.Accepts[0].PayTo
	for _, tt := range []struct {
		name   string
		change func(*goods)
	}{
		{"price", priced("200000")},
		{"payees", func(g *goods) {
			g.Accepts = append(g.Accepts, market.Option(muxed(owner, 1)), market.Option(muxed(owner, 2)))
		}},
		{"order of the later options", func(g *goods) { g.Accepts[1], g.Accepts[2] = g.Accepts[2], g.Accepts[1] }},
		{"other payee", func(g *goods) { g.Accepts = append(g.Accepts, market.Option(market.Account())) }},
		{"schema", withSchema(object{"type": "object"})},
		{"description", func(g *goods) { g.Resource["description"] = "The time" }},
	} {
		sold = sold.With(tt.change)
		serve(sold)
		expect(tt.name, 1, time.Minute)
		expect("noise after the "+tt.name, 0, time.Minute)
	}
}

func TestEditsStartAfreshOnceAnOriginHasBeenQuiet(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := shop.Sell("/weather", market.Account())
	id := m.Buy(sold).ListingID
	for i, description := range []string{"a", "b", "c", "d", "e", "f"} {
		if i == 3 {
			m.Advance(49 * time.Hour)
		}
		m.Skip(time.Minute)
		shop.Set("/weather", sold.Described(description))
		if m.RecheckAndWait(id); m.Listing(id).Content.Description != description {
			t.Fatalf("edit %q was not published", description)
		}
	}
}
