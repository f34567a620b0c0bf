package bazaar_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

// A machine plays buyers, workers and crashes against one templated resource.
// Its origin sells /users/1 for the seller, rents /users/2 to a tenant, and has nothing else.
type machine struct {
	*market.Market
	shop                     *market.Host
	seller, tenant, stranger string
	replicas                 []*bazaar.Catalog

	// price is what the origin asks now, and down whether it answers.
	price  string
	prices []string
	down   bool

	id      uuid.UUID
	sales   []x402.Sale
	running []runningCheck
	// settledOn is the version at which the seller's own path was first published.
	settledOn int
}

// A runningCheck is a check that has heard from the origin and has yet to report.
type runningCheck struct {
	attempt *bazaar.Attempt
	results []bazaar.ProbeResult
}

func (m *machine) replica(t *rapid.T) *bazaar.Catalog {
	return m.replicas[rapid.IntRange(0, len(m.replicas)-1).Draw(t, "replica")]
}

func (m *machine) honest() *goods { return user(m.shop, "1", m.seller).With(priced(m.price)) }

func (m *machine) record(t *rapid.T, catalog *bazaar.Catalog, sale x402.Sale) {
	outcome := bazaar.Outcome{Code: bazaar.CodeInProgress}
	for outcome.Code == bazaar.CodeInProgress {
		outcome = m.Outcome(catalog.Record(t.Context(), sale))
	}
	if m.id == uuid.Nil {
		m.id = outcome.ListingID
	}
	if outcome.ListingID != m.id {
		t.Fatalf("a sale went to %+v, and not to %s", outcome, m.id)
	}
}

func (m *machine) pay(t *rapid.T) {
	sold := m.honest()
	if rapid.Bool().Draw(t, "forged") {
		path := rapid.SampledFrom([]string{"1", "2", "3"}).Draw(t, "path")
		// A tenant that is paid first rightly owns the listing, which this test does not cover.
		payees := []string{m.seller, m.stranger, m.tenant}[:2+min(m.settledOn, 1)]
		sold = user(m.shop, path, payees[rapid.IntRange(0, len(payees)-1).Draw(t, "payee")]).Described("Forged").With(priced("1"))
	}
	sale, catalog := m.Sale(sold), m.replica(t)
	m.Commit(catalog, sale)
	if m.sales = append(m.sales, sale); rapid.IntRange(0, 3).Draw(t, "survives") > 0 {
		m.record(t, catalog, sale)
	}
}

func (m *machine) replay(t *rapid.T) {
	if len(m.sales) > 0 {
		m.record(t, m.replica(t), m.sales[rapid.IntRange(0, len(m.sales)-1).Draw(t, "sale")])
	}
}

// begin reports whether a check was due.
func (m *machine) begin(t *rapid.T, catalog *bazaar.Catalog) bool {
	if m.Count(`listings WHERE id = $1 AND check_due_at <= $2`, m.id, m.Now()) == 0 {
		return false
	}
	// Unlike River, this lets two workers run one check, as happens when a slow worker's job is rescued.
	attempt, err := catalog.BeginCheck(t.Context(), m.NextCheck(m.id))
	if err != nil {
		t.Fatal(err)
	}
	if attempt == nil {
		return false
	}
	f := runningCheck{attempt: attempt}
	for _, probe := range attempt.Probes {
		result := bazaar.ProbeResult{Check: bazaar.Check{Result: bazaar.Refused, Status: 404}}
		sold := map[string]*goods{m.shop.URL("/users/1"): m.honest(), m.shop.URL("/users/2"): user(m.shop, "2", m.tenant)}[probe.URL]
		if m.down {
			result.Check = bazaar.Check{Result: bazaar.Unreachable, Status: 503}
		} else if sold != nil {
			subject := rules.Subject{Network: attempt.Network, URL: probe.URL, Kind: attempt.Kind, Operation: attempt.Operation}
			result.Check = bazaar.Check{Result: bazaar.Confirmed, Status: 402}
			if result.Offer, err = m.Validator.ReadOffer(t.Context(), subject, market.JSON(sold.Demand())); err != nil {
				t.Fatal(err)
			}
		}
		f.results = append(f.results, result)
	}
	m.running = append(m.running, f)
	return true
}

