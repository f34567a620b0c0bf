//go:build slow

package publishing

import (
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/internal/publish"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

func TestSoukPublish(t *testing.T) {
	// The quotas of listings are the defaults. Every shop is on one host, so that host's limit of checks is not.
	settings := harness.Env{"ORIGIN_CHECKS_PER_HOST_PER_MINUTE": "6000", "TESTNET_CHANNEL_COUNT": "16", "REDEEM_AT": redeemAt}
	w := newWorld(t, settings, sandboxtest.LedgerTime(100*time.Millisecond))
	for name, test := range map[string]func(*testing.T, *world){
		"a metered route is listed at its ceiling":     listsAMeteredRoute,
		"vouchers list a route once they are redeemed": listsWhatChannelsPayFor,
		"pays no route that takes only vouchers":       paysNoRouteThatTakesOnlyVouchers,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, w)
		})
	}
	for name, test := range map[string]func(*testing.T, *shop){
		"a verified domain lists every route once":      listsEveryRouteOnce,
		"others pay only within the ordinary quotas":    paysWithinTheQuotas,
		"asks before unsafe routes and before paying":   asksFirst,
		"pays for no route that would not be listed":    paysForNoFaultyRoute,
		"pays nothing that the payer cannot finish":     checksThePayer,
		"stops when a payment buys no listing":          stopsAfterAWastedPayment,
		"pays nothing twice after a kill":               survivesAKill,
		"reports a payment that may yet land":           reportsAnUnconfirmedPayment,
		"pays nothing twice while a listing is waiting": waitsForAPendingListing,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, w.newShop(t))
		})
	}
}

func listsEveryRouteOnce(t *testing.T, s *shop) {
	s.claimPayee()
	u := s.user(t, numbered(22)...)
	u.publish(0, yes, "To pay: 22 routes, for at most 0.22 USDC on testnet", "Verifying the domain", "Paying: 22 of 22", "22 published. Paid for 22 routes")
	// Another wallet has no journal, so only the catalog can tell it.
	s.user(t, numbered(22)...).publish(0, yes, "22 published. Nothing was paid.")
	s.expectPayments(t, 22)
	s.user(t, numbered(23)...).publish(0, yes, "is verified on 127.0.0.1", "23 published. Paid for 1 route,")
}

func paysWithinTheQuotas(t *testing.T, s *shop) {
	u := s.user(t, numbered(12)...)
	u.publish(1, nil, "the ordinary quotas apply. They have room for 10 more listings", "To pay: 10 routes, for at most 0.1 USDC", "nothing was paid")
	s.expectPayments(t, 0)
	u.publish(exitTryAgain, yes, "10 published, 2 deferred")
	u.publish(exitTryAgain, yes, "room for 0 more listings", "10 published, 2 deferred. Nothing was paid.")
	s.expectPayments(t, 10)
}

func asksFirst(t *testing.T, s *shop) {
	s.Handle("POST /reset", market.Text("done"))
	u := s.user(t, "GET /read", "POST /write", "POST /reset", "DELETE /erase")
	u.answers = "n\ny\n"
	u.publish(0, nil, "may change state", "  POST /write", "1 published, 3 skipped")
	if n := s.called("POST /write") + s.called("POST /reset") + s.called("DELETE /erase"); n > 0 {
		t.Errorf("routes that were not agreed to got %d calls", n)
	}
	u.answers = "y\r\nyes\r\n"
	u.publish(0, nil, "2 published, 1 skipped, 1 free")
	u.publish(0, []string{"--yes", "--skip", "post /reset"}, "only if --delete names it")
	u.publish(exitUsage, []string{"--yes", "--skip", "/rest"}, `no route "/rest"`)
	if s.called("POST /reset") != 1 || s.called("DELETE /erase") > 0 {
		t.Errorf("the free route ran %d times, and the DELETE got %d calls", s.called("POST /reset"), s.called("DELETE /erase"))
	}
	u.publish(0, []string{"--yes", "--skip", "/reset", "--delete", "/erase"}, "3 published")
	// A made-up id may be a real record's.
	s.user(t, "PUT /users/{id}", "PATCH /posts/{id}", "DELETE /orders/{id}").publish(1, []string{"--yes", "--delete", "/orders/{id}"}, "add an example of path.id", "3 failed")
	if n := s.called("PUT /users/example") + s.called("PATCH /posts/example") + s.called("DELETE /orders/example"); n > 0 {
		t.Errorf("made-up records got %d calls", n)
	}
	s.expectPayments(t, 3)
}

