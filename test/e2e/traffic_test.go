//go:build slow

package e2e

import (
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// unlimited lifts the limits that one machine playing every client would hit.
var unlimited = harness.Env{
	"RATE_LIMIT_PER_MINUTE": "10000000", "ORIGIN_CHECKS_PER_HOST_PER_MINUTE": "1000000", "BAZAAR_MAX_NEW_LISTINGS_PER_HOUR": "1000000",
	"BAZAAR_MAX_NEW_LISTINGS_PER_OWNER_PER_HOUR": "1000000", "BAZAAR_MAX_NEW_LISTINGS_PER_PAYER_PER_HOUR": "1000000",
}

// traffic is sellers and searchers behind a load balancer that picks a replica at random, dead or alive.
type traffic struct {
	*world
	t        *testing.T
	replicas []string
	origin   string
	routes   int64 // how many distinct resources are sold

	started, settled, found atomic.Int64
	stopping                atomic.Bool
	running                 sync.WaitGroup
}

func (w *world) startTraffic(t *testing.T, routes int64, replicas ...string) *traffic {
	tr := &traffic{world: w, t: t, replicas: replicas, origin: shop(t, w.requirements()), routes: routes}
	for _, work := range []func(){tr.sell, tr.sell, tr.sell, tr.sell, tr.sell, tr.sell, tr.search} {
		tr.running.Go(func() {
			for !tr.stopping.Load() {
				work()
			}
		})
	}
	t.Cleanup(tr.stop)
	return tr
}

func (tr *traffic) stop() {
	tr.stopping.Store(true)
	tr.running.Wait()
}

func (tr *traffic) next() string { return tr.replicas[mathrand.IntN(len(tr.replicas))] }

// sell repeats one good payment, under one idempotency key, until it succeeds.
func (tr *traffic) sell() {
	ctx, key := tr.t.Context(), rand.Text()
	payment := tr.payment(fmt.Sprintf("%s/tides/%d", tr.origin, tr.started.Add(1)%tr.routes))
	_, _ = (&x402.Client{URL: tr.next()}).Verify(ctx, payment)
	for ctx.Err() == nil {
		answer, _, err := (&x402.Client{URL: tr.next()}).Settle(ctx, payment, key)
		if answer.Success {
			tr.settled.Add(1)
			break
		}
		if err == nil && !strings.Contains(answer.ErrorReason, "pending") && !strings.Contains(answer.ErrorReason, "in_progress") &&
			!strings.Contains(answer.ErrorReason, "unavailable") && answer.ErrorReason != "unexpected_settle_error" &&
			!strings.Contains(answer.ErrorReason, "signing_failed") {
			tr.t.Errorf("a good payment was refused for good: %+v", answer)
			return
		}
		time.Sleep(50 * time.Millisecond)
	}
	if copied, _, _ := (&x402.Client{URL: tr.next()}).Settle(ctx, payment, ""); copied.Success {
		tr.t.Errorf("%s succeeded twice", copied.Transaction)
	}
}

func (tr *traffic) search() {
	time.Sleep(20 * time.Millisecond)
	call(tr.next()+"/discovery/resources?limit=50", nil)
	call(fmt.Sprintf("%s/?query=harbour+%d", tr.next(), mathrand.Uint32()), nil)
	status, answer := call(tr.next()+"/discovery/search?query=tide+tables", nil)
	if status == http.StatusOK && strings.Contains(answer, tr.origin) {
		tr.found.Add(1)
	}
}

// flows waits until more payments and searches have been served.
func (tr *traffic) flows(when string) {
	tr.t.Helper()
	settled, found := tr.settled.Load(), tr.found.Load()
	waitfor.True(tr.t, "payments "+when, func() bool { return tr.settled.Load() >= settled+18 })
	waitfor.True(tr.t, "searches "+when, func() bool { return tr.found.Load() >= found+6 })
}

// balances stops the traffic and compares the callers' answers with the ledger.
func (tr *traffic) balances() {
	tr.t.Helper()
	tr.stop()
	if paid, want := tr.Balance(tr.USDC(), tr.payTo), tr.started.Load()*price; paid != want || tr.settled.Load()*price != want {
		tr.t.Errorf("%d payments were made and %d succeeded, and the payee has %d", tr.started.Load(), tr.settled.Load(), paid)
	}
	for _, transaction := range tr.Transactions(0) {
		if !transaction.Successful {
			tr.t.Errorf("the sponsor paid for %s, which failed", transaction.Hash)
		}
	}
}
