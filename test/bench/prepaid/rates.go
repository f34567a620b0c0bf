package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/test/harness"
)

// chainCeiling is what all of Stellar carries: about 245 transfers in a five-second ledger.
const chainCeiling = 50

// A turn is one timed run of a workload.
type turn struct {
	rate      float64
	calls     int
	latencies harness.Times // none for pgbench
	// CPU time for each call
	souk, postgres, callers time.Duration
}

type workload struct {
	name  string
	run   func() turn
	turns []turn
}

func (w *workload) median() turn {
	return slices.SortedFunc(slices.Values(w.turns), func(a, b turn) int { return cmp.Compare(a.rate, b.rate) })[len(w.turns)/2]
}

// A crowd is payers, and the connections that they take turns on.
type crowd struct {
	payers  []*account
	callers []*caller
	billed  int64
}

func (r *rig) compareRates(ctx context.Context) {
	c := &crowd{payers: make([]*account, *payerCount)}
	var funding sync.WaitGroup
	for i := range c.payers {
		funding.Go(func() { c.payers[i] = r.newAccount(ctx) })
	}
	funding.Wait()
	r.pgbench(ctx, "--initialize", "--scale", strconv.Itoa(*clients))
	for range *clients {
		c.callers = append(c.callers, r.dial(ctx))
	}

	workloads := []*workload{
		{name: "pgbench", run: func() turn { return r.tpcb(ctx, "simple") }},
		{name: "pgbench with prepared statements", run: func() turn { return r.tpcb(ctx, "prepared") }},
		{name: "MCP proxy call", run: c.load(func(via *caller, payer *account) { via.proxy(payer) })},
		{name: "MCP proxy call with an Idempotency-Key", run: c.load(func(via *caller, payer *account) { via.proxy(payer, "Idempotency-Key: "+rand.Text()) })},
		{name: "MCP metering event", run: c.load((*caller).meter)},
		{name: "A2A token: authorize, verify, settle", run: c.load(func(via *caller, payer *account) {
			token := member(via.authorize(payer, r.payee), "token")
			via.verify(token, r.payee)
			via.settle(payer, token)
		})},
	}
	for range *rounds {
		for _, w := range workloads {
			w.turns = append(w.turns, r.measure(w.run))
		}
	}
	want := r.payee.Book.Decimal(1000*sandbox.Unit + c.billed*priceUnits)
	if got := harness.Must(r.payee.Summary(ctx)).Available; got != want {
		panic("the payee has " + got + ", not " + want)
	}
	r.reconcile()
	fmt.Printf("%d payers, one payee, %d clients; the median of %d turns of %d s. All %d calls reached the payee, and the ledger reconciles.\n",
		*payerCount, *clients, *rounds, *seconds, c.billed)
	printRates(workloads)
}

func printRates(workloads []*workload) {
	plain, prepared := workloads[0].median().rate, workloads[1].median().rate
	harness.Table("Workload", "A second", "× pgbench", "× prepared", "× chain", "p50", "p99", "Souk's CPU", "Postgres's", "The callers' and the tool's")
	for _, w := range workloads {
		if t := w.median(); t.latencies == nil {
			harness.Row(w.name, t.rate, t.rate/plain, t.rate/prepared, "", "", "", "", t.postgres, t.callers)
		} else {
			harness.Row(w.name, t.rate, t.rate/plain, t.rate/prepared, t.rate/chainCeiling, t.latencies.Median(), t.latencies.Percentile(99), t.souk, t.postgres, t.callers)
		}
	}
	for _, w := range workloads[2:] {
		harness.AtLeast(w.name+" ÷ pgbench", w.median().rate/plain, 0.5)
		harness.AtLeast(w.name+" ÷ the chain's ceiling", w.median().rate/chainCeiling, 10)
	}
}

// measure adds to a turn the CPU that it took, which other work on the machine disturbs less than it does a rate.
func (r *rig) measure(run func() turn) turn {
	all, souk := harness.UsageOf(os.Getpid()), harness.UsageOf(r.souk.PID())
	t := run()
	all, souk = harness.UsageOf(os.Getpid()).Since(all).Per(t.calls), harness.UsageOf(r.souk.PID()).Since(souk).Per(t.calls)
	t.souk, t.postgres, t.callers = souk.Own.CPU, all.Postgres.CPU, all.Own.CPU-souk.Own.CPU
	return t
}

func (r *rig) pgbench(ctx context.Context, args ...string) []byte {
	output, err := exec.CommandContext(ctx, "pgbench", append(args, r.database.URL())...).CombinedOutput()
	if err != nil {
		panic(fmt.Sprintf("pgbench: %v\n%s", err, output))
	}
	return output
}

func (r *rig) tpcb(ctx context.Context, protocol string) (t turn) {
	output := r.pgbench(ctx, "--builtin=tpcb-like", "--protocol", protocol, "--client", strconv.Itoa(*clients), "--jobs=2", "--time", strconv.Itoa(*seconds))
	match := regexp.MustCompile(`(?s)actually processed: ([1-9][0-9]*).*tps = ([0-9.]+)`).FindSubmatch(output)
	if match == nil {
		panic("pgbench printed no rate:\n" + string(output))
	}
	harness.Must(fmt.Sscan(string(match[1])+" "+string(match[2]), &t.calls, &t.rate))
	return t
}

// load returns a workload that makes calls for one turn, going round the payers.
func (c *crowd) load(call func(*caller, *account)) func() turn {
	return func() turn {
		started := time.Now()
		var next atomic.Int64
		var running sync.WaitGroup
		latencies := make([]harness.Times, len(c.callers))
		for i, via := range c.callers {
			running.Go(func() {
				for time.Since(started) < time.Duration(*seconds)*time.Second {
					latencies[i].Time(func() { call(via, c.payers[int(next.Add(1))%len(c.payers)]) })
				}
			})
		}
		running.Wait()
		c.billed += next.Load()
		return turn{rate: float64(next.Load()) / time.Since(started).Seconds(), calls: int(next.Load()), latencies: slices.Concat(latencies...)}
	}
}
