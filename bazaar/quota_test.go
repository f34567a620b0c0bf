package bazaar_test

import (
	"fmt"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

func quotas(owner, payer, total int) func(*market.Settings) {
	return func(s *market.Settings) { s.Quotas = bazaar.Quotas{PerOwner: owner, PerPayer: payer, Total: total} }
}

// race records the sales all at once, over three replicas, and counts the outcomes.
func race(t *testing.T, m *market.Market, n int, sale func(i int) x402.Sale) map[bazaar.Code]int {
	replicas, codes := []*bazaar.Catalog{m.Catalog, m.Replica(), m.Replica()}, make([]bazaar.Code, n)
	var group sync.WaitGroup
	for i := range n {
		sale := sale(i)
		group.Go(func() {
			for codes[i] == "" || codes[i] == bazaar.CodeInProgress {
				codes[i] = m.Outcome(replicas[i%len(replicas)].Record(t.Context(), sale)).Code
			}
		})
	}
	group.Wait()
	counts := map[bazaar.Code]int{}
	for _, code := range codes {
		counts[code]++
	}
	return counts
}

func TestEachQuotaIsExactUnderConcurrency(t *testing.T) {
	t.Parallel()
	const sales = 24
	m := market.Open(t, noWorker, quotas(3, 4, 5))
	account := market.Account()
	for _, tt := range []struct {
		quota    string
		admitted int
		sale     func(i int) x402.Sale
	}{
		{"owner", 3, func(i int) x402.Sale {
			return m.Sale(market.NewGoods(fmt.Sprint("https://a.example.com/", i), account))
		}},
		{"payer", 4, func(i int) x402.Sale {
			sale := m.Sale(market.NewGoods(fmt.Sprint("https://b.example.com/", i), market.Account()))
			sale.Payer = account
			return sale
		}},
		{"catalog", 5, func(int) x402.Sale { return m.Sale(market.NewTool("mcp://tool/t", "t", market.Account())) }},
	} {
		if counts := race(t, m, sales, tt.sale); counts[bazaar.CodeRateLimited] != sales-tt.admitted {
			t.Errorf("the %s's quota of %d gave %v", tt.quota, tt.admitted, counts)
		}
		m.Skip(time.Hour - time.Second)
		expectCode(t, m.Settle(tt.sale(sales)), "rejected", bazaar.CodeRateLimited)
		m.Skip(time.Second)
		if outcome := m.Settle(tt.sale(sales)); outcome.Status == "rejected" {
			t.Errorf("an hour later the %s's quota gave %+v", tt.quota, outcome)
		}
		m.Skip(time.Hour)
	}
}

func TestConcurrentSalesOfOneResourceMakeOneListing(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	tool := market.NewTool("mcp://tool/t", "t", market.Account())
	sales := []x402.Sale{m.Sale(tool), m.Sale(tool), m.Sale(tool), m.Sale(tool)}
	counts := race(t, m, 20, func(i int) x402.Sale { return sales[i%len(sales)] })
	if counts[bazaar.CodeCataloged] != 5 || counts[bazaar.CodeRecorded] != 15 || m.Count(`listings WHERE settlements = 4 AND version = 1`) != 1 {
		t.Errorf("five copies each of four sales gave %v", counts)
	}
}

func TestStrangersCannotUseUpASellersQuota(t *testing.T) {
	t.Parallel()
	m := market.Open(t, quotas(2, 100, 100))
	shop, elsewhere, seller := m.Shop(), m.Shop(), market.Account()
	shop.Set("/mcp", market.Status(http.StatusServiceUnavailable))
	for i := range 2 {
		path := fmt.Sprint("/", i)
		m.Buy(elsewhere.Sell(path, seller))
		m.Buy(market.NewGoods(shop.URL("/junk"+path), seller))
		m.Buy(market.NewGoods(shop.URL(":81"+path), seller))
		m.Buy(market.NewTool("mcp://"+shop.Name+path, "t", seller))
		m.Buy(market.NewTool(shop.URL("/mcp"), fmt.Sprint("t", i), seller))
	}
	for i := range 2 {
		m.Expect(m.Buy(shop.Sell(fmt.Sprint("/", i), seller)).ListingID, bazaar.Published, bySale, byOrigin)
	}
	expectCode(t, m.Buy(shop.Sell("/third", seller)), "rejected", bazaar.CodeRateLimited)
}

func TestUnconfirmedListingsNeitherFillTheCatalogNorSlipPastItsQuota(t *testing.T) {
	t.Parallel()
	m := market.Open(t, quotas(100, 100, 2), func(s *market.Settings) { s.Pubnet = true })
	shop, seller := m.Shop(), market.Account()
	for i := range 5 {
		path := fmt.Sprint("/", i)
		m.Buy(market.NewTool("mcp://tool"+path, "t", seller))
		shop.Set(path, market.Status(http.StatusServiceUnavailable))
		expectCode(t, m.Buy(market.NewGoods(shop.URL(path), seller)), "processing", bazaar.CodeAwaitingOrigin)
	}
	for i := range 5 {
		shop.Sell(fmt.Sprint("/", i), seller)
	}
	published := func() int { return m.Count(`listings WHERE kind = 'http' AND state = 'published'`) }
	if m.Advance(time.Minute); published() != 2 || m.Count(`listings WHERE check_result->>'code' = $1`, bazaar.CodeRateLimited) != 3 {
		t.Fatalf("%d of five that came up together were published, want 2 and three told why not", published())
	}
	expectCode(t, m.Buy(shop.Sell("/late", seller)), "rejected", bazaar.CodeRateLimited)
	if m.Advance(time.Hour); published() != 4 {
		t.Errorf("an hour later %d are published, want 4", published())
	}

	pubnet := market.NewGoods(shop.URL("/real"), seller).With(onPubnet)
	shop.Set("/real", pubnet)
	id := m.Settle(m.Sale(pubnet)).ListingID
	waitfor.True(t, "pubnet to publish while testnet is full", func() bool { return m.Listing(id).State == bazaar.Published })
}
