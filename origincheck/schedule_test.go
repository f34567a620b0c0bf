package origincheck_test

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/test/market"
)

const day = 24 * time.Hour

var retries = []time.Duration{time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour, 12 * time.Hour}

func perHost(limit int) func(*market.Settings) {
	return func(s *market.Settings) { s.PerHostPerMinute = limit }
}

// waitOut checks that the next attempt is this far off, and advances the clock to it.
func waitOut(t *testing.T, m *market.Market, id uuid.UUID, wait time.Duration) {
	t.Helper()
	if next := m.Listing(id).Check.NextAttempt; !next.Equal(m.Now().Add(wait)) {
		t.Fatalf("the next attempt is in %v, want %v", next.Sub(m.Now()), wait)
	}
	m.Advance(wait)
}

func TestFailuresThatMayPassAreRetriedOnScheduleAndThenWithdraw(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	shop.Set("/a", market.Status(http.StatusServiceUnavailable))
	id := m.Buy(market.NewGoods(shop.URL("/a"), market.Account())).ListingID
	for i, wait := range retries {
		expectCheck(t, m.Expect(id, bazaar.Pending, bySale).Check, bazaar.Unreachable, origincheck.CodeUnavailable, "answered")
		shop.Set("/a", market.Status([]int{408, 429, 500, 502, 599}[i]))
		waitOut(t, m, id, wait)
	}
	if check := m.Expect(id, bazaar.Quarantined, bySale, byQuarantine).Check; !check.NextAttempt.IsZero() || check.Status != 599 || len(shop.Seen("/")) != 6 {
		t.Errorf("after %d requests the check is %+v", len(shop.Seen("/")), check)
	}
	m.Buy(shop.Sell("/a", m.Listing(id).Owner))
	m.Expect(id, bazaar.Published, bySale, byQuarantine, byOrigin)
}

func TestAListingStaysTrueWithNobodyAsking(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := shop.Sell("/a", market.Account())
	id := m.Buy(sold).ListingID
	waitOut(t, m, id, 6*time.Hour)
	if m.Expect(id, bazaar.Published, bySale, byOrigin); len(shop.Seen("/")) != 2 {
		t.Fatalf("%d requests in six hours", len(shop.Seen("/")))
	}
	shop.Set("/a", sold.Described("Redeployed"))
	waitOut(t, m, id, 6*time.Hour)

	shop.Set("/a", market.Status(http.StatusNotFound))
	waitOut(t, m, id, 6*time.Hour)
	waitOut(t, m, id, time.Minute)
	shop.Set("/a", sold.Described("Redeployed"))
	waitOut(t, m, id, 5*time.Minute)
	m.Expect(id, bazaar.Published, bySale, byOrigin, byOrigin, byQuarantine, byOrigin)

	shop.Set("/a", market.Status(http.StatusGone))
	waitOut(t, m, id, 6*time.Hour)
	for _, wait := range retries {
		waitOut(t, m, id, wait)
	}
	for range 30 {
		waitOut(t, m, id, day)
	}
	if check := m.Expect(id, bazaar.Quarantined, bySale, byOrigin, byOrigin, byQuarantine, byOrigin, byQuarantine).Check; !check.NextAttempt.IsZero() {
		t.Errorf("after 30 days there is another attempt at %v", check.NextAttempt)
	}
}

func TestStrangersCannotUseUpTheRetriesOfAnOutage(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := shop.Sell("/a", market.Account())
	id := m.Buy(sold).ListingID
	shop.Set("/a", market.Status(http.StatusBadGateway))
	m.RecheckAndWait(id)
	waitOut(t, m, id, 6*time.Hour)
	for range 7 {
		m.RecheckAndWait(id)
		m.Buy(sold.PaidTo(market.Account()))
		m.Buy(sold.Described("Forged"))
	}
	for _, wait := range retries {
		m.Expect(id, bazaar.Published, bySale, byOrigin)
		waitOut(t, m, id, wait)
	}
	m.Expect(id, bazaar.Quarantined, bySale, byOrigin, byQuarantine)
	waitOut(t, m, id, time.Minute)
}

