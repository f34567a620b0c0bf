package bazaar_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

// verifiedMarket has quotas of 2 for an owner and 1 for a payer, and a seller with one listing on a host that claims it.
func verifiedMarket(t *testing.T, perDomain, total int) (m *market.Market, shop *market.Host, seller string) {
	m = market.Open(t, func(s *market.Settings) {
		s.Facts, s.Quotas = true, bazaar.Quotas{PerOwner: 2, PerPayer: 1, PerDomain: perDomain, Total: total}
	})
	shop, seller = m.Shop(), market.Account()
	shop.Set("/.well-known/stellar.toml", market.Text(`ACCOUNTS = ["`+seller+`"]`))
	m.Expect(m.Buy(shop.Sell("/first", seller)).ListingID, bazaar.Published, bySale, byOrigin, bazaar.CauseDomain)
	return m, shop, seller
}

func saleBy(m *market.Market, payer string, sold *market.Goods) x402.Sale {
	sale := m.Sale(sold)
	sale.Payer = payer
	return sale
}

func preflight(m *market.Market, payer string, sold *market.Goods) (answer bazaar.Preflight) {
	m.Post("/discovery/preflight", bazaar.PreflightRequest{Resource: sold.URL(), Method: "GET", Accepted: sold.Accepts[0], Payer: payer}, &answer)
	return answer
}

func TestAVerifiedOwnerHasOneLargeQuotaForItsWholeDomain(t *testing.T) {
	t.Parallel()
	m, shop, seller := verifiedMarket(t, 8, 100)
	payer, hosts := market.Account(), []*market.Host{shop, m.Shop()}
	if room := preflight(m, payer, hosts[1].Sell("/0", seller)).Quota; room.Left != 7 || !room.DomainVerified {
		t.Errorf("the room is %+v, want 7", room)
	}
	counts := race(t, m, 12, func(i int) x402.Sale { return saleBy(m, payer, hosts[i%2].Sell(fmt.Sprint("/", i), seller)) })
	if m.AwaitIdle(); counts[bazaar.CodeRateLimited] != 5 || m.Count(`listings WHERE state = 'published'`) != 8 {
		t.Errorf("twelve sales into a room of 7 gave %v, and %d are published", counts, m.Count(`listings WHERE state = 'published'`))
	}

	m.Advance(time.Hour)
	for name, sell := range map[string]func(path string) *market.Goods{
		"another owner on the domain": func(path string) *market.Goods { return shop.Sell(path, market.Account()) },
		"the owner on another domain": func(path string) *market.Goods { return market.NewGoods("https://myexample.com"+path, seller) },
		"the owner under mcp://":      func(path string) *market.Goods { return market.NewTool("mcp://"+shop.Name+path, "t", seller) },
	} {
		payer := market.Account()
		if first, second := m.Settle(saleBy(m, payer, sell("/a"))), m.Settle(saleBy(m, payer, sell("/b"))); first.Status == "rejected" || second.Code != bazaar.CodeRateLimited {
			t.Errorf("%s got %s and %s, want the payer's quota of 1", name, first.Code, second.Code)
		}
	}
}

func TestAVerifiedOwnerLeavesTheRoomKeptForNewcomers(t *testing.T) {
	t.Parallel()
	m, shop, seller := verifiedMarket(t, 500, 10)
	payer := market.Account()
	if room := preflight(m, payer, shop.Sell("/0", seller)).Quota; room.Left != 4 {
		t.Errorf("the room is %+v, want what is left of the open half", room)
	}
	// Six are admitted while none is confirmed, each from a sender of its own, and then come up together.
	for i := range 6 {
		shop.Set(fmt.Sprint("/", i), market.Status(http.StatusServiceUnavailable))
		settleFrom(m, x402.Sender(fmt.Sprint("key:", i)), market.NewGoods(shop.URL(fmt.Sprint("/", i)), seller))
	}
	m.AwaitIdle()
	for i := range 6 {
		shop.Sell(fmt.Sprint("/", i), seller)
	}
	if m.Advance(time.Minute); m.Count(`listings WHERE state = 'published'`) != 5 {
		t.Errorf("a verified owner published %d of the catalog's 10", m.Count(`listings WHERE state = 'published'`))
	}
	expectCode(t, settleFrom(m, "key:new", shop.Sell("/late", seller)), "rejected", bazaar.CodeRateLimited)
	own := settleFrom(m, newcomer, m.Shop().Sell("/a", market.Account())).ListingID
	m.AwaitIdle()
	m.Expect(own, bazaar.Published, bySale, byOrigin)
}

