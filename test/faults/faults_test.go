// Package faults settles payments of every scheme through several replicas while
// everything around them fails, and checks the six invariants about money.
//
// The evidence is the sandbox's ledger, what reached its RPC, and what callers
// were told. No SQL here reads the facilitator's tables. A seed fixes the
// payments and the odds of each fault, but not how goroutines interleave.
package faults

import (
	"cmp"
	"context"
	"flag"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator/batch"
	"github.com/souk402/souk/facilitator/upto"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
)

var (
	seed     = flag.Uint64("seed", 1, "seeds the payments and the faults")
	payments = flag.Int("payments", 250, "how many payments to make")
	// Faults are measured in ledgers. With slower ones, more payments pass between two faults.
	ledgerTime time.Duration
	showLogs   = flag.Bool("logs", false, "show the replicas' logs")
)

const (
	replicas  = 3
	sellers   = 40
	retention = 2000 // ledgers
)

func TestMain(m *testing.M) {
	flag.DurationVar(&ledgerTime, "ledger", 100*time.Millisecond, "the time between ledgers")
	flag.Parse()
	if !*showLogs {
		slog.SetDefault(slog.New(slog.DiscardHandler))
	}
	m.Run()
}

func TestInvariantsHoldThroughFaults(t *testing.T) {
	t.Parallel()
	r := start(t, limits{buyers: min(500, *payments/2+1), channels: min(500, *payments/4+1), callers: []string{localSeller, localSeller, "key:a", "key:b"}})
	r.trade(*payments)
	r.checkChannels()
	r.checkFairness()
	r.drain()
	r.check()
	r.requireVariety()
}

type limits struct {
	buyers, channels int
	hourlyBudget     int64
	// feeCeiling defaults to less than a costly smart account needs.
	feeCeiling int64
	// paymentChannels turns batch-settlement on.
	paymentChannels bool
	// callers are those whom the sellers call as, chosen at random for each scenario.
	callers []string
}

// A run is one network, one database, and the replicas and buyers that use them.
type run struct {
	limits
	t        *testing.T
	network  *sandboxtest.Sandbox
	database *pgtest.Pair
	sponsor  *keypair.Full
	settlers []*keypair.Full
	sellers  []*keypair.Full

	uptoContract, channelContract stellar.Address

	// handlers holds the handlers of the live replicas and their nodes, all served at url.
	handlers sync.Map
	url      string
	replicas [replicas]atomic.Pointer[replica]
	chain    *chain
	pool     *pgxpool.Pool
	catalog  *unreliableCatalog
	// sales caches the transaction of each payment that the facilitator has recorded as settled.
	sales    map[uuid.UUID]string
	injector *injector
	tally    tally
	// ledgers is held to keep the next ledger from closing.
	ledgers sync.Mutex
	tasks   sync.WaitGroup
}

func must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

func start(t *testing.T, limits limits) *run {
	limits.feeCeiling = cmp.Or(limits.feeCeiling, 200_000)
	r := &run{limits: limits, t: t, database: pgtest.NewPair(t), sales: map[uuid.UUID]string{}}
	r.pool = must(postgres.Open(t.Context(), r.database.URL, "faults", 2))
	t.Cleanup(r.pool.Close)
	r.catalog = newCatalog(t, r.pool)

	// Nothing runs this network, so its ledgers close only in closeLedgers. Each has room for a payment from every channel account.
	r.network = sandboxtest.Serve(t, sandbox.Config{LedgerTime: ledgerTime, Retention: retention, LedgerBytes: max(266_240, 1200*limits.channels)})
	r.sponsor = r.network.NewAccount(0)
	r.network.Mint(r.network.XLM(), r.sponsor.Address(), 1_000_000*sandbox.Unit)
	r.settlers = []*keypair.Full{r.network.NewAccount(0), r.network.NewAccount(0)}
	r.uptoContract = stellar.MustAddress(r.network.Install(r.sponsor.Address(), upto.Scheme{}.Wasm()))
	r.channelContract = stellar.MustAddress(r.network.Install(r.sponsor.Address(), batch.Scheme{}.Wasm()))
	for range sellers {
		r.sellers = append(r.sellers, r.network.NewAccount(0))
	}
	r.chain, r.injector = newChain(r.sponsor.Address(), r.feeCeiling), newInjector(r)

	server := httptest.NewServer(r)
	r.url = server.URL
	t.Cleanup(func() { _ = server.Config.Close() })
	t.Cleanup(r.tasks.Wait)
	r.tasks.Go(func() { r.closeLedgers(t.Context()) })
	for i := range r.replicas {
		r.tasks.Go(func() { r.keepAlive(t.Context(), i) })
	}
	r.awaitReplicas()
	return r
}