// A gate holds requests until it is opened.
type gate struct {
	http.Handler
	waiting atomic.Int64
	opened  chan struct{}
	open    func()
}

func newGate(t *testing.T, behind http.Handler) *gate {
	g := &gate{Handler: behind, opened: make(chan struct{})}
	g.open = sync.OnceFunc(func() { close(g.opened) })
	t.Cleanup(g.open)
	return g
}

func (g *gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	g.waiting.Add(1)
	<-g.opened
	g.Handler.ServeHTTP(w, r)
}

func TestARequestDuringACheckRunsAfterIt(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := market.NewGoods(shop.URL("/a"), market.Account())
	slow := newGate(t, sold)
	shop.Set("/a", slow)
	id := m.Settle(m.Sale(sold)).ListingID
	waitfor.True(t, "the check to start", func() bool { return slow.waiting.Load() == 1 })

	shop.Set("/a", sold.Described("Newer"))
	for range 3 {
		m.Settle(m.Sale(sold.Described("Newer")))
	}
	slow.open()
	if m.AwaitIdle(); m.Listing(id).Content.Description != "Newer" || len(shop.Seen("/")) != 2 {
		t.Errorf("after %d requests the listing is %+v", len(shop.Seen("/")), m.Listing(id))
	}
}

func TestADeadWorkersCheckRunsAgainOnceRiverGivesUpItsJob(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	id := m.Buy(shop.Sell("/a", market.Account())).ListingID
	exec := func(sql string) {
		if _, err := m.Pool.Exec(t.Context(), sql); err != nil {
			t.Fatal(err)
		}
	}
	// A worker takes the routine check's job, and is not heard from again.
	job := m.NextCheck(id)
	queue, err := jobs.NewClient(m.Pool)
	if err == nil {
		_, err = queue.Insert(t.Context(), job, &river.InsertOpts{Pending: true})
	}
	if err != nil {
		t.Fatal(err)
	}
	exec(`UPDATE river_job SET state = 'running', attempt = 1, attempted_at = now() WHERE state = 'pending'`)
	m.Skip(6 * time.Hour)
	dead, err := m.BeginCheck(t.Context(), job)
	if dead == nil {
		t.Fatalf("the due check did not begin: %v", err)
	}
	if err := m.Replica().Sweep(t.Context()); err != nil || m.Count(`river_job WHERE kind = 'origin_check' AND args->'number' = '1'`) != 1 {
		t.Fatalf("the check has a second job: %v", err)
	}

	// This is what River's rescuer does with a job that has no attempts left.
	exec(`UPDATE river_job SET state = 'discarded', finalized_at = now() WHERE kind = 'origin_check' AND args->'number' = '1'`)
	if m.AwaitIdle(); len(shop.Seen("/")) != 2 {
		t.Fatalf("%d requests, want one more after the job was given up", len(shop.Seen("/")))
	}
	if err := m.FinishCheck(t.Context(), dead, []bazaar.ProbeResult{{Check: bazaar.Check{Result: bazaar.Refused}}}); err != nil {
		t.Fatal(err)
	}
	m.Expect(id, bazaar.Published, bySale, byOrigin)
}

func TestAHostGetsItsBudgetAndTheRestWaitWithoutSpendingARetry(t *testing.T) {
	t.Parallel()
	m := market.Open(t, perHost(30))
	shop := m.Shop()
	for i := range 35 {
		m.Settle(m.Sale(shop.Sell(fmt.Sprint("/", i), market.Account())))
	}
	m.Expect(m.Buy(m.Shop().Sell("/a", market.Account())).ListingID, bazaar.Published, bySale, byOrigin)
	if m.Advance(59 * time.Second); len(shop.Seen("/")) != 30 || m.Count(`listings WHERE state = 'pending' AND check_failures = 0`) != 5 {
		t.Fatalf("%d requests in a minute", len(shop.Seen("/")))
	}
	if m.Advance(time.Second); m.Count(`listings WHERE state = 'published'`) != 36 {
		t.Error("the next minute did not publish the rest")
	}
}

