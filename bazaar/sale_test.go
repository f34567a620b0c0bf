package bazaar_test

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

func exec(t *testing.T, m *market.Market, sql string) {
	t.Helper()
	if _, err := m.Pool.Exec(t.Context(), sql); err != nil {
		t.Fatal(err)
	}
}

// hurry starts the sale's job now, and waits until River has it as the condition says.
func hurry(t *testing.T, m *market.Market, condition string) {
	t.Helper()
	exec(t, m, `UPDATE river_job SET state = 'available', scheduled_at = now() WHERE kind = 'catalog_sale' AND state <> 'completed'`)
	exec(t, m, `SELECT pg_notify('public.river_insert', '{"queue":"catalog_testnet"}')`)
	waitfor.True(t, "the job to be "+condition, func() bool { return m.Count(`river_job WHERE kind = 'catalog_sale' AND `+condition) == 1 })
}

// runSaleJobs starts the jobs of all sales now, and waits until they are done.
func runSaleJobs(t *testing.T, m *market.Market) {
	t.Helper()
	exec(t, m, `UPDATE river_job SET state = 'available', scheduled_at = now() WHERE kind = 'catalog_sale' AND state = 'scheduled'`)
	waitfor.True(t, "the sales' jobs", func() bool { return m.Count(`river_job WHERE kind = 'catalog_sale' AND state <> 'completed'`) == 0 })
}

func TestTheJobCatalogsASaleWhoseRequestDied(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	sale := m.Sale(m.Shop().Sell("/weather", market.Account()))
	m.Commit(m.Catalog, sale)
	const job = `river_job WHERE args = jsonb_build_object('settlement', $1::text) AND scheduled_at = $2`
	if m.Count(job, sale.ID.String(), m.Now().Add(30*time.Second)) != 1 {
		t.Fatal("no job with only the settlement's id is planned for 30 s later")
	}
	hurry(t, m, `state = 'completed'`)
	m.AwaitIdle()
	outcome := m.Settle(sale)
	expectCode(t, outcome, "processing", bazaar.CodeAwaitingOrigin)
	if listing := m.Expect(outcome.ListingID, bazaar.Published, bySale, byOrigin); listing.Settlements != 1 {
		t.Errorf("counted %d times", listing.Settlements)
	}
}

func TestRepeatSalesDoNotWaitForNewListings(t *testing.T) {
	t.Parallel()
	const fullLedger = 240
	m := market.Open(t, noWorker)
	tool := market.NewTool("mcp://tool/t", "t", market.Account())
	id := m.Settle(m.Sale(tool)).ListingID
	holder, err := m.Pool.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = holder.Rollback(t.Context()) }()
	if _, err := holder.Exec(t.Context(), bazaar.AdmissionLock, tool.Accepts[0].Network); err != nil {
		t.Fatal(err)
	}
	counts := race(t, m, fullLedger, func(int) x402.Sale { return m.Sale(tool) })
	if counts[bazaar.CodeRecorded] != fullLedger || m.Listing(id).Settlements != 1+fullLedger {
		t.Errorf("a full ledger of repeats gave %v, and a count of %d", counts, m.Listing(id).Settlements)
	}
}

func TestASalesJobDoesNotReplaceALaterRefusal(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	sold := market.NewGoods("https://api.example.com/a", market.Account())
	m.Settle(m.Sale(sold.With(withSchema(object{"type": 7}))))
	m.Skip(time.Second)
	m.Record(t.Context(), m.Sale(sold.With(withSchema(object{"required": []string{"missing"}}))))
	runSaleJobs(t, m)
	if last, err := bazaar.LastRefusal(t.Context(), m.Pool, "GET", sold.URL()); err != nil || last == nil || last.Code != rules.CodeInfoInvalid {
		t.Errorf("the last refusal is %+v, %v", last, err)
	}
}

func TestASaleThatCannotBeStoredCostsNoOtherItsListing(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	exec(t, m, `ALTER TABLE listings ADD CONSTRAINT broken CHECK (operation <> 'bad')`)
	names, seller := []string{"a", "b", "bad"}, market.Account()
	counts := race(t, m, 36, func(i int) x402.Sale { return m.Sale(market.NewTool("mcp://tool/t", names[i/3%3], seller)) })
	if counts[bazaar.CodeUnavailable] != 12 || counts[bazaar.CodeCataloged] != 2 || m.Count(`listings WHERE settlements = 12`) != 2 {
		t.Errorf("12 sales each of two good tools and a bad one gave %v", counts)
	}
}

