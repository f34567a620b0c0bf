package bazaar_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

const flooder, newcomer x402.Sender = "192.0.2.1", "192.0.2.2"

func settleFrom(m *market.Market, sender x402.Sender, sold *market.Goods) bazaar.Outcome {
	sale := m.Sale(sold)
	sale.Sender = sender
	return m.Settle(sale)
}

func TestTheCatalogsQuotaKeepsRoomForThoseWhoHaveUsedLittle(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker, quotas(1000, 1000, 100))
	made, onePayee := 0, market.Account()
	same := func() string { return onePayee }
	for _, tt := range []struct {
		who    string
		sender x402.Sender
		payee  func() string
		want   int
	}{
		{"one address with one payee", flooder, same, 50},
		{"that address with ever new payees", flooder, market.Account, 10},
		{"a second address", newcomer, market.Account, 10},
		{"a third", "192.0.2.3", market.Account, 10},
		{"a fourth", "192.0.2.4", same, 10},
		{"any further address", "192.0.2.5", market.Account, 0},
		{"a key", "key:01", same, 10},
		{"a key once the catalog is full", "key:02", same, 0},
	} {
		before := made
		for settleFrom(m, tt.sender, market.NewTool(fmt.Sprint("mcp://tool/", made), "t", tt.payee())).Code == bazaar.CodeCataloged {
			made++
		}
		if made-before != tt.want {
			t.Fatalf("%s made %d listings, want %d", tt.who, made-before, tt.want)
		}
	}

	m.Skip(7 * 24 * time.Hour)
	if err := m.Prune(t.Context()); err != nil || m.Count(`listings WHERE sender <> ''`) != 0 {
		t.Errorf("senders' addresses outlive a week: %v", err)
	}
}

func TestAFloodOfPendingListingsIsConfirmedOnlyWithinItsSendersShare(t *testing.T) {
	t.Parallel()
	m := market.Open(t, quotas(100, 100, 10))
	shop, spammer, seller := m.Shop(), market.Account(), market.Account()
	// All are admitted while none is confirmed, and then come up together.
	propose := func(path, payTo string) bazaar.Outcome {
		shop.Set(path, market.Status(http.StatusServiceUnavailable))
		return settleFrom(m, flooder, market.NewGoods(shop.URL(path), payTo))
	}
	for i := range 10 {
		propose(fmt.Sprint("/", i), spammer)
	}
	planted := propose("/planted", spammer).ListingID
	m.AwaitIdle()
	for i := range 10 {
		shop.Sell(fmt.Sprint("/", i), spammer)
	}
	if m.Advance(time.Minute); m.Count(`listings WHERE state = 'published'`) != 5 {
		t.Fatalf("one sender published %d of the catalog's 10", m.Count(`listings WHERE state = 'published'`))
	}

	own := settleFrom(m, newcomer, m.Shop().Sell("/a", seller)).ListingID
	m.AwaitIdle()
	m.Expect(own, bazaar.Published, bySale, byOrigin)
	// A resource that the flooder proposed first is charged to the seller who is then paid for it.
	settleFrom(m, "192.0.2.3", shop.Sell("/planted", seller))
	m.AwaitIdle()
	m.Expect(planted, bazaar.Published, bySale, bazaar.CauseTransfer)

	if m.Advance(time.Hour); m.Count(`listings WHERE state = 'published'`) != 12 {
		t.Error("the next hour did not publish those that were held back")
	}
}

func TestAStrangersToolsDoNotUseUpTheOwnersQuota(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker, quotas(1, 100, 100))
	seller := market.Account()
	expectCode(t, settleFrom(m, flooder, market.NewTool("mcp://tool/a", "a", seller)), "success", bazaar.CodeCataloged)
	expectCode(t, settleFrom(m, flooder, market.NewTool("mcp://tool/b", "b", seller)), "rejected", bazaar.CodeRateLimited)
	expectCode(t, settleFrom(m, newcomer, market.NewTool("mcp://tool/c", "c", seller)), "success", bazaar.CodeCataloged)
}

func TestOneSendersBacklogOnAHostHidesNoOthersFirstCheckFromTheSweep(t *testing.T) {
	t.Parallel()
	m := market.Open(t, noWorker)
	for i := range 12 {
		settleFrom(m, flooder, market.NewGoods(fmt.Sprint("https://a.example.com/", i), market.Account()))
	}
	m.Skip(time.Second)
	id := settleFrom(m, newcomer, market.NewGoods("https://a.example.com/own", market.Account())).ListingID
	exec(t, m, `DELETE FROM river_job`)
	if err := m.Sweep(t.Context()); err != nil {
		t.Fatal(err)
	}
	if queued := m.Count(`river_job WHERE kind = 'origin_check' AND args->>'listing' = $1`, id.String()); queued != 1 {
		t.Errorf("the sweep queued the check %d times, want once", queued)
	}
}
