// Command settle measures settlement against the sandbox, with 5 s ledgers and
// 50 ms of RPC latency. Souk runs as a real process on its own durable Postgres.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const (
	loneLedgers    = 8
	burstSize      = 200
	foreignTraffic = 240
	sustainedFor   = 20      // ledgers
	ledgerBytes    = 266_240 // the network's room for contract calls
	// plainTransferBytes is the size of a settlement recorded on testnet.
	plainTransferBytes = 1090
)

var scenarios = []struct {
	name     string
	network  stellar.Network
	config   sandbox.Config
	settings harness.Env
	run      func(*rig)
}{
	{name: "testnet", network: stellar.Testnet, run: func(r *rig) {
		plain := r.burst("200 at once, testnet defaults", r.payments(burstSize, false))
		r.burst("200 at once, for 10 resources not listed yet", r.payments(burstSize, true))
		r.burst("200 at once, for the same 10, now listed", r.payments(burstSize, true))
		copies := r.burst("10 copies of one payment", slices.Repeat(r.payments(1, false), 10))
		if copies.transactions != 1 || copies.successes != 1 {
			panic("copies of one payment did not make one transaction and one success")
		}
		r.target(func() {
			harness.AtLeast("Of 200 at once, settled", plain.successes, burstSize)
			harness.AtMost("Ledgers for 200 at once", plain.ledgers, 1)
			harness.AtMost("Upstream calls per payment, 200 at once", plain.calls, 4)
			harness.AtMost("/settle p95 after the close, 200 at once", plain.p95, 300*time.Millisecond)
		})
	}},
	// The ledger has twice the room here, so that the foreign transactions all get in.
	{name: "foreign", network: stellar.Testnet, config: sandbox.Config{LedgerBytes: 2 * ledgerBytes}, run: func(r *rig) {
		r.SetTraffic(foreignTraffic, 100)
		r.burst("200 at once, 240 foreign transfers a ledger", r.payments(burstSize, false))
		r.awaitDeployment()
		lone := r.trickle("1 a ledger, among 240 foreign transfers")
		r.target(func() { harness.AtMost("Upstream calls per payment, one a ledger", lone.calls, 4) })
	}},
	{name: "pubnet", network: stellar.Pubnet, run: func(r *rig) {
		burst := r.burst("200 at once, pubnet defaults", r.payments(burstSize, false))
		r.target(func() { harness.AtLeast("Of 200 at once on pubnet's defaults, settled", burst.successes, burstSize) })
	}},
	{name: "sustained", network: stellar.Testnet, run: (*rig).sustain},
	{name: "bursts", network: stellar.Testnet, run: func(r *rig) {
		paid := r.burstOf((*measurement).verifyAndSettle, "200 at once, verified and then settled", r.payments(burstSize, false))
		r.SetWorkers(2, 10*time.Millisecond)
		large := r.burst("600 at once, on a node with two cores", r.payments(3*burstSize, false))
		r.target(func() {
			harness.AtMost("Upstream calls per paid call, 200 at once", paid.calls, 2.5)
			harness.AtLeast("Of 600 at once, settled", large.successes, 3*burstSize)
		})
	}},
	{name: "neighbours", network: stellar.Testnet, run: func(r *rig) {
		r.besideUnfundedVerifications()
		r.besideLaggingPool()
		r.besideSettlementFlood()
	}},
	{name: "budget", network: stellar.Testnet, settings: harness.Env{"TESTNET_MAX_SPONSOR_SPEND_XLM_PER_HOUR": "10"}, run: (*rig).besideSpentBudget},
	{name: "idle", network: stellar.Testnet, run: (*rig).idle},
}

func main() {
	only := flag.String("only", "", "a pattern for the scenarios to run: testnet, foreign, pubnet, sustained, bursts, neighbours, budget, idle")
	flag.Parse()
	if err := run(regexp.MustCompile(*only)); err != nil {
		log.Fatal(err)
	}
}