// closeLedgers sleeps in slices, and yields the CPU after each. So on a
// busy machine ledgers slow down with everything else.
func (r *run) closeLedgers(ctx context.Context) {
	const slices = 20
	for ctx.Err() == nil {
		for range slices {
			time.Sleep(ledgerTime / slices)
			runtime.Gosched()
		}
		r.ledgers.Lock()
		r.chain.read(r.network.Transactions(r.network.CloseLedger().Sequence))
		r.ledgers.Unlock()
	}
}

// wait lets some ledgers close, and reports false if ctx ended first.
func (r *run) wait(ctx context.Context, ledgers int) bool {
	for range ledgers {
		select {
		case <-ctx.Done():
		case <-r.network.NextClose():
		}
	}
	return ctx.Err() == nil
}

// pause waits for up to so many ledgers, and part of another, so that faults strike at any point of one.
func (r *run) pause(ctx context.Context, random *rand.Rand, ledgers int) bool {
	alive := r.wait(ctx, random.IntN(ledgers))
	time.Sleep(time.Duration(random.Int64N(int64(ledgerTime))))
	return alive
}

func (r *run) awaitReplicas() {
	for i := range r.replicas {
		waitfor.True(r.t, "a replica is ready", func() bool { return r.replicas[i].Load().ready(r.t.Context()) })
	}
}

func (r *run) liveNodes() (nodes []*sandbox.Node) {
	for i := range r.replicas {
		nodes = append(nodes, r.replicas[i].Load().nodes...)
	}
	return nodes
}

// trade makes payments, and runs any other buyers, while faults are injected. Then it ends the faults, and asks about each undecided payment.
func (r *run) trade(count int, others ...func()) {
	started := time.Now()
	faults, endFaults := context.WithCancel(r.t.Context())
	var injecting sync.WaitGroup
	injecting.Go(func() { r.injector.inject(faults) })

	var scenarios atomic.Uint64
	var buyers sync.WaitGroup
	for _, other := range others {
		buyers.Go(other)
	}
	for range r.buyers {
		buyers.Go(func() {
			for r.chain.count() < count || r.hourlyBudget == 0 && !r.chain.hasFailedOver() {
				number := scenarios.Add(1)
				if number%5000 == 0 {
					r.t.Logf("%d payments after %s", r.chain.count(), time.Since(started).Round(time.Second))
				}
				r.runScenario(rand.New(rand.NewPCG(*seed, number)))
			}
		})
	}
	buyers.Wait()
	endFaults()
	injecting.Wait()
	r.awaitReplicas()
	r.drain()
	r.t.Logf("seed %d: %d payments in %s", *seed, r.chain.count(), time.Since(started).Round(time.Second))
}

// drain waits until nothing can land any more, and collects the last answers.
func (r *run) drain() {
	all := r.chain.all()
	for _, p := range all {
		for r.chain.isOpen(p, r.network.Latest().Sequence) {
			<-r.network.NextClose()
		}
	}
	r.checkFinishedUnasked(all)
	var askers sync.WaitGroup
	turns := make(chan struct{}, r.buyers)
	for i, p := range all {
		turns <- struct{}{}
		askers.Go(func() {
			defer func() { <-turns }()
			r.askForResult(p, rand.New(rand.NewPCG(*seed, uint64(i))))
		})
	}
	askers.Wait()
}

// A tally counts what happened, by name.
type tally struct {
	mu     sync.Mutex
	counts map[string]int
}

func (t *tally) add(name string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[string]int{}
	}
	t.counts[name]++
}

func (t *tally) snapshot() map[string]int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return maps.Clone(t.counts)
}
