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

var rpcFaults = map[sandbox.Fault]string{
	sandbox.RateLimited: "429", sandbox.Unavailable: "503", sandbox.LostRequest: "lost request",
	sandbox.Overloaded: "overload", sandbox.Swallowed: "swallowed", sandbox.LostAnswer: "lost answer",
	sandbox.Garbled: "garbled answer", sandbox.TimedOut: "timeout", sandbox.Hung: "hung",
	sandbox.WrongTransaction: "wrong transaction",
}

// weather is the faults that strike whatever happens to be in flight.
type weather struct {
	run *run

	mu     sync.Mutex
	random *rand.Rand
	raging bool
	// doomed is the replica that crashes next, or -1.
	doomed int
	// chill is how long the next replica to freeze stays frozen.
	chill time.Duration
	// outage is the fault of every RPC call, while there is one.
	outage sandbox.Fault
	passes map[string]int
	total  int
}

func newWeather(r *run) *weather {
	return &weather{run: r, random: rand.New(rand.NewPCG(*seed, 0)), doomed: -1, passes: map[string]int{}}
}

func (w *weather) set(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

// atStep makes each kind of step about as likely to be the fatal one, however seldom it is taken.
func (w *weather) atStep(replica int, step string) (crash bool, freeze time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.passes[step]++
	w.total++
	switch {
	case !w.raging || w.random.IntN(500*w.passes[step]) >= w.total:
	case replica == w.doomed:
		w.doomed = -1
		w.run.tally.add("crash " + step)
		return true, 0
	case w.chill > 0:
		w.run.tally.add("fault: freeze")
		freeze, w.chill = w.chill, 0
	}
	return false, freeze
}

func (w *weather) atRPC() sandbox.Fault {
	w.mu.Lock()
	defer w.mu.Unlock()
	fault := w.outage
	if w.raging && w.random.IntN(12) == 0 {
		fault = sandbox.Fault(1 + w.random.IntN(len(rpcFaults)))
	}
	// These two cost whole seconds, which is dozens of ledgers here.
	if fault == sandbox.Hung && w.random.IntN(30) > 0 || fault == sandbox.RateLimited && w.random.IntN(3) > 0 {
		fault = sandbox.Unavailable
	}
	if fault != sandbox.NoFault {
		w.run.tally.add("fault: RPC " + rpcFaults[fault])
	}
	return fault
}

func (w *weather) cutsConnection(commits bool) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	cut := w.raging && (w.random.IntN(1000) == 0 || commits && w.random.IntN(12) == 0)
	if cut {
		w.run.tally.add("fault: Postgres connection cut")
	}
	return cut
}

// rage brings faults until ctx ends, and leaves none behind.
func (w *weather) rage(ctx context.Context) {
	w.set(func() { w.raging = true })
	defer w.set(func() { w.raging, w.doomed = false, -1 })
	var fronts sync.WaitGroup
	defer fronts.Wait()
	// A front comes first within a few ledgers, and then about every so many.
	front := func(stream uint64, ledgers int, strike func(*rand.Rand)) {
		random := rand.New(rand.NewPCG(*seed<<8|stream, 0))
		fronts.Go(func() {
			for within := 5; w.run.spell(ctx, random, within); within = 2 * ledgers {
				strike(random)
			}
		})
	}
	// One replica seldom crashes, so that some lives are long.
	victims := slices.Concat([]int{0}, slices.Repeat([]int{1}, 5), slices.Repeat([]int{2}, 24))
	front(1, 3, func(random *rand.Rand) { w.set(func() { w.doomed = pick(random, victims...) }) })
	troubles := 0
	front(2, 250, func(random *rand.Rand) {
		// Even the shortest run has one of each.
		if troubles++; troubles == 1 {
			w.crashDatabase()
		}
		// Lost commits take their fee reservations with them, so a budget is tested without.
		if troubles == 1 || random.IntN(4) == 0 {
			w.run.failOver(ctx, random, w.run.hourlyBudget == 0 && (troubles == 1 || random.IntN(3) > 0))
		} else {
			w.crashDatabase()
		}
	})
	front(3, 5, func(random *rand.Rand) { w.troubleNode(ctx, random) })
	front(4, 15, func(random *rand.Rand) { w.set(func() { w.chill = time.Duration(1+random.IntN(12)) * ledgerTime }) })
	front(5, 15, func(random *rand.Rand) { w.troubleNetwork(ctx, random) })
}

func pick[Value any](random *rand.Rand, values ...Value) Value {
	return values[random.IntN(len(values))]
}

func (w *weather) crashDatabase() {
	w.run.database.Crash()
	w.run.tally.add("fault: Postgres crash")
}

func (w *weather) troubleNode(ctx context.Context, random *rand.Rand) {
	nodes := w.run.replicas[random.IntN(replicas)].Load().nodes
	for _, node := range nodes[:1+random.IntN(len(nodes))] {
		switch random.IntN(3) {
		case 0:
			w.run.tally.add("fault: lagging node")
			node.SetLag(1 + random.Uint32N(6))
		case 1:
			w.run.tally.add("fault: stalled node")
			node.Stall()
		default:
			w.run.tally.add("fault: node without events")
			node.SetEvents(false)
		}
	}
	w.run.spell(ctx, random, 10)
	for _, node := range nodes {
		node.SetLag(0)
		node.SetEvents(true)
	}
}

func (w *weather) troubleNetwork(ctx context.Context, random *rand.Rand) {
	network := w.run.network
	switch random.IntN(5) {
	case 0:
		w.run.tally.add("fault: queue dropped")
		network.DropQueue()
	case 1:
		w.run.tally.add("fault: surge")
		network.SetMinimumBid(pick[int64](random, 150, 900, 5000, 50_000))
		w.run.spell(ctx, random, 10)
		network.SetMinimumBid(0)
	case 2:
		w.run.tally.add("fault: RPC outage")
		w.set(func() {
			w.outage = pick(random, sandbox.Unavailable, sandbox.LostAnswer, sandbox.Swallowed, sandbox.Garbled)
		})
		w.run.spell(ctx, random, 10)
		w.set(func() { w.outage = sandbox.NoFault })
	case 3:
		w.run.tally.add("fault: full ledgers")
		network.SetTraffic(200, 300)
		w.run.spell(ctx, random, 3)
		network.SetTraffic(0, 0)
	default:
		if channels := w.run.chain.channels(); len(channels) > 0 {
			w.run.tally.add("fault: channel used by an outsider")
			network.EditAccount(pick(random, channels...), func(account *xdr.AccountEntry) { account.SeqNum += 1 + xdr.SequenceNumber(random.IntN(2)) })
		}
	}
}