func TestAFailingStoreIsRetriedOnSchedule(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	exec(t, m, `ALTER TABLE listings ADD CONSTRAINT broken CHECK (false)`)
	expectCode(t, m.Settle(m.Sale(market.NewTool("mcp://tool/t", "t", market.Account()))), "rejected", bazaar.CodeUnavailable)
	for i, wait := range []string{"10 s", "1 min", "5 min", "30 min", "2 h"} {
		before := time.Now()
		hurry(t, m, fmt.Sprintf(`state = 'retryable' AND attempt = %d`, i+1))
		if m.Count(`river_job WHERE kind = 'catalog_sale' AND scheduled_at - $1::text::interval BETWEEN $2 AND $3`, wait, before, time.Now()) != 1 {
			t.Fatalf("retry %d is not %s later", i+1, wait)
		}
	}
	exec(t, m, `ALTER TABLE listings DROP CONSTRAINT broken`)
	if hurry(t, m, `state = 'completed'`); m.Count("listings") != 1 {
		t.Error("the last retry cataloged nothing")
	}
}

func TestABusyValidatorDelaysAListingAndNeverLosesIt(t *testing.T) {
	t.Parallel()
	var idle atomic.Bool
	schemas := validator{before: func(context.Context) error {
		if idle.Load() {
			return nil
		}
		return schemacheck.ErrBusy
	}}
	m := market.Open(t, schemas.install)
	sale := m.Sale(market.NewTool("mcp://tool/t", "t", market.Account()))
	expectCode(t, m.Outcome(m.Preview(t.Context(), sale)), "processing", bazaar.CodeAwaitingSettlement)
	m.Commit(m.Catalog, sale)
	expectCode(t, m.Outcome(m.Record(t.Context(), sale)), "processing", bazaar.CodeInProgress)
	hurry(t, m, `attempt = 0 AND metadata ? 'snoozes'`)
	idle.Store(true)
	if hurry(t, m, `state = 'completed'`); m.Count("listings") != 1 {
		t.Error("the listing was lost")
	}
}

func TestSlowCatalogingDoesNotHoldUpTheAnswers(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	schemas := validator{before: func(ctx context.Context) error {
		select {
		case <-release:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}}
	m := market.Open(t, noWorker, schemas.install)
	sale := m.Sale(market.NewTool("mcp://tool/t", "t", market.Account()))
	request, hangUp := context.WithCancel(t.Context())
	expectCode(t, m.Outcome(m.Preview(request, sale)), "processing", bazaar.CodeAwaitingSettlement)
	m.Commit(m.Catalog, sale)
	expectCode(t, m.Outcome(m.Record(request, sale)), "processing", bazaar.CodeInProgress)
	hangUp()
	close(release)
	waitfor.True(t, "cataloging to finish in the background", func() bool { return m.Count("listings") == 1 })
}

func TestALockedListingDoesNotHoldUpAPayment(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	tool := market.NewTool("mcp://tool/t", "t", market.Account())
	m.Settle(m.Sale(tool))
	m.Settle(m.Sale(tool))
	holder, err := m.Pool.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = holder.Rollback(t.Context()) }()
	if _, err := holder.Exec(t.Context(), `SELECT FROM listings FOR UPDATE`); err != nil {
		t.Fatal(err)
	}
	m.Commit(m.Catalog, m.Sale(tool))
	m.Commit(m.Replica(), m.Sale(tool))
	if jobs := m.Count(`river_job WHERE kind = 'catalog_sale'`); jobs != 4 {
		t.Errorf("four sales have %d jobs", jobs)
	}
}

// A follower reads changes as discovery does, two at a time.
type follower struct {
	t         *testing.T
	m         *market.Market
	cursor    bazaar.Cursor
	restarted bool
}

