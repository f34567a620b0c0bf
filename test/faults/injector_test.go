package faults

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox"
)

const (
	faultLimitedPool = "fault: rate-limited, lagging pool"
	faultNeighbour   = "fault: hostile neighbour"
)

var rpcFaults = map[sandbox.Fault]string{
	sandbox.RateLimited: "429", sandbox.Unavailable: "503", sandbox.LostRequest: "lost request",
	sandbox.Overloaded: "overload", sandbox.Swallowed: "swallowed", sandbox.LostAnswer: "lost answer",
	sandbox.Garbled: "garbled answer", sandbox.TimedOut: "timeout", sandbox.Hung: "hung",
	sandbox.WrongTransaction: "wrong transaction", sandbox.Overtaken: "overtaken",
}

// An injector causes the faults that strike whatever happens to be in flight.
type injector struct {
	run *run

	mu     sync.Mutex
	random *rand.Rand
	active bool
	// nextToCrash is the replica that crashes next, or -1.
	nextToCrash int
	// nextFreeze is how long the next replica to freeze stays frozen.
	nextFreeze time.Duration
	// outage is the fault of every RPC call, while there is one.
	outage sandbox.Fault
	passes map[string]int
	total  int
}

func newInjector(r *run) *injector {
	return &injector{run: r, random: rand.New(rand.NewPCG(*seed, 0)), nextToCrash: -1, passes: map[string]int{}}
}

func (in *injector) set(change func()) {
	in.mu.Lock()
	defer in.mu.Unlock()
	change()
}

// atStep makes each kind of step about as likely to be the fatal one, however seldom it is taken.
func (in *injector) atStep(replica int, step string) (crash bool, freeze time.Duration) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.passes[step]++
	in.total++
	switch {
	case !in.active || in.random.IntN(500*in.passes[step]) >= in.total:
	case replica == in.nextToCrash:
		in.nextToCrash = -1
		in.run.tally.add("crash " + step)
		return true, 0
	case in.nextFreeze > 0:
		in.run.tally.add("fault: freeze")
		freeze, in.nextFreeze = in.nextFreeze, 0
	}
	return false, freeze
}

func (in *injector) atRPC() sandbox.Fault {
	in.mu.Lock()
	defer in.mu.Unlock()
	fault := in.outage
	if in.active && in.random.IntN(12) == 0 {
		fault = sandbox.Fault(1 + in.random.IntN(len(rpcFaults)))
	}
	// These two cost whole seconds, which is dozens of ledgers here, so they are made rarer.
	if fault == sandbox.Hung && in.random.IntN(30) > 0 || fault == sandbox.RateLimited && in.random.IntN(3) > 0 {
		fault = sandbox.Unavailable
	}
	if fault != sandbox.NoFault {
		in.run.tally.add("fault: RPC " + rpcFaults[fault])
	}
	return fault
}

func (in *injector) cutsConnection(commits bool) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	cut := in.active && (in.random.IntN(1000) == 0 || commits && in.random.IntN(12) == 0)
	if cut {
		in.run.tally.add("fault: Postgres connection cut")
	}
	return cut
}

// inject causes faults until ctx ends, and then undoes those that last.
func (in *injector) inject(ctx context.Context) {
	in.set(func() { in.active = true })
	defer in.set(func() { in.active, in.nextToCrash = false, -1 })
	var running sync.WaitGroup
	defer running.Wait()
	// Each kind of fault first strikes within a few ledgers, and then about once in so many.
	every := func(stream uint64, ledgers int, strike func(*rand.Rand)) {
		random := rand.New(rand.NewPCG(*seed<<8|stream, 0))
		running.Go(func() {
			for within := 5; in.run.pause(ctx, random, within); within = 2 * ledgers {
				strike(random)
			}
		})
	}
	// One replica seldom crashes, so that some lives are long.
	victims := slices.Concat([]int{0}, slices.Repeat([]int{1}, 5), slices.Repeat([]int{2}, 24))
	every(1, 3, func(random *rand.Rand) { in.set(func() { in.nextToCrash = pick(random, victims...) }) })
	rounds := 0
	every(2, 250, func(random *rand.Rand) {
		// Even the shortest run has one of each.
		if rounds++; rounds == 1 {
			in.crashDatabase()
		}
		// Lost commits take their fee reservations with them, so a budget is tested without.
		if rounds == 1 || random.IntN(4) == 0 {
			in.run.failOver(ctx, random, in.run.hourlyBudget == 0 && (rounds == 1 || random.IntN(3) > 0))
		} else {
			in.crashDatabase()
		}
	})
	every(3, 5, func(random *rand.Rand) { in.degradeNodes(ctx, random) })
	every(4, 15, func(random *rand.Rand) {
		in.set(func() { in.nextFreeze = time.Duration(1+random.IntN(12)) * ledgerTime })
	})
	every(5, 15, func(random *rand.Rand) { in.degradeNetwork(ctx, random) })
	every(6, 40, func(random *rand.Rand) { in.limitPool(ctx, random) })
	every(7, 60, func(random *rand.Rand) { in.makeRentDue(ctx, random) })
	// In a run with a budget, the sellers' own payments are what exhausts it.
	if in.run.hourlyBudget == 0 {
		every(8, 40, func(random *rand.Rand) { in.addNeighbour(ctx, random) })
	}
}

