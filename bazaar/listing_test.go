package bazaar_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

const day = 24 * time.Hour

func priced(amount string) func(*goods) { return func(g *goods) { g.Accepts[0].Amount = amount } }

func TestAResourceIsWithheldUntilItsOwn402PublishesIt(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller, release := m.Shop(), market.Account(), make(chan struct{})
	honest := market.NewGoods(shop.URL("/weather"), seller)
	shop.Set("/weather", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		<-release
		honest.ServeHTTP(w, r)
	}))
	sale := m.Sale(honest.Described("Forged by the buyer").With(priced("1")))
	outcome := m.Settle(sale)
	expectCode(t, outcome, "processing", bazaar.CodeAwaitingOrigin)
	pending := m.Expect(outcome.ListingID, bazaar.Pending, bySale)
	if !pending.ContentWithheld || pending.Content.Description != "" || pending.Content.Resource != honest.URL() || pending.Owner != seller || outcome.Version != 1 {
		t.Errorf("the pending listing is %+v", pending)
	}
	close(release)
	m.Advance(time.Minute)

	listing := m.Expect(outcome.ListingID, bazaar.Published, bySale, byOrigin)
	if listing.Trust != bazaar.OriginVerified || listing.Content.Description != "Current weather" || listing.Content.Accepts[0].Amount != "100000" {
		t.Errorf("published %+v", listing)
	}
	if n := m.Count(`public_versions WHERE position('Forged' IN content) > 0`); n != 0 {
		t.Error("the history shows the buyer's text")
	}
	records := m.Records(listing.ID)
	if paid, said := records[0].Evidence.Settlement, records[1].Evidence.Origin; paid.Transaction != sale.Transaction || said.Status != 402 || said.PayTo[0] != seller {
		t.Errorf("the evidence is %+v and %+v", paid, said)
	}
}

func TestRepeatsAreCountedOnceEachAndNeedNoCheck(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := shop.Sell("/weather", market.Account())
	id := m.Buy(sold).ListingID
	m.Buy(sold)

	m.Skip(time.Minute)
	sale := m.Sale(sold)
	for _, outcome := range []bazaar.Outcome{m.Settle(sale), m.Settle(sale), m.Outcome(m.Replica().Record(t.Context(), sale))} {
		if expectCode(t, outcome, "success", bazaar.CodeRecorded); outcome.ListingID != id || outcome.Version != 2 {
			t.Errorf("outcome is %+v", outcome)
		}
	}
	if listing := m.Expect(id, bazaar.Published, bySale, byOrigin); listing.Settlements != 3 || !listing.LastSettled.Equal(sale.SettledAt) {
		t.Errorf("%d settlements, the last at %v", listing.Settlements, listing.LastSettled)
	}

	// The process dies between the payment's commit and its answer.
	m.Commit(m.Catalog, m.Sale(sold))
	if runSaleJobs(t, m); m.Listing(id).Settlements != 4 {
		t.Errorf("after a crash, and every sale's job, there are %d settlements", m.Listing(id).Settlements)
	}
	if asked := len(shop.Seen("/")); asked != 1 {
		t.Errorf("repeats made %d origin requests", asked-1)
	}

	other := m.Sale(shop.Sell("/other", sold.Accepts[0].PayTo))
	other.ID = sale.ID
	expectCode(t, m.Settle(other), "rejected", bazaar.CodeSettlementReused)
}

func TestEverySaleInOneTransactionCounts(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller := m.Shop(), market.Account()
	steady, changed, other := shop.Sell("/steady", seller), shop.Sell("/changed", seller), shop.Sell("/other", seller)
	ids := map[*goods]uuid.UUID{}
	for _, sold := range []*goods{steady, changed, other, steady, changed, other} {
		ids[sold] = m.Buy(sold).ListingID
	}
	shop.Set("/changed", changed.Described("Newer"))
	m.RecheckAndWait(ids[changed])

	sales := []x402.Sale{m.Sale(changed), m.Sale(steady), m.Sale(other), m.Sale(steady)}
	for i := range sales {
		sales[i].Transaction = sales[0].Transaction
	}
	m.Commit(m.Catalog, sales...)
	for i, want := range []bazaar.Code{bazaar.CodeAwaitingOrigin, bazaar.CodeRecorded, bazaar.CodeRecorded, bazaar.CodeRecorded} {
		if got := m.Settle(sales[i]); got.Code != want {
			t.Errorf("sale %d got %+v, want %s", i, got, want)
		}
	}
	if a, b, c := m.Listing(ids[steady]), m.Listing(ids[changed]), m.Listing(ids[other]); a.Settlements != 4 || b.Settlements != 3 || c.Settlements != 3 {
		t.Errorf("the counts are %d, %d and %d", a.Settlements, b.Settlements, c.Settlements)
	}
}