func TestStrangersGetAThirdOfAHostsBudget(t *testing.T) {
	t.Parallel()
	m := market.Open(t, perHost(30))
	shop := m.Shop()
	sold := shop.Sell("/a", market.Account())
	id := m.Buy(sold).ListingID
	for range 6 {
		m.RecheckAndWait(id)
		m.Post("/discovery/check", origincheck.Request{URL: sold.URL()})
	}
	answer := m.Post("/discovery/check", origincheck.Request{URL: "https://" + shop.Name + ".:443/b"})
	if len(shop.Seen("/")) != 1+10 || answer.Code != http.StatusTooManyRequests || !strings.Contains(answer.Body.String(), "check_host_busy") || answer.Header().Get("Retry-After") != "60" {
		t.Fatalf("after %d requests a dry run got %d %v", len(shop.Seen("/")), answer.Code, answer.Header())
	}
	shop.Set("/a", sold.Described("Paid for"))
	m.Buy(sold.Described("Paid for"))
	m.Expect(id, bazaar.Published, bySale, byOrigin, byOrigin)
}

func TestAProbeThatNeedsTwoRequestsGetsThroughABudgetOfOne(t *testing.T) {
	t.Parallel()
	m := market.Open(t, perHost(1))
	shop := m.Shop()
	sold := market.NewGoods(shop.URL("/a"), market.Account()).With(func(g *goods) { g.Input["queryParams"] = object{"a": 1} })
	shop.Set("/a", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		map[bool]http.Handler{true: sold, false: market.Status(http.StatusBadRequest)}[r.URL.Query().Has("a")].ServeHTTP(w, r)
	}))
	id := m.Buy(sold).ListingID
	m.Expect(id, bazaar.Pending, bySale)
	m.Advance(time.Minute)
	m.Expect(id, bazaar.Published, bySale, byOrigin)
}

func TestASlowHostAndABusyTestnetDelayNobodyElse(t *testing.T) {
	t.Parallel()
	m := market.Open(t, perHost(30), func(s *market.Settings) { s.Pubnet = true })
	busy, slow := m.Shop(), newGate(t, market.Status(http.StatusServiceUnavailable))
	for i := range 25 {
		busy.Set(fmt.Sprint("/slow/", i), slow)
		m.Settle(m.Sale(market.NewGoods(busy.URL(fmt.Sprint("/slow/", i)), market.Account())))
	}
	waitfor.True(t, "testnet to use up its share", func() bool { return slow.waiting.Load() == 20 })

	pubnet := market.NewGoods(busy.URL("/real"), market.Account()).With(func(g *goods) { g.Accepts[0].Network = stellar.Pubnet.ID })
	busy.Set("/real", pubnet)
	for _, sold := range []*goods{pubnet, m.Shop().Sell("/a", market.Account())} {
		id := m.Settle(m.Sale(sold)).ListingID
		waitfor.True(t, sold.URL()+" to be published", func() bool { return m.Listing(id).State == bazaar.Published })
	}
	if m.Count(`river_job WHERE queue = 'origin_pubnet'`) == 0 || slow.waiting.Load() != 20 {
		t.Errorf("pubnet has no queue of its own, or testnet made %d requests", slow.waiting.Load())
	}
}

func TestMoreSpoiledListingsThanTheBudgetAllGetTheirTurn(t *testing.T) {
	t.Parallel()
	const routes = 4
	m := market.Open(t, perHost(6))
	shop, seller := m.Shop(), market.Account()
	user := func(route int, id string) *goods {
		return market.NewGoods(shop.URL(fmt.Sprint("/", route, "/", id)), seller).With(func(g *goods) { g.Bazaar["routeTemplate"] = fmt.Sprint("/", route, "/:id") })
	}
	for i := range routes {
		shop.Set(fmt.Sprint("/", i, "/real"), user(i, "real"))
		m.Buy(user(i, "none"))
	}
	for i := range routes {
		m.Buy(user(i, "real"))
	}
	for range routes - 1 {
		m.Advance(time.Minute)
	}
	if published := m.Count(`listings WHERE state = 'published'`); published != routes || len(shop.Seen("/")) != 3*routes {
		t.Errorf("%d requests published %d of %d", len(shop.Seen("/")), published, routes)
	}
}