func (m *machine) finish(t *rapid.T, catalog *bazaar.Catalog, i int) {
	f := m.running[i]
	m.running = slices.Delete(m.running, i, i+1)
	if err := catalog.FinishCheck(t.Context(), f.attempt, f.results); err != nil {
		t.Fatal(err)
	}
}

func (m *machine) step(t *rapid.T) {
	switch rapid.SampledFrom(strings.Fields("pay check pay begin finish replay recheck wait crash reprice outage")).Draw(t, "action") {
	case "pay":
		m.pay(t)
	case "replay":
		m.replay(t)
	case "check":
		if catalog := m.replica(t); m.begin(t, catalog) {
			m.finish(t, catalog, len(m.running)-1)
		}
	case "begin":
		m.begin(t, m.replica(t))
	case "finish":
		if len(m.running) > 0 {
			m.finish(t, m.replica(t), rapid.IntRange(0, len(m.running)-1).Draw(t, "flight"))
		}
	case "recheck":
		if err := m.replica(t).Recheck(t.Context(), m.id); err != nil && m.id != uuid.Nil {
			t.Fatal(err)
		}
	case "wait":
		// Each step is long enough for a retry to come due, but all of them together do not use up the retries.
		m.Skip(61 * time.Second)
	case "crash":
		m.replicas[0], m.running = m.Replica(), nil
	case "reprice":
		m.price += "0"
		m.prices = append(m.prices, m.price)
	case "outage":
		m.down = !m.down
	}
	m.checkInvariants(t)
}

func (m *machine) checkInvariants(t *rapid.T) {
	if m.id == uuid.Nil {
		return
	}
	listing := m.Listing(m.id)
	if listing.State != bazaar.Published {
		if m.settledOn > 0 || !listing.ContentWithheld {
			t.Fatalf("a supported listing was withdrawn, or an unconfirmed one shown: %+v", listing)
		}
		return
	}
	content := listing.Content
	if listing.Owner != m.seller || content.ExampleURL != m.shop.URL("/users/1") || content.Description != "Current weather" ||
		!slices.Contains(m.prices, content.Accepts[0].Amount) {
		t.Fatalf("published what the origin never said: %+v", listing)
	}
	if m.settledOn == 0 {
		m.settledOn = listing.Version
	}
}

// settle lets the durable jobs and the planned checks run with the origin up.
func (m *machine) settle(t *rapid.T) {
	m.down, m.sales = false, append(m.sales, m.Sale(m.honest()))
	paidToSeller := 0
	for _, sale := range m.sales {
		if m.record(t, m.replicas[0], sale); sale.Requirements.PayTo == m.seller {
			paidToSeller++
		}
	}
	m.Skip(time.Minute)
	for m.begin(t, m.replicas[1]) {
		m.finish(t, m.replicas[1], len(m.running)-1)
	}
	// Workers that were presumed dead report last, with what is by now out of date.
	for len(m.running) > 0 {
		m.finish(t, m.replicas[0], 0)
	}
	if err := m.Sweep(t.Context()); err != nil {
		t.Fatal(err)
	}

	m.checkInvariants(t)
	listing := m.Listing(m.id)
	if listing.State != bazaar.Published || listing.Content.Accepts[0].Amount != m.price || listing.Settlements != int64(paidToSeller) {
		t.Fatalf("at rest, with %d payments at the price %s, the listing is %+v", paidToSeller, m.price, listing)
	}
	if versions := len(m.Records(m.id)); versions > m.settledOn+len(m.prices)-1 {
		t.Fatalf("%d prices made %d versions after version %d", len(m.prices), versions, m.settledOn)
	}
}

func TestAnyOrderOfSalesChecksAndCrashesEndsInWhatTheOriginSays(t *testing.T) {
	t.Parallel()
	world := market.Open(t, noWorker)
	replicas := []*bazaar.Catalog{world.Catalog, world.Replica()}
	seeded.Check(t, func(t *rapid.T) {
		m := &machine{
			Market: world, shop: world.Shop(), replicas: slices.Clone(replicas), price: "100", prices: []string{"100"},
			seller: market.Account(), tenant: market.Account(), stranger: market.Account(),
		}
		for range rapid.IntRange(5, 25).Draw(t, "steps") {
			m.step(t)
		}
		m.settle(t)
	})
}