func run(only *regexp.Regexp) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	harness.Table("Case", "Answers", "Transactions", "Ledgers", "After close, p50", "p95", "Calls each", "KB each", "CPU each, Souk", "Postgres")
	var quietRows [][]any
	var targets []func()
	for _, scenario := range scenarios {
		if !only.MatchString(scenario.name) {
			continue
		}
		err := withRig(ctx, scenario.network, scenario.config, scenario.settings, func(r *rig) {
			scenario.run(r)
			quietRows, targets = append(quietRows, r.quietRows...), append(targets, r.targets...)
		})
		if err != nil {
			return fmt.Errorf("%s: %w", scenario.name, err)
		}
	}
	if len(quietRows) > 0 {
		harness.Table("Quiet seller", "Answers", "Whole sale, p50", "p95")
	}
	for _, row := range quietRows {
		harness.Row(row...)
	}
	for _, report := range targets {
		report()
	}
	return nil
}

// target postpones a report until the table has ended.
func (r *rig) target(report func()) { r.targets = append(r.targets, report) }

func (r *rig) awaitMidLedger() {
	<-r.NextClose()
	time.Sleep(ledgerTime / 2)
}

// awaitDeployment waits until the sponsor has sent nothing for three ledgers. On a new testnet it
// deploys its contracts, one transaction a ledger, and those calls would be counted with the case's own.
func (r *rig) awaitDeployment() {
	for len(r.sponsored(r.Latest().Sequence-2)) > 0 && r.ctx.Err() == nil {
		time.Sleep(ledgerTime)
	}
}

// burst sends all the payments halfway through a ledger, each once.
func (r *rig) burst(name string, payments []x402.Request) result {
	return r.burstOf((*measurement).settle, name, payments)
}

func (r *rig) burstOf(call func(*measurement, x402.Request), name string, payments []x402.Request) result {
	r.awaitMidLedger()
	m := r.measure()
	var callers sync.WaitGroup
	for _, payment := range payments {
		callers.Go(func() { call(m, payment) })
	}
	callers.Wait()
	return m.report(name)
}

// trickle sends one payment in each of several ledgers, so that each bears a whole ledger's background calls.
func (r *rig) trickle(name string) result {
	r.awaitMidLedger()
	m := r.measure()
	for _, payment := range r.payments(loneLedgers, false) {
		m.settle(payment)
		time.Sleep(ledgerTime / 2)
	}
	return m.report(name)
}

// sustain keeps more callers waiting than two ledgers can serve.
func (r *rig) sustain() {
	const callers = 500
	<-r.NextClose()
	m := r.measure()
	last := m.ledger + sustainedFor
	var waiting sync.WaitGroup
	for range callers {
		waiting.Go(func() {
			for r.Latest().Sequence < last-1 && r.ctx.Err() == nil {
				m.settle(r.payments(1, false)[0])
			}
		})
	}
	waiting.Wait()
	m.report(fmt.Sprintf("%d callers for %d ledgers, testnet defaults", callers, sustainedFor))

	landed := slices.DeleteFunc(r.sponsored(m.ledger+1), func(tx sandbox.Transaction) bool { return !tx.Successful || tx.Ledger.Sequence > last })
	r.target(func() {
		harness.AtLeast("Sustained, % of a ledger's ceiling", 100*harness.Ratio(len(landed), sustainedFor*(ledgerBytes/plainTransferBytes)), 90)
		harness.AtMost("Sustained, callers told pending", m.answers[x402.CodePending], 0)
	})
}

// idle finds the busiest minute of a replica that has no payments, while a load balancer asks /ready every second.
func (r *rig) idle() {
	const minute, watchFor = 60, 135 // seconds
	r.awaitDeployment()
	time.Sleep(20 * time.Second) // A replica follows every ledger until about 20 s after its last work.
	var totals []int
	busiest := 0
	for second := 0; second <= watchFor && r.ctx.Err() == nil; second++ {
		harness.Get(r.souk.URL + "/ready")
		totals = append(totals, r.Stats().Total())
		busiest = max(busiest, totals[second]-totals[max(0, second-minute)])
		time.Sleep(time.Second)
	}
	r.target(func() { harness.AtMost("Upstream calls in an idle replica's busiest minute", busiest, 3) })
}
