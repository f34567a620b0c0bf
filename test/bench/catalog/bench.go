package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

const ledgerTime = 100 * time.Millisecond

// A bench is souk serve on its own durable Postgres, a sandbox, and a seller's server.
type bench struct {
	network *sandboxtest.Sandbox
	server  *harness.Server
	dataDir string
	shop    *httptest.Server
	goods   sync.Map
	made    int
	payer   *keypair.Full

	// gathering holds the next ledger open until this many transactions are waiting.
	gathering atomic.Int64
	closed    chan time.Time
}

func start(ctx context.Context) *bench {
	b := &bench{
		network: &sandboxtest.Sandbox{Network: sandbox.New(sandbox.Config{LedgerTime: ledgerTime, LedgerBytes: 1 << 20})},
		dataDir: harness.Must(os.MkdirTemp("", "souk-bench")), closed: make(chan time.Time, 1),
	}
	b.shop = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if goods, ok := b.goods.Load(r.URL.Path); ok {
			goods.(*market.Goods).ServeHTTP(w, r)
		} else {
			http.NotFound(w, r)
		}
	}))
	b.payer = b.network.NewAccount(1e15)
	go b.closeLedgers(ctx)
	const ample = "1000000"
	b.server = harness.Must(harness.Serve(harness.Env{
		"DATA_DIR": b.dataDir, "TESTNET_RPC_URL": harness.Must(b.network.Listen(ctx, "127.0.0.1:0", "")).URL, "RATE_LIMIT_PER_MINUTE": "0",
		// Every seller here is the one host 127.0.0.1, and one payer buys from them all.
		"DISCOVERY_ALLOW_LOOPBACK": "true", "ORIGIN_CHECKS_PER_HOST_PER_MINUTE": ample,
		"BAZAAR_MAX_NEW_LISTINGS_PER_PAYER_PER_HOUR": ample, "BAZAAR_MAX_NEW_LISTINGS_PER_HOUR": ample,
	}))
	return b
}

func (b *bench) stop() {
	b.server.Stop()
	b.shop.Close()
	_ = os.RemoveAll(b.dataDir)
}

func (b *bench) closeLedgers(ctx context.Context) {
	for tick := time.Tick(ledgerTime); ctx.Err() == nil; <-tick {
		wanted := b.gathering.Load()
		if int64(b.network.Queued()) < wanted {
			continue
		}
		if b.network.CloseLedger(); wanted > 0 {
			b.gathering.Store(0)
			b.closed <- time.Now()
		}
	}
}

// newGoods puts on sale a resource with its own payee, and a schema like a stock one that no other shares.
func (b *bench) newGoods() *market.Goods {
	b.made++
	path := fmt.Sprint("/weather/", b.made)
	text := func(about string) market.Object { return market.Object{"type": "string", "description": about} }
	object := func(properties market.Object) market.Object {
		return market.Object{"type": "object", "properties": properties}
	}
	goods := market.NewGoods(b.shop.URL+path, b.network.NewAccount(0).Address())
	goods.Accepts[0].MaxTimeoutSeconds = 300
	goods.Input["queryParams"] = market.Object{"city": "Oslo", "units": "metric"}
	goods.Bazaar["info"].(market.Object)["output"] = market.Object{"type": "json", "example": market.Object{"celsius": 4, "sky": "overcast"}}
	goods.Bazaar["schema"] = object(market.Object{
		"input": object(market.Object{
			"type": market.Object{"type": "string", "const": "http"}, "method": market.Object{"type": "string", "enum": []string{"GET"}},
			"queryParams": object(market.Object{"city": text(fmt.Sprint("A city in region ", b.made)), "units": text("metric or imperial")}),
		}),
		"output": object(market.Object{"type": text("The format"), "example": object(market.Object{"sky": text("Cloud cover, in words")})}),
	})
	b.goods.Store(path, goods)
	return goods
}

type payments struct {
	closed, lastAnswer time.Time
	inProgress         int
}

// pay verifies and settles a payment for each of the goods, all in one ledger.
func (b *bench) pay(ctx context.Context, goods []*market.Goods, declared bool) (paid payments) {
	var (
		facilitator = x402.Client{URL: b.server.URL, HTTP: harness.Client}
		group       sync.WaitGroup
		mu          sync.Mutex
	)
	b.gathering.Store(int64(len(goods)))
	for _, g := range goods {
		offer := x402.PaymentRequired{Accepts: g.Accepts}
		if declared {
			offer.Extensions = market.JSON(g.Extensions)
		}
		request := harness.Pay(b.network.Network, offer, b.payer.Address(), b.payer)
		request.Payload.Resource = market.JSON(g.Resource)
		group.Go(func() {
			verified := harness.Must(facilitator.Verify(ctx, request))
			answer, header, err := facilitator.Settle(ctx, request, "")
			var outcomes map[string]bazaar.Outcome
			if !answer.Success || declared && (x402.DecodeHeader(header, &outcomes) != nil || outcomes["bazaar"].Status == "rejected") {
				b.stop()
				panic(fmt.Sprintf("a payment failed: %+v %+v %+v %v", verified, answer, outcomes, err))
			}
			mu.Lock()
			defer mu.Unlock()
			if paid.lastAnswer = time.Now(); outcomes["bazaar"].Code == bazaar.CodeInProgress {
				paid.inProgress++
			}
		})
	}
	group.Wait()
	paid.closed = <-b.closed
	return paid
}

// await polls until the path's answer holds the text, ever less often, so that a long wait does not load the service.
func (b *bench) await(path, text string) {
	for began := time.Now(); time.Since(began) < time.Minute; time.Sleep(time.Millisecond + time.Since(began)/50) {
		if bytes.Contains(harness.Get(b.server.URL+path), []byte(text)) {
			return
		}
	}
	panic(path + " never showed " + text + "\n" + b.server.Output())
}