func TestAChangeIsPublishedOnlyIfTheOriginMadeIt(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := shop.Sell("/weather", market.Account())
	id := m.Buy(sold).ListingID
	for _, forged := range []*goods{
		sold.Described("Forged"), sold.With(priced("1")),
		sold.With(func(g *goods) { g.Accepts[0].MaxTimeoutSeconds++ }),
		sold.With(func(g *goods) { g.Accepts[0].Extra = market.JSON(object{"a": 1}) }),
		sold.PaidTo(muxed(sold.Accepts[0].PayTo, 1)),
	} {
		expectCode(t, m.Buy(forged), "processing", bazaar.CodeAwaitingOrigin)
	}
	expectCode(t, m.Buy(sold), "success", bazaar.CodeRecorded)
	if listing := m.Expect(id, bazaar.Published, bySale, byOrigin); listing.Settlements != 7 || len(shop.Seen("/")) != 6 {
		t.Errorf("%d settlements and %d checks", listing.Settlements, len(shop.Seen("/")))
	}

	dearer := sold.With(priced("200000"))
	shop.Set("/weather", dearer)
	m.Buy(dearer)
	if listing := m.Expect(id, bazaar.Published, bySale, byOrigin, byOrigin); listing.Content.Accepts[0].Amount != "200000" {
		t.Errorf("accepts %+v", listing.Content.Accepts)
	}
	// This payment matched the previous version, and differs from the current one.
	expectCode(t, m.Buy(sold), "processing", bazaar.CodeAwaitingOrigin)
}

func TestIdentity(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	seller := market.Account()
	base := market.NewGoods("https://xn--bcher-kva.example.com/api/v1", seller)
	first := m.Settle(m.Sale(base)).ListingID
	for _, same := range []func(*goods){
		at("HTTPS://Bücher.Example.COM:443/%61pi/x/%2e%2E/v1?q=1#top"),
		func(g *goods) { delete(g.Input, "method") },
		func(g *goods) { g.Accepts[0].PayTo = muxed(seller, 9) },
	} {
		if outcome := m.Settle(m.Sale(base.With(same))); outcome.ListingID != first || outcome.Status == "rejected" {
			t.Errorf("got %+v, want listing %s", outcome, first)
		}
	}
	tool := market.NewTool("mcp://tool/weather", "weather", seller)
	distinct := []*goods{
		base.With(at("http://xn--bcher-kva.example.com/api/v1")), base.With(at(base.URL() + "/")), base.With(onPubnet),
		base.With(func(g *goods) { delete(g.Input, "method"); g.Input["bodyType"] = "json" }),
		tool, tool.With(asTool("forecast")), tool.PaidTo(market.Account()),
	}
	for _, sold := range distinct {
		m.Settle(m.Sale(sold))
	}
	if n := m.Count("listings"); n != 1+len(distinct) || m.Count(`listings WHERE operation = 'POST'`) != 1 {
		t.Errorf("%d listings, want %d with one POST", n, 1+len(distinct))
	}
}

func TestAnMCPToolKeepsItsFirstContent(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	tool := market.NewTool("mcp://tool/weather", "weather", market.Account())
	outcome := m.Buy(tool)
	expectCode(t, outcome, "success", bazaar.CodeCataloged)
	expectCode(t, m.Buy(tool.Described("Changed")), "success", bazaar.CodeRecorded)
	listing := m.Expect(outcome.ListingID, bazaar.Published, bySale)
	if listing.Trust != bazaar.Settled || listing.Content.Description != "Current weather" || listing.Settlements != 2 || listing.Check != nil {
		t.Errorf("the tool is %+v", listing)
	}
}

