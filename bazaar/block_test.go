package bazaar_test

import (
	"errors"
	"net/http"
	"testing"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/test/market"
)

func block(t *testing.T, m *market.Market, target string, withdrawn int) bazaar.Block {
	t.Helper()
	b, err := bazaar.ParseBlock(target)
	if err != nil {
		t.Fatal(err)
	}
	b.Reason = "Fraud."
	if ids, err := m.Block(t.Context(), b); err != nil || len(ids) != withdrawn {
		t.Fatalf("blocking %s withdrew %d listings, want %d: %v", target, len(ids), withdrawn, err)
	}
	return b
}

func TestABlockedListingIsWithheldAndStaysBlocked(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop := m.Shop()
	sold := shop.Sell("/weather", market.Account())
	id := m.Buy(sold).ListingID
	m.Buy(sold)
	ofListing := block(t, m, id.String(), 1)
	ofHost := block(t, m, shop.Name, 0)

	expectCode(t, m.Buy(sold), "rejected", bazaar.CodeBlocked)
	expectCode(t, m.Buy(sold.PaidTo(market.Account())), "rejected", bazaar.CodeBlocked)
	m.ExpectRefusal("/discovery/resources/"+id.String()+"/recheck", nil, http.StatusConflict, bazaar.CodeNotCheckable)
	m.Advance(2 * day)
	listing := m.Expect(id, bazaar.Quarantined, bySale, byOrigin, byQuarantine)
	why := m.Records(id)[2].Evidence
	if !listing.ContentWithheld || m.Count(`public_versions WHERE content IS NOT NULL`) != 0 || why.Code != "bazaar_blocked" || why.Reason != "Fraud." {
		t.Errorf("the blocked listing is %+v, because %+v", listing, why)
	}

	for i, b := range []bazaar.Block{ofListing, ofHost} {
		if freed, err := m.Unblock(t.Context(), b); err != nil || len(freed) != i {
			t.Fatalf("lifting block %d of 2 freed %v, %v", i+1, freed, err)
		}
	}
	m.AwaitIdle()
	m.Expect(id, bazaar.Published, bySale, byOrigin, byQuarantine, byOrigin)
	if _, err := m.Unblock(t.Context(), ofHost); !errors.Is(err, bazaar.ErrNotBlocked) {
		t.Errorf("lifting it again gave %v", err)
	}
	if _, err := m.Block(t.Context(), bazaar.Block{Scope: bazaar.ScopeListing, Target: uuid.NewString()}); !errors.Is(err, bazaar.ErrNotFound) {
		t.Errorf("blocking an unknown listing gave %v", err)
	}
}

func TestADryRunDoesNotPassWhatIsBlocked(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, other, fraud := m.Shop(), m.Shop(), market.Account()
	listed := shop.Sell("/listed", market.Account())
	block(t, m, m.Buy(listed).ListingID.String(), 1)
	block(t, m, fraud, 0)
	block(t, m, other.Name, 0)
	shop.Set("/either", market.NewGoods(shop.URL("/either"), fraud).PaidTo(fraud, market.Account()))
	for url, want := range map[string]bazaar.Code{
		listed.URL(): bazaar.CodeBlocked, shop.Sell("/fraud", fraud).URL(): bazaar.CodeBlocked, other.Sell("/a", market.Account()).URL(): bazaar.CodeBlocked,
		shop.URL("/either"): "",
	} {
		var report bazaar.Report
		if m.Post("/discovery/check", origincheck.Request{URL: url}, &report); report.Code != want || (report.Result == bazaar.Confirmed) != (want == "") {
			t.Errorf("the dry run of %s is %+v", url, report.Check)
		}
	}
}

func TestADryRunOffersOnlyTheNetworksThatAreNotBlocked(t *testing.T) {
	t.Parallel()
	m := market.Open(t, func(s *market.Settings) { s.Pubnet = true })
	shop := m.Shop()
	for blocked, path := range []string{"/testnet", "/pubnet"} {
		sold := market.NewGoods(shop.URL(path), market.Account()).PaidTo(market.Account(), market.Account())
		sold.Accepts[1].Network = stellar.Pubnet.ID
		shop.Set(path, sold)
		block(t, m, sold.Accepts[blocked].PayTo, 0)
		var report bazaar.Report
		m.Post("/discovery/check", origincheck.Request{URL: sold.URL()}, &report)
		if report.Result != bazaar.Confirmed || len(report.Offers) != 1 || report.Offers[0].Accepts[0].Network != sold.Accepts[1-blocked].Network {
			t.Errorf("the dry run of %s is %s, with %d offers", path, report.Result, len(report.Offers))
		}
	}
}