func paysForNoFaultyRoute(t *testing.T, s *shop) {
	s.Handle("/undeclared", market.NewGoods(s.url+"/undeclared", s.payTo).With(func(g *market.Goods) { delete(g.Extensions, "bazaar") }))
	s.Handle("/misnamed", market.NewGoods(s.url+"/other", s.payTo))
	s.Handle("/dear", market.NewGoods(s.url+"/dear", s.payTo).With(func(g *market.Goods) { g.Accepts[0].Amount = "2000000" }))
	s.Handle("/gone", http.NotFoundHandler())
	s.Handle("/fussy", s.sell(func(*x402.Request, func() bool) bool { return false }))
	u := s.user(t, "GET /undeclared", "GET /misnamed", "GET /dear", "GET /gone", "GET /fussy", "GET /good")
	u.publish(1, yes, "origin_extension_missing", "origin_resource_mismatch", "souk wallet limit --per-call 0.2", "HTTP 404", "HTTP 422", "1 published, 5 failed")
	s.expectPayments(t, 1)
}

func checksThePayer(t *testing.T, s *shop) {
	u := s.user(t, numbered(3)...)
	u.run("wallet", "limit", "--per-day", "0.02", "--per-call", "0.02")
	u.publish(1, yes, "nothing was paid", "souk wallet limit --per-day 0.03")
	poor := s.NewAccount(2 * price)
	u.env["SOUK_PAYER_SECRET"] = poor.Seed()
	u.publish(1, yes, "nothing was paid", "holds 0.02 USDC")
	s.Handle("/00", market.NewGoods(s.url+"/00", poor.Address()))
	u.publish(1, []string{"--yes", "--skip", "/01", "--skip", "/02"}, "bazaar_self_payment", "Nothing was paid")
	s.expectPayments(t, 0)
}

func stopsAfterAWastedPayment(t *testing.T, s *shop) {
	// To this Bazaar, that looks like a seller who uses another facilitator.
	var mended atomic.Bool
	s.Handle("/00", s.sell(func(payment *x402.Request, settle func() bool) bool {
		if !mended.Load() {
			payment.Payload.Extensions = nil
		}
		return settle()
	}))
	u := s.user(t, numbered(3)...)
	for range 2 {
		u.publish(1, []string{"--yes", "--wait", "0"}, "the Bazaar has no listing of it", "2 deferred, 1 failed")
		s.expectPayments(t, 1)
	}
	mended.Store(true)
	u.publish(0, []string{"--yes", "--repay", "/00"}, "3 published")
	s.expectPayments(t, 4)
}

func survivesAKill(t *testing.T, s *shop) {
	var (
		payments sync.Map
		stalled  atomic.Bool
	)
	killed := make(chan struct{})
	s.Handle("/01", s.sell(func(payment *x402.Request, settle func() bool) bool {
		if payments.Store(string(payment.Payload.Payload), true); stalled.Swap(true) {
			return settle()
		}
		<-killed
		return false
	}))
	u := s.user(t, numbered(3)...)
	first := harness.Must(harness.Start(u.command("--yes")))
	stop := sync.OnceFunc(func() { first.Kill(); close(killed) })
	defer stop()
	if err := first.Await("the second route's payment", stalled.Load); err != nil {
		t.Fatal(err)
	}
	u.publish(1, yes, "another souk publish")
	stop()

	if r := u.publishJSON("--yes"); len(publish.In(r.Routes, publish.Published)) != 3 {
		t.Errorf("the second run gave %+v", r)
	}
	s.expectPayments(t, 3)
	signed := 0
	for range payments.Range {
		signed++
	}
	if signed != 1 {
		t.Errorf("the seller holds %d payments for one route, and could collect each", signed)
	}
}

func reportsAnUnconfirmedPayment(t *testing.T, s *shop) {
	var sent atomic.Bool
	stopped := make(chan struct{})
	defer close(stopped)
	s.Handle("/00", s.sell(func(*x402.Request, func() bool) bool {
		sent.Store(true)
		<-stopped
		return false
	}))
	run := harness.Must(harness.Start(s.user(t, numbered(1)...).command("--yes")))
	err := run.Await("the payment", sent.Load)
	if run.Stop(); err != nil || strings.Contains(run.Output(), "Nothing was paid") || !strings.Contains(run.Output(), "Payment for 1 route, priced at 0.01 USDC on testnet, is unconfirmed") {
		t.Errorf("got %v:\n%s", err, run.Output())
	}
}

func waitsForAPendingListing(t *testing.T, s *shop) {
	var down atomic.Bool
	sell := s.sell(func(_ *x402.Request, settle func() bool) bool { down.Store(true); return settle() })
	s.HandleFunc("/00", func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else {
			sell(w, r)
		}
	})
	s.user(t, numbered(2)...).publish(exitTryAgain, yes, "origin_unavailable", "1 pending, 1 deferred")
	s.expectPayments(t, 1)
	down.Store(false)
	s.user(t, numbered(2)...).publish(0, yes, "2 published. Paid for 1 route,")
	s.expectPayments(t, 2)
}