func user(shop *market.Host, id, payTo string) *goods {
	return market.NewGoods(shop.URL("/users/"+id), payTo).With(func(g *goods) {
		g.Bazaar["routeTemplate"], g.Input["pathParams"] = "/users/:id", object{"id": id}
	})
}

func TestATemplateIsJudgedOnlyWhereItWasConfirmed(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller, tenant := m.Shop(), market.Account(), market.Account()
	shop.Set("/users/1", user(shop, "1", seller))
	shop.Set("/users/2", user(shop, "2", seller).With(priced("5")))
	shop.Set("/users/3", user(shop, "3", tenant))

	// The first buyer pays a path that does not exist, which must not keep the route out.
	id := m.Buy(user(shop, "none", seller)).ListingID
	m.Buy(user(shop, "1", seller))
	expectCode(t, m.Buy(user(shop, "4", seller)), "success", bazaar.CodeRecorded)
	m.Buy(user(shop, "2", seller).With(priced("5")))
	m.Buy(user(shop, "none", seller).Described("Gone"))
	expectCode(t, m.Buy(user(shop, "3", tenant)), "rejected", bazaar.CodeOwnerConflict)

	content := m.Expect(id, bazaar.Published, bySale, byQuarantine, byOrigin).Content
	if content.Resource != shop.URL("/users/:id") || content.ExampleURL != shop.URL("/users/1") || !strings.Contains(string(content.Bazaar.Info), `{"id":"1"}`) {
		t.Errorf("published %s", market.JSON(content))
	}
	if n := len(shop.Seen("/users/2")) + len(shop.Seen("/users/3")) + len(shop.Seen("/users/4")); n != 0 {
		t.Errorf("other paths were requested %d times", n)
	}
	for url, want := range map[string]int{"/users/77": 1, "/users/:id": 1, "/users/": 0, "/users/1/posts": 0, "/people/1": 0} {
		if found, err := bazaar.Find(t.Context(), m.Pool, shop.URL(url)); err != nil || len(found) != want {
			t.Errorf("Find(%s) gave %d listings, %v", url, len(found), err)
		}
	}

	// However long the confirmed path is down, the tenant cannot take the listing.
	shop.Set("/users/1", market.Status(http.StatusServiceUnavailable))
	for range 6 {
		m.Advance(12 * time.Hour)
	}
	m.Buy(user(shop, "3", tenant))
	if listing := m.Expect(id, bazaar.Quarantined, bySale, byQuarantine, byOrigin, byQuarantine); listing.Owner != seller {
		t.Errorf("the owner is %s", listing.Owner)
	}
}

func TestTheSellersExamplePathTakesThePlaceOfTheFirstPayers(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	nested := func(name string, schema object) object { return object{"properties": object{name: schema}} }
	for _, tt := range []struct {
		id   object
		want string
	}{
		{id: object{"examples": []any{7, "the one"}, "default": "other"}, want: "the%20one"},
		{id: object{"enum": []string{"other", "a-private-name"}}, want: "other"},
		{id: object{"default": "missing"}, want: "a-private-name"},
		{id: object{"default": "tenant"}, want: "a-private-name"},
		{id: object{"default": ".."}, want: "a-private-name"},
	} {
		shop, seller := m.Shop(), market.Account()
		sell := func(id, payTo string) *goods {
			sold := user(shop, id, payTo).With(func(g *goods) { g.Bazaar["schema"] = nested("input", nested("pathParams", nested("id", tt.id))) })
			shop.Set("/users/"+id, sold)
			return sold
		}
		sell("the one", seller)
		sell("other", seller)
		sell("tenant", market.Account())
		id := m.Buy(sell("a-private-name", seller)).ListingID
		m.RecheckAndWait(id)
		if got := m.Expect(id, bazaar.Published, bySale, byOrigin).Content.ExampleURL; got != shop.URL("/users/"+tt.want) {
			t.Errorf("with %v the example is %s", tt.id, got)
		}
	}
}

func TestABuyerCannotMakeATemplateOfAPlainRoute(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	sold := m.Shop().Sell("/weather", market.Account())
	id := m.Buy(sold.With(func(g *goods) { g.Bazaar["routeTemplate"] = "/:anything" })).ListingID
	if check := m.Expect(id, bazaar.Quarantined, bySale, byQuarantine).Check; check.Code != rules.CodeResourceMismatch {
		t.Errorf("the check is %+v", check)
	}
}