func TestABlockCoversEverySpellingOfAHostOrAccount(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	fraud := market.Account()
	buy := func(url, payTo string) bazaar.Outcome { return m.Settle(m.Sale(market.NewGoods(url, payTo))) }
	for _, url := range []string{"https://bad.example/a", "https://www.bad.example./a", "https://notbad.example/a"} {
		buy(url, market.Account())
	}
	m.Settle(m.Sale(market.NewTool("mcp://tool/t", "t", muxed(fraud, 3))))
	block(t, m, " https://BAD.example:8443/ ", 2)
	block(t, m, muxed(fraud, 4), 1)

	expectCode(t, buy("http://a.b.Bad.example.:81/new", market.Account()), "rejected", bazaar.CodeBlocked)
	expectCode(t, buy("https://new.example/a", muxed(fraud, 5)), "rejected", bazaar.CodeBlocked)
	expectCode(t, buy("https://notbad.example/b", market.Account()), "processing", bazaar.CodeAwaitingOrigin)
	if blocks, err := m.Blocks(t.Context()); err != nil || len(blocks) != 2 {
		t.Errorf("the blocks are %+v, %v", blocks, err)
	}
	for _, text := range []string{"", "com", fraud[:55], "https://bad.example/a", "mcp://tool"} {
		if b, err := bazaar.ParseBlock(text); err == nil {
			t.Errorf("%q was read as %+v", text, b)
		}
	}
}

func TestABlockedAccountTakesNoListingAndShutsOutNoSeller(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller, fraud := m.Shop(), market.Account(), market.Account()
	squatted, contested := shop.Sell("/a", seller), shop.Sell("/b", seller)
	m.Buy(squatted.PaidTo(fraud))
	id := m.Buy(contested).ListingID
	m.Buy(contested.PaidTo(fraud))
	block(t, m, fraud, 1)

	m.Expect(m.Buy(squatted).ListingID, bazaar.Published, bySale, byQuarantine, byQuarantine, byTransfer)
	shop.Set("/b", contested.PaidTo(fraud))
	m.RecheckAndWait(id)
	m.Expect(id, bazaar.Quarantined, bySale, byOrigin, byQuarantine)
}

func TestALiftReachesAnAccountsListingThatWasStillPending(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, seller := m.Shop(), market.Account()
	sold := market.NewGoods(shop.URL("/a"), seller)
	shop.Set("/a", market.Status(http.StatusServiceUnavailable))
	id := m.Buy(sold).ListingID
	mistaken := block(t, m, seller, 1)

	shop.Set("/a", sold)
	if freed, err := m.Unblock(t.Context(), mistaken); err != nil || len(freed) != 1 {
		t.Fatalf("the lift freed %v, %v", freed, err)
	}
	m.AwaitIdle()
	m.Expect(id, bazaar.Published, bySale, byQuarantine, byOrigin)
}

func TestABlockCatchesATransferThatIsUnderWay(t *testing.T) {
	t.Parallel()
	m := market.Open(t)
	shop, fraud := m.Shop(), market.Account()
	sold := shop.Sell("/a", market.Account())
	id := m.Buy(sold).ListingID
	m.Buy(sold.PaidTo(fraud))
	waitsIn := func(statement string) bool {
		return m.Count(`pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND strpos(query, $1) > 0`, statement) > 0
	}

	// The transfer reads that there is no block, and is then held before it can write.
	holder, err := m.Pool.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = holder.Rollback(t.Context()) }()
	shop.Set("/a", sold.PaidTo(fraud))
	_, err = holder.Exec(t.Context(), `LOCK TABLE listing_versions IN SHARE MODE`)
	if err := errors.Join(err, m.Recheck(t.Context(), id)); err != nil {
		t.Fatal(err)
	}
	waitfor.True(t, "the transfer to be held", func() bool { return waitsIn("INSERT INTO listing_versions") })
	blocked := make(chan error, 1)
	go func() {
		_, err := m.Block(t.Context(), bazaar.Block{Scope: bazaar.ScopeAccount, Target: fraud, Reason: "Fraud."})
		blocked <- err
	}()
	waitfor.True(t, "the block to end or to wait", func() bool { return len(blocked) == 1 || waitsIn("catalog admission") })
	if err := errors.Join(holder.Rollback(t.Context()), <-blocked); err != nil {
		t.Fatal(err)
	}
	m.AwaitIdle()
	m.Expect(id, bazaar.Quarantined, bySale, byOrigin, byTransfer, byQuarantine)
}
