package main

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const (
	ledgerTime = 500 * time.Millisecond
	// rounds of calm and flood alternate, so that a drift in the machine's speed falls on both.
	rounds = 3
)

// flood measures payments with and without searches, each new, on every connection as fast as they are answered.
func (b bench) flood(ctx context.Context) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	network := &sandboxtest.Sandbox{Network: sandbox.New(sandbox.Config{LedgerTime: ledgerTime})}
	rpc := must(network.Listen(ctx, "127.0.0.1:0", ""))
	defer rpc.Close()
	go network.Run(ctx)
	server, _ := serve(b.settings().With(harness.Env{
		"ROLES": "facilitator,discovery", "TESTNET_RPC_URL": rpc.URL, "TESTNET_CHANNEL_COUNT": "100", "TESTNET_SPONSOR_SECRET": keypair.MustRandom().Seed(),
	}))
	defer server.Stop()
	p := payments{network, x402.Client{URL: server.URL, HTTP: harness.Client}, network.NewAccount(1e12), network.NewAccount(0).Address()}
	for _, connections := range numbers(*floods) {
		fmt.Printf("\n### Payments under a flood of searches on %d connections, %d listings\n", connections, b.size)
		f := &flooder{url: server.URL, connections: connections, queries: queriesOf("toole")}
		p.compare(ctx, f)
		fmt.Printf("\nSearches: %d answered in full, %d degraded, %d shed. Memory at the end: %d MB.\n",
			f.full.Load(), f.degraded.Load(), f.shed.Load(), harness.UsageOf(server.PID()).Own.Memory/1e6)
	}
}

func (p payments) compare(ctx context.Context, f *flooder) {
	harness.Table("Request", "RPC latency", "Calm p50", "p99", "Flood p50", "p99", "Rise of p50, %")
	worst := math.Inf(-1)
	for _, r := range []struct {
		name    string
		latency time.Duration
		measure func(context.Context, *harness.Times)
	}{{"/verify", 0, p.verify}, {"/verify", 50 * time.Millisecond, p.verify}, {"/settle", 0, p.settle}} {
		p.network.SetLatency(r.latency)
		var calm, flooded harness.Times
		r.measure(ctx, new(harness.Times))
		for range rounds {
			r.measure(ctx, &calm)
			f.during(func() {
				r.measure(ctx, new(harness.Times)) // the flood builds up
				r.measure(ctx, &flooded)
			})
		}
		rise := 100 * (harness.Ratio(flooded.Median(), calm.Median()) - 1)
		harness.Row(r.name, r.latency, calm.Median(), calm.Percentile(99), flooded.Median(), flooded.Percentile(99), rise)
		worst = max(worst, rise)
	}
	harness.AtMost(fmt.Sprintf("Rise of a payment's median under a flood on %d connections, %%", f.connections), worst, 10)
}

// searchesSent makes each query new.
var searchesSent atomic.Int64

type flooder struct {
	url                  string
	connections          int
	queries              []string
	full, degraded, shed atomic.Int64
}

func (f *flooder) during(measure func()) {
	var (
		over     atomic.Bool
		flooding sync.WaitGroup
	)
	for range f.connections {
		flooding.Go(func() {
			for !over.Load() {
				n := int(searchesSent.Add(1))
				query := fmt.Sprint(shorten(f.queries[n%len(f.queries)], 480), " ", n)
				response, body := harness.Send(http.MethodGet, f.url+searchPath(query), "")
				switch status := response.StatusCode; {
				case status == http.StatusServiceUnavailable:
					f.shed.Add(1)
				case status != http.StatusOK:
					panic(fmt.Sprintf("a search got %d %s", status, body))
				case bytes.Contains(body, []byte(`"degraded":"overloaded"`)):
					f.degraded.Add(1)
				default:
					f.full.Add(1)
				}
			}
		})
	}
	measure()
	over.Store(true)
	flooding.Wait()
}

type payments struct {
	network     *sandboxtest.Sandbox
	facilitator x402.Client
	payer       *keypair.Full
	payTo       string
}

func (p payments) request() x402.Request {
	terms := x402.Requirements{
		Scheme: "exact", Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC, PayTo: p.payTo, Amount: "10000",
		MaxTimeoutSeconds: 300, Extra: x402.SponsoredFees(),
	}
	signed := x402.TransactionPayload(p.network.Pay(sandboxtest.Payment{Payer: p.payer, To: p.payTo, Amount: 10000}))
	return x402.Request{Version: 2, Requirements: terms, Payload: x402.Payload{Version: 2, Accepted: terms, Payload: signed}}
}

// verify sends payments one after another.
func (p payments) verify(ctx context.Context, s *harness.Times) {
	for began := time.Now(); time.Since(began) < *perRow; {
		request := p.request()
		s.Time(func() {
			if answer := must(p.facilitator.Verify(ctx, request)); !answer.IsValid {
				panic(fmt.Sprintf("not verified: %+v", answer))
			}
		})
	}
}

// settle starts payments at even steps through several ledgers, so that both samples wait as long for a close.
func (p payments) settle(ctx context.Context, s *harness.Times) {
	const perLedger, ledgers = 25, 3
	var settling sync.WaitGroup
	samples, step := make([]harness.Times, perLedger*ledgers), time.Tick(ledgerTime/perLedger)
	for i := range samples {
		request := p.request()
		<-step
		settling.Go(func() {
			samples[i].Time(func() {
				if answer, _, err := p.facilitator.Settle(ctx, request, ""); !answer.Success {
					panic(fmt.Sprintf("not settled: %+v, %v", answer, err))
				}
			})
		})
	}
	settling.Wait()
	for _, one := range samples {
		*s = append(*s, one...)
	}
}