func TestABuyersExampleThatStopsWorkingWithdrawsNothing(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	asking := func(day string) func(*goods) { return func(g *goods) { g.Input["queryParams"] = object{"day": day} } }
	sold := market.NewGoods(shop.URL("/a"), market.Account()).With(asking("today"))
	accepting := func(days ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			if !slices.Contains(days, r.URL.Query().Get("day")) {
				w.WriteHeader(http.StatusBadRequest)
				return
			}
			sold.ServeHTTP(w, r)
		}
	}
	shop.Set("/a", accepting("today", "monday"))
	id := m.Buy(sold.With(asking("monday"))).ListingID
	shop.Set("/a", accepting("today"))
	m.Advance(6 * time.Hour)
	m.Expect(id, bazaar.Published, bySale, byOrigin)
	if m.Count("listing_fallbacks") != 0 {
		t.Error("the origin's example has not taken the buyer's place")
	}
}

func TestAnExampleOrAPathThatFailsForGoodDoesNotKeepTheSellerOut(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller := m.Shop(), market.Account()
	city := func(name string) func(*goods) {
		return func(g *goods) { g.Input["queryParams"] = object{"city": name} }
	}
	sold := market.NewGoods(shop.URL("/weather"), seller).With(city("Oslo"))
	serve := func(atlantis http.Handler) {
		answers := map[string]http.Handler{"": market.Status(http.StatusBadRequest), "Oslo": sold, "Atlantis": atlantis}
		shop.Set("/weather", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { answers[r.FormValue("city")].ServeHTTP(w, r) }))
	}
	serve(sold)
	byExample := m.Buy(sold.With(city("Atlantis"))).ListingID
	serve(market.Status(http.StatusInternalServerError))

	user := func(id string) *goods {
		g := market.NewGoods(shop.URL("/users/"+id), seller).With(func(g *goods) { g.Bazaar["routeTemplate"] = "/users/:id" })
		shop.Set("/users/"+id, g)
		return g
	}
	byPath := m.Buy(user("1")).ListingID
	shop.Set("/users/1", market.Status(http.StatusInternalServerError))

	for range 6 {
		m.Advance(12 * time.Hour)
	}
	m.Buy(user("2"))
	if byExample, byPath := m.Listing(byExample), m.Listing(byPath); byExample.Version != 2 || byPath.State != bazaar.Published {
		t.Errorf("the listing whose example fails is %s at version %d, and the one whose path fails is %s", byExample.State, byExample.Version, byPath.State)
	}
}

func TestRechecksOfAListingThatAQuotaHoldsBackGetOnlyTheStrangersShare(t *testing.T) {
	t.Parallel()
	m := market.Open(t, func(s *market.Settings) { s.PerHostPerMinute, s.Quotas.Total = 9, 1 })
	shop := m.Shop()
	shop.Set("/held", market.Status(http.StatusServiceUnavailable))
	id := m.Buy(market.NewGoods(shop.URL("/held"), market.Account())).ListingID
	m.Buy(m.Shop().Sell("/first", market.Account()))
	shop.Sell("/held", m.Listing(id).Owner)
	m.Advance(time.Minute)
	expectCheck(t, m.Listing(id).Check, bazaar.Waiting, bazaar.CodeRateLimited, "")

	before := len(shop.Seen("/"))
	for range 6 {
		m.RecheckAndWait(id)
	}
	if asked := len(shop.Seen("/")) - before; asked != 3 {
		t.Errorf("rechecks made %d requests out of a budget of 9", asked)
	}
}