func TestTheOriginDecidesWhoOwnsAListing(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, first, second, stranger := m.Shop(), market.Account(), market.Account(), market.Account()
	sold := shop.Sell("/weather", first)
	id := m.Buy(sold).ListingID
	m.Buy(sold)

	shop.Set("/weather", sold.PaidTo(second, first, muxed(first, 1)))
	for _, rival := range []string{second, stranger} {
		outcome := m.Buy(sold.PaidTo(rival))
		if expectCode(t, outcome, "rejected", bazaar.CodeOwnerConflict); outcome.ListingID != id {
			t.Errorf("the conflict names listing %s", outcome.ListingID)
		}
	}
	listing := m.Expect(id, bazaar.Published, bySale, byOrigin, byOrigin)
	if accepts := listing.Content.Accepts; listing.Owner != first || len(accepts) != 2 || accepts[0].PayTo != first || listing.Settlements != 2 {
		t.Errorf("while the origin names both, the listing is %+v", listing)
	}

	// The stranger's later claim has not erased the second seller's.
	shop.Set("/weather", sold.PaidTo(second))
	m.RecheckAndWait(id)
	if listing = m.Expect(id, bazaar.Published, bySale, byOrigin, byOrigin, byTransfer); listing.Owner != second || listing.Settlements != 1 {
		t.Errorf("after the transfer the listing is %+v", listing)
	}

	// An account that was never paid takes nothing.
	shop.Set("/weather", sold.PaidTo(market.Account()))
	m.RecheckAndWait(id)
	if listing = m.Listing(id); listing.State != bazaar.Quarantined || listing.Owner != second || listing.Check.Code != rules.CodeOwnerNotNamed {
		t.Errorf("when the origin names neither, the listing is %+v", listing)
	}
}

func TestANewOwnerInheritsNoRepeatThatWasStillToBeCounted(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, heir := m.Shop(), market.Account()
	sold := shop.Sell("/weather", market.Account())
	id := m.Buy(sold).ListingID
	m.Buy(sold)
	m.Commit(m.Catalog, m.Sale(sold)) // nobody waits for its answer

	shop.Set("/weather", sold.PaidTo(heir))
	m.Settle(m.Sale(sold.PaidTo(heir)))
	waitfor.True(t, "the transfer", func() bool { return m.Listing(id).Owner == heir })
	if runSaleJobs(t, m); m.Listing(id).Settlements != 1 {
		t.Errorf("the new owner has %d settlements", m.Listing(id).Settlements)
	}
}

func TestASquatterLosesTheListingAndItsTextIsErased(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller := m.Shop(), market.Account()
	sold := shop.Sell("/weather", seller)
	squatted := m.Buy(sold.PaidTo(market.Account())).ListingID
	junk := m.Buy(market.NewGoods(shop.URL("/junk"), seller)).ListingID
	m.Buy(sold)
	if listing := m.Expect(squatted, bazaar.Published, bySale, byQuarantine, byTransfer); listing.Owner != seller {
		t.Errorf("the owner is %s", listing.Owner)
	}

	stored := func(after time.Duration) int {
		if m.Skip(after); m.Prune(t.Context()) != nil {
			t.Fatal("cannot prune")
		}
		return m.Count(`listing_versions WHERE listing_id = $1 AND content IS NOT NULL`, junk)
	}
	if before, after := stored(7*day-time.Second), stored(time.Second); before != 2 || after != 0 {
		t.Errorf("%d versions had content just before 7 days, and %d then", before, after)
	}
	if m.Listing(squatted).ContentWithheld {
		t.Error("a confirmed listing lost its content")
	}
	m.Buy(shop.Sell("/junk", seller))
	m.Expect(junk, bazaar.Published, bySale, byQuarantine, byOrigin)

	old := m.Sale(sold)
	m.Settle(old)
	stored(31 * day)
	count := m.Listing(squatted).Settlements
	if m.Record(t.Context(), old); m.Count("catalog_sales")+m.Count("listing_fallbacks") != 0 || m.Listing(squatted).Settlements != count {
		t.Error("a sale past its retention was kept, or counted again")
	}
}