func TestFalseListingsOnAVerifiedDomainUseOnlyTheirPayersRoom(t *testing.T) {
	t.Parallel()
	m, shop, seller := verifiedMarket(t, 4, 100)
	stranger, made := market.Account(), 0
	for made < 9 && m.Settle(saleBy(m, stranger, market.NewGoods(shop.URL(fmt.Sprint("/junk", made)), seller))).Status != "rejected" {
		m.AwaitIdle()
		made++
	}
	if room := preflight(m, market.Account(), shop.Sell("/real", seller)).Quota; made != 3 || room.Left != 3 {
		t.Errorf("a stranger made %d false listings and left a room of %d, want 3 and 3", made, room.Left)
	}
}

func TestADomainsQuotaEndsWithItsClaim(t *testing.T) {
	t.Parallel()
	m, shop, seller := verifiedMarket(t, 8, 100)
	payer := market.Account()
	second := m.Settle(saleBy(m, payer, shop.Sell("/second", seller))).ListingID
	m.AwaitIdle()
	if room := preflight(m, payer, m.Shop().Sell("/a", market.Account())).Quota; room.Left != 1 {
		t.Errorf("a verified listing left its payer a room of %d with other sellers, want 1", room.Left)
	}
	shop.Set("/.well-known/stellar.toml", market.Status(http.StatusNotFound))
	m.Skip(time.Minute)
	m.RecheckAndWait(second)
	m.RecheckAndWait(preflight(m, payer, shop.Sell("/first", seller)).Listing.ID)

	third := shop.Sell("/third", seller)
	expectCode(t, m.Buy(third), "rejected", bazaar.CodeRateLimited)
	if p := preflight(m, payer, third); p.Quota.Left != 0 || p.Quota.DomainVerified || p.Quota.LeftIfVerified != 6 || p.LastRefusal == nil {
		t.Errorf("the preflight says %+v", p)
	}
}

func TestAPreflightNamesWhatWouldListNothing(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	shop, seller, payer := m.Shop(), market.Account(), market.Account()
	if _, err := m.Block(t.Context(), bazaar.Block{Scope: bazaar.ScopeHost, Target: "blocked.example.com", Reason: "Phishing."}); err != nil {
		t.Fatal(err)
	}
	for want, sold := range map[bazaar.Code]*market.Goods{
		bazaar.CodeBlocked:        market.NewGoods("https://api.blocked.example.com/a", seller),
		rules.CodeSelfPayment:     shop.Sell("/a", stellar.MuxedAddress(stellar.MustAddress(payer).Key(), 7).String()),
		rules.CodeResourceUnsafe:  market.NewGoods("http://127.0.0.1/a", seller),
		rules.CodeNoPaymentOption: shop.Sell("/a", seller).With(onPubnet),
	} {
		if problem := preflight(m, payer, sold).Problem; problem == nil || problem.Code != want {
			t.Errorf("got %v, want %s", problem, want)
		}
	}
	sold := shop.Sell("/a", seller)
	id := m.Settle(m.Sale(sold)).ListingID
	if p := preflight(m, payer, sold); p.Problem != nil || p.Listing.ID != id || p.Listing.State != bazaar.Pending || len(shop.Seen("/")) > 0 {
		t.Errorf("the preflight of a pending listing says %+v, after %d requests", p, len(shop.Seen("/")))
	}
	m.ExpectRefusal("/discovery/preflight", market.Object{"method": "GET", "payer": "\x00"}, http.StatusBadRequest, "bad_request")
}