func (f *follower) expect(want ...uuid.UUID) {
	f.t.Helper()
	var got []uuid.UUID
	for more := true; more; {
		page, err := bazaar.Changes(f.t.Context(), f.m.Pool, f.cursor, 2)
		if err != nil {
			f.t.Fatal(err)
		}
		for _, listing := range page.Listings {
			got = append(got, listing.ID)
		}
		f.cursor, more, f.restarted = page.Next, page.More, f.restarted || page.Restarted
	}
	if !slices.Equal(got, want) {
		f.t.Fatalf("changes are %v, want %v", got, want)
	}
}

func TestChangesSurviveLateCommitsAndRestores(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	var ids []uuid.UUID
	tool := market.NewTool("mcp://tool/t", "t", market.Account())
	for i := range 5 {
		ids = append(ids, m.Settle(m.Sale(tool.With(asTool(fmt.Sprint(i))))).ListingID)
	}
	feed := follower{t: t, m: m}
	feed.expect(ids...)
	feed.expect()

	slow, err := m.Pool.Begin(t.Context())
	if err == nil {
		_, err = slow.Exec(t.Context(), `UPDATE listings SET changed = pg_current_xact_id() WHERE id = $1`, ids[0])
	}
	if err != nil {
		t.Fatal(err)
	}
	for range 3 {
		m.Settle(m.Sale(tool.With(asTool("3"))))
		feed.expect(ids[3])
	}
	if err := slow.Commit(t.Context()); err != nil {
		t.Fatal(err)
	}
	feed.expect(ids[0])
	if feed.restarted {
		t.Fatal("restarted for no reason")
	}

	// A restore writes the table anew, with the transaction ids of another server.
	exec(t, m, `UPDATE listings SET changed = (1000000000 + operation::int)::text::xid8; CLUSTER listings USING listings_pkey`)
	if feed.expect(ids...); !feed.restarted {
		t.Error("the restore was not reported")
	}
	feed.expect()
	m.Settle(m.Sale(tool.With(asTool("1"))))
	feed.expect(ids[1])
}

func TestAMeteredSaleIsListedAtItsCeilingAndLoggedAtItsCharge(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := market.NewGoods(shop.URL("/chat"), market.Account()).With(func(g *market.Goods) { g.Accepts[0].Scheme = x402.SchemeUpto })
	shop.Set("/chat", sold)
	charge := func(amount string) bazaar.Outcome {
		sale := m.Sale(sold)
		sale.Amount = amount
		defer m.AwaitIdle()
		return m.Settle(sale)
	}
	id := charge("7").ListingID
	if listing, paid := m.Expect(id, bazaar.Published, bySale, byOrigin), m.Records(id)[0].Evidence.Settlement; listing.Content.Accepts[0].Amount != "100000" || paid.Amount != "7" {
		t.Errorf("the listing asks %s, and its history cites %s", listing.Content.Accepts[0].Amount, paid.Amount)
	}
	expectCode(t, charge("12"), "success", bazaar.CodeRecorded)
	if checks := len(shop.Seen("/chat")); checks != 1 {
		t.Errorf("the origin was asked %d times, want only for the first sale", checks)
	}
}

func TestARedemptionIsCatalogedWithNoRequestAndNoDelay(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := market.NewGoods(shop.URL("/tick"), market.Account()).With(func(g *market.Goods) {
		g.Accepts = append(g.Accepts, g.Accepts[0])
		g.Accepts[1].Scheme = x402.SchemeBatch
	})
	shop.Set("/tick", sold)
	for redemptions := 1; redemptions <= 2; redemptions++ {
		sale := m.Sale(sold)
		sale.Requirements, sale.Amount = sold.Accepts[1], "4200000"
		if m.Commit(m.Catalog, sale); m.Count(`river_job WHERE kind = 'catalog_sale' AND state = 'scheduled'`) > 0 {
			t.Fatal("the job waits for a request that will not come")
		}
		waitfor.True(t, "the redemption to be counted", func() bool {
			return m.Count(`listings WHERE state = 'published' AND settlements = $1`, redemptions) == 1
		})
		m.AwaitIdle()
	}
	if checks := len(shop.Seen("/tick")); checks != 1 {
		t.Errorf("the origin was asked %d times, want only for the first redemption", checks)
	}
}
