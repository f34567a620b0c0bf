package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A caller is named by its API key's subject or, if it has no key, by its address.
const (
	localSeller   = "127.0.0.1"
	keyedSeller   = "key:quiet"
	keylessSeller = "192.0.2.1"
)

// identify stands in for the service's middleware, which finds the caller's key and address. Here the bearer token is the caller's name.
func identify(c *gin.Context) {
	name := strings.TrimPrefix(c.GetHeader("Authorization"), "Bearer ")
	caller := access.Caller{Subject: access.Public, Address: name}
	if strings.HasPrefix(name, "key:") {
		caller = access.Caller{Subject: name, Address: localSeller, Network: stellar.Testnet.ID}
	}
	access.SetCaller(c, caller)
}

// A flood is what one of a hostile neighbour's connections does, over and over. The neighbour has no key.
type flood func(ctx context.Context, s *scenario)

// settlements are sound payments that expire sooner than a stock buyer's, so a queue sorted by expiry would prefer them.
func settlements(ctx context.Context, s *scenario) {
	p := s.sign()
	for ctx.Err() == nil && s.network.Latest().Sequence < p.expiry {
		if a := s.settle(s.t.Context(), p, p.key, s.random); a.err == nil && !a.isRefusal() {
			return
		}
		s.pause(ctx, s.random, 1)
	}
}

// unfundedPayments cost the neighbour nothing, and cost Souk a simulation each.
func unfundedPayments(ctx context.Context, s *scenario) {
	s.terms.Amount = funds + 1
	_, _ = s.anyReplica(s.random, s.caller).Verify(ctx, s.request(s.network.Envelope(s.terms))) // Only the load matters.
	s.pause(ctx, s.random, 1)
}

// startNeighbour floods from so many connections, spread over so many addresses, until stop is called.
func (r *run) startNeighbour(act flood, connections, addresses int, random *rand.Rand) (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	for i := range connections {
		random := rand.New(rand.NewPCG(random.Uint64(), 0))
		running.Go(func() {
			for ctx.Err() == nil {
				s := r.newScenario("hostile neighbour", random)
				s.caller = fmt.Sprint("2001:db8:", i%addresses, "::")
				act(ctx, s)
			}
		})
	}
	return func() {
		cancel()
		running.Wait()
	}
}

// quietSale is one sale by a seller that asks again while it is told to, and must succeed.
// It also returns how many other payments were sent while this one waited to be.
func (r *run) quietSale(caller, beside string, random *rand.Rand) (h history, overtakenBy int) {
	s := r.newScenario("quiet seller", random)
	s.caller = caller
	s.expireIn(300)
	s.timeoutSeconds = 3600 // On a busy machine, that many ledgers take over five minutes.
	p, before := s.sign(), r.chain.countSent()
	for done := false; !done && r.network.Latest().Sequence <= p.expiry; {
		a := r.settle(r.t.Context(), p, p.key, random)
		if done = a.isFinal() || a.ErrorReason == x402.CodeCallerBudgetExhausted; !done {
			r.pause(r.t.Context(), random, 1)
		}
	}
	if h = r.chain.history(p); h.successes() != 1 {
		r.t.Errorf("invariant 6: %s made no sale beside %s: %s", caller, beside, h)
	}
	return h, h.sentAfter - before
}

// checkFairness has quiet sellers trade beside each kind of neighbour. No other fault is injected
// meanwhile. A neighbour stops only after the sales have ended, so they cannot succeed by outlasting it.
func (r *run) checkFairness() {
	random := rand.New(rand.NewPCG(*seed, 1<<62))
	r.checkChannelsAreShared(keyedSeller, 3*r.channels, random)
	r.checkChannelsAreShared(keylessSeller, 1, random)
	r.checkRPCIsShared(random)
}

// checkChannelsAreShared counts payments, not time, so it holds on a busy machine.
func (r *run) checkChannelsAreShared(seller string, addresses int, random *rand.Rand) {
	before := r.chain.countSent()
	defer r.startNeighbour(settlements, 3*r.channels, addresses, random)()
	waitfor.True(r.t, "the flood to use every channel account", func() bool { return r.chain.countSent() >= before+2*r.channels })
	const beside = "a flood of settlements"
	for range 3 {
		// Each channel account may be leased again while the sale is simulated, and while other replicas have yet to hear of it.
		if h, overtakenBy := r.quietSale(seller, beside, random); overtakenBy > 3*r.channels {
			r.t.Errorf("invariant 6: %s waited behind %d payments of %s, on %d channel accounts: %s", seller, overtakenBy, beside, r.channels, h)
		}
	}
}

func (r *run) checkRPCIsShared(random *rand.Rand) {
	const callsPerSecond = 30
	nodes := r.liveNodes()
	countLimited := func() (calls int) {
		for _, node := range nodes {
			calls += node.Stats().Limited
		}
		return calls
	}
	before := countLimited()
	for _, node := range nodes {
		node.SetRateLimit(callsPerSecond)
		node.SetPool(0, 3, 5)
		defer node.SetRateLimit(0)
		defer node.SetPool()
	}
	// Served in order of arrival, these would keep a sale waiting for longer than a settlement may.
	defer r.startNeighbour(unfundedPayments, 30*callsPerSecond, 30*callsPerSecond, random)()
	waitfor.True(r.t, "the flood to reach the rate limit", func() bool { return countLimited() > before })
	for range 3 {
		r.quietSale(keyedSeller, "a flood of unfunded payments on a rate-limited, lagging pool", random)
	}
}

// checkBudgetIsShared expects that localSeller has spent all that it may.
func (r *run) checkBudgetIsShared() {
	if r.tally.snapshot()["answer: "+x402.CodeCallerBudgetExhausted] == 0 {
		r.t.Error("no caller reached its share of the budget, so the run proves nothing")
	}
	random := rand.New(rand.NewPCG(*seed, 1<<62))
	for _, seller := range []string{keyedSeller, keylessSeller} {
		r.quietSale(seller, "a caller who has spent its share of the budget", random)
	}
}