func pick[Value any](random *rand.Rand, values ...Value) Value {
	return values[random.IntN(len(values))]
}

func (in *injector) crashDatabase() {
	in.run.database.Crash()
	in.run.tally.add("fault: Postgres crash")
}

func (in *injector) degradeNodes(ctx context.Context, random *rand.Rand) {
	nodes := in.run.replicas[random.IntN(replicas)].Load().nodes
	for _, node := range nodes[:1+random.IntN(len(nodes))] {
		switch random.IntN(3) {
		case 0:
			in.run.tally.add("fault: lagging node")
			node.SetLag(1 + random.Uint32N(6))
		case 1:
			in.run.tally.add("fault: stalled node")
			node.Stall()
		default:
			in.run.tally.add("fault: node without events")
			node.SetEvents(false)
		}
	}
	in.run.pause(ctx, random, 10)
	for _, node := range nodes {
		node.SetLag(0)
		node.SetEvents(true)
	}
}

// limitPool makes one replica's nodes like a public URL: pools whose members are ledgers apart, behind a rate limit.
func (in *injector) limitPool(ctx context.Context, random *rand.Rand) {
	in.run.tally.add(faultLimitedPool)
	limit := pick(random, 15, 50, 200)
	for _, node := range in.run.replicas[random.IntN(replicas)].Load().nodes {
		node.SetPool(0, 3, 5)
		node.SetRateLimit(limit)
		defer node.SetPool()
		defer node.SetRateLimit(0)
	}
	in.run.wait(ctx, 5+random.IntN(15))
}

func (in *injector) addNeighbour(ctx context.Context, random *rand.Rand) {
	in.run.tally.add(faultNeighbour)
	defer in.run.startNeighbour(pick[flood](random, settlements, unfundedPayments), in.run.channels/2, pick(random, 1, 50), random)()
	in.run.wait(ctx, 2+random.IntN(8))
}

// makeRentDue has the token owe a top-up of its rent in the next ledger, which the payments that are
// already simulated do not allow for. At the higher price, it is more than the facilitator's headroom.
func (in *injector) makeRentDue(ctx context.Context, random *rand.Rand) {
	const usualRent = 1000
	network := in.run.network
	in.run.tally.add("fault: rent due")
	network.SetRent(pick[int64](random, 1500, 5000, 5000))
	network.TopUpIn(1, network.USDC())
	in.run.wait(ctx, 3)
	network.SetRent(usualRent)
}

func (in *injector) degradeNetwork(ctx context.Context, random *rand.Rand) {
	network := in.run.network
	switch random.IntN(5) {
	case 0:
		in.run.tally.add("fault: queue dropped")
		network.DropQueue()
	case 1:
		in.run.tally.add("fault: surge")
		network.SetMinimumBid(pick[int64](random, 150, 900, 5000, 50_000))
		in.run.pause(ctx, random, 10)
		network.SetMinimumBid(0)
	case 2:
		in.run.tally.add("fault: RPC outage")
		in.set(func() {
			in.outage = pick(random, sandbox.Unavailable, sandbox.LostAnswer, sandbox.Swallowed, sandbox.Garbled)
		})
		in.run.pause(ctx, random, 10)
		in.set(func() { in.outage = sandbox.NoFault })
	case 3:
		in.run.tally.add("fault: full ledgers")
		network.SetTraffic(200, 300)
		in.run.pause(ctx, random, 3)
		network.SetTraffic(0, 0)
	default:
		if channels := in.run.chain.channels(); len(channels) > 0 {
			in.run.tally.add("fault: channel account used by an outsider")
			network.EditAccount(pick(random, channels...), func(account *xdr.AccountEntry) { account.SeqNum += 1 + xdr.SequenceNumber(random.IntN(2)) })
		}
	}
}
