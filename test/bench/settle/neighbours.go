package main

import (
	"context"
	"crypto/rand"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const (
	salesEach = 20
	// stockTimeout is how long stock middleware waits for each call.
	stockTimeout = 90 * time.Second
)

// every starts the action at this rate, however long each takes, until stop is called.
func (r *rig) every(interval time.Duration, action func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(r.ctx)
	var running sync.WaitGroup
	running.Go(func() {
		for ticks := time.Tick(interval); ctx.Err() == nil; <-ticks {
			running.Go(func() { action(ctx) })
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// floodSettlements has a keyless caller settle 75 payments a second between its own accounts, which is more than the
// network can take. They expire in 60 s, before any stock buyer's. It counts the answers that say its budget is spent.
func (r *rig) floodSettlements() (overBudget *atomic.Int64, stop func()) {
	overBudget = new(atomic.Int64)
	payer, offer := r.account(1_000_000*price), r.plainOffer()
	return overBudget, r.every(time.Second/75, func(ctx context.Context) {
		answer, _, _ := r.client.Settle(ctx, harness.PayUntil(r.Latest().Sequence+12, offer, payer.Address(), payer), "")
		if answer.ErrorReason == x402.CodeCallerBudgetExhausted {
			overBudget.Add(1)
		}
	})
}

func (r *rig) besideSettlementFlood() {
	_, stop := r.floodSettlements()
	defer stop()
	time.Sleep(3 * ledgerTime) // A queue forms.
	r.sellQuietly("a keyless flood of settlements")
}

func (r *rig) besideSpentBudget() {
	overBudget, stop := r.floodSettlements()
	defer stop()
	harness.Check(r.souk.Await("the neighbour to spend its share of the budget", func() bool { return overBudget.Load() > 0 }))
	r.sellQuietly("a caller draining a 10 XLM budget")
}

func (r *rig) besideUnfundedVerifications() {
	r.SetRateLimit(15)
	defer r.SetRateLimit(0)
	payer, offer := r.account(0), r.plainOffer()
	defer r.every(time.Second/20, func(ctx context.Context) {
		_, _ = r.client.Verify(ctx, harness.Pay(r.Network, offer, payer.Address(), payer)) // Only the load matters.
	})()
	harness.Check(r.souk.Await("the RPC's rate limit to be reached", func() bool { return r.Stats().Limited > 0 }))
	r.sellQuietly("20 unfunded verifications a second, on an RPC limited to 15 calls")
}

func (r *rig) besideLaggingPool() {
	r.SetPool(0, 3, 5)
	defer r.SetPool()
	r.sellQuietly("an RPC pool whose nodes are up to 5 ledgers apart")
}

// plainOffer has a recipient of its own, and declares nothing to the catalog.
func (r *rig) plainOffer() x402.PaymentRequired {
	terms := r.offers[0].Accepts[0]
	terms.PayTo = r.account(0).Address()
	return x402.PaymentRequired{Version: x402.Version, Accepts: []x402.Requirements{terms}}
}

// A quietSeller makes one sale a second, and keeps count of how they end.
type quietSeller struct {
	name   string
	client x402.Client
	offer  x402.PaymentRequired

	mu      sync.Mutex
	answers map[string]int
	times   harness.Times
	// undecided counts the sales that it gave up on while their payment could still land.
	undecided int
}

// sell does what stock middleware does: it verifies, settles, and repeats a pending settlement once.
func (s *quietSeller) sell(ctx context.Context, request x402.Request) {
	began, undecided := time.Now(), false
	verdict, err := s.client.Verify(ctx, request)
	answer := answerName(verdict.InvalidReason, err)
	if verdict.IsValid {
		for range 2 {
			settled, _, err := s.client.Settle(ctx, request, "")
			if answer = answerName(settled.ErrorReason, err); answer != x402.CodePending {
				break
			}
		}
		undecided = answer == x402.CodePending || answer == noVerdict
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.answers[answer]++
	s.times = append(s.times, time.Since(began))
	if undecided {
		s.undecided++
	}
}

// sellQuietly runs a seller with an API key and one without. Their address is not the neighbour's.
func (r *rig) sellQuietly(beside string) {
	dialer := &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
	connection := &http.Client{Transport: &http.Transport{DialContext: dialer.DialContext}, Timeout: stockTimeout}
	defer connection.CloseIdleConnections()
	quiet := []*quietSeller{
		{name: "Keyed", client: x402.Client{URL: r.souk.URL, HTTP: connection, APIKey: harness.Run(r.env, "keys", "create", rand.Text())}},
		{name: "Keyless", client: x402.Client{URL: r.souk.URL, HTTP: connection}},
	}
	for _, s := range quiet {
		s.offer, s.answers = r.plainOffer(), map[string]int{}
	}
	var sales sync.WaitGroup
	for range salesEach {
		for _, s := range quiet {
			buyer := r.account(price)
			sales.Go(func() { s.sell(r.ctx, harness.Pay(r.Network, s.offer, buyer.Address(), buyer)) })
			time.Sleep(time.Second / time.Duration(len(quiet)))
		}
	}
	sales.Wait()
	<-r.NextClose() // Anything that was sent for a refused sale lands.

	for _, s := range quiet {
		name, successes := s.name+" seller beside "+beside, s.answers["success"]
		charged := int(r.Balance(r.USDC(), s.offer.Accepts[0].PayTo) / price)
		if charged < successes {
			panic(name + ": a success was reported for a payment that is not on the chain")
		}
		r.quietRows = append(r.quietRows, []any{name, summary(s.answers), s.times.Median(), s.times.Percentile(95)})
		r.target(func() {
			harness.AtLeast(name+", % of sales completed", 100*harness.Ratio(successes, salesEach), 95)
			harness.AtMost(name+", buyers charged without a success", max(charged-successes, s.undecided), 0)
		})
	}
}
