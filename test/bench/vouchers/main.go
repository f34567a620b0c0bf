// Command vouchers measures a whole paid call through a payment channel, beside exact and upto, and exact
// through the official facilitator. All use sdk/buyer and sdk/seller. It needs npm ci in test/yardstick.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

const (
	ledgerTime = 5 * time.Second
	// networkRate is the exact payments a second that fit in the network's ledgers.
	networkRate = 48
	inFlight    = 64
)

func main() {
	count := flag.Int("count", 1000, "calls to time one at a time")
	duration := flag.Duration("duration", 15*time.Second, "how long to measure each rate")
	only := flag.String("only", "", "speed or fees")
	flag.Parse()
	harness.Binary()
	if *only != "fees" {
		compareSpeed(context.Background(), *count, *duration)
	}
	if *only != "speed" {
		compareFees(context.Background())
	}
}

func compareSpeed(ctx context.Context, count int, duration time.Duration) {
	r := newRig(ctx, stellar.Testnet, ledgerTime)
	defer r.close()
	harness.Table("Paid calls, one after another, with 5 s ledgers", "Calls", "Median", "99th percentile", "Fee of a call, in stroops")
	official := measureOnLedger("`exact`, through the official facilitator", r.newShop(r.startOfficial(), x402.SchemeExact))
	souk := r.startSouk(nil)
	measureOnLedger("`exact`, through Souk", r.newShop(souk.URL, x402.SchemeExact))
	measureOnLedger("`upto`, through Souk", r.newShop(souk.URL, x402.SchemeUpto))

	shop := r.newShop(souk.URL, x402.SchemeExact, x402.SchemeBatch)
	payers := make([]*payer, inFlight)
	var opening sync.WaitGroup
	for i := range payers {
		payers[i] = r.newPayer(shop)
		opening.Go(payers[i].open)
	}
	opening.Wait()
	vouchers := payers[0].time(count/2, count)
	harness.Row("A voucher, through Souk", len(vouchers), vouchers.Median(), vouchers.Percentile(99), "")

	harness.Table(fmt.Sprintf("Vouchers, %d in flight", inFlight), "Calls a second", "Median", "99th percentile", "CPU per call: Souk", "Postgres", "Buyer and seller")
	slowest := min(measureRate("On one channel", souk, payers[:1], duration), measureRate(fmt.Sprintf("On %d channels", len(payers)), souk, payers, duration))
	shop.closeAndCheck(payers)

	harness.AtMost("A paid call through a channel, median", vouchers.Median(), 10*time.Millisecond)
	harness.AtLeast("Its latency, official `exact` ÷ Souk", harness.Ratio(official, vouchers.Median()), 500)
	harness.AtLeast("Paid calls a second", slowest, 1000)
	harness.AtLeast("That rate ÷ the whole network's", slowest/networkRate, 20)
}

// measureOnLedger times calls that each wait for a ledger. A payer's first is left out, since it may pay rent.
func measureOnLedger(name string, s *shop) (median time.Duration) {
	const calls = 5
	p := s.newPayer(s)
	p.call()
	var times harness.Times
	fees := s.feesOf(func() { times = p.time(0, calls) })
	harness.Row(name, calls, times.Median(), "", fees/calls)
	return times.Median()
}

func measureRate(name string, souk *harness.Server, payers []*payer, duration time.Duration) (perSecond float64) {
	var mu sync.Mutex
	var times harness.Times
	var callers sync.WaitGroup
	var over atomic.Bool
	soukBefore, allBefore, began := harness.UsageOf(souk.PID()), harness.UsageOf(os.Getpid()), time.Now()
	time.AfterFunc(duration, func() { over.Store(true) })
	for i := range inFlight {
		callers.Go(func() {
			for !over.Load() {
				took := harness.Timed(payers[i%len(payers)].call)
				mu.Lock()
				times = append(times, took)
				mu.Unlock()
			}
		})
	}
	callers.Wait()
	perSecond = float64(len(times)) / time.Since(began).Seconds()
	used, all := harness.UsageOf(souk.PID()).Since(soukBefore).Per(len(times)), harness.UsageOf(os.Getpid()).Since(allBefore).Per(len(times))
	harness.Row(name, perSecond, times.Median(), times.Percentile(99), used.Own.CPU, used.Postgres.CPU, all.Own.CPU-used.Own.CPU)
	return perSecond
}

// compareFees uses pubnet's rents, which are what make opening dear. Ledgers are quick, since their pace changes no fee.
func compareFees(ctx context.Context) {
	const calls = 1000
	r := newRig(ctx, stellar.Pubnet, time.Second)
	defer r.close()
	// The calls come to 1 USDC, so one redemption falls among them.
	shop := r.newShop(r.startSouk(harness.Env{"REDEEM_AT": "0.6"}).URL, x402.SchemeExact, x402.SchemeBatch)
	first, p := r.newPayer(shop), r.newPayer(shop)

	exact := r.feesOf(r.newPayer(r.newShop(shop.facilitator, x402.SchemeExact)).call)
	firstOpening, opening := r.feesOf(first.open), r.feesOf(p.open)
	redeeming := r.feesOf(func() {
		p.time(0, calls-1)
		harness.Check(r.souk.Await("a redemption", func() bool { return shop.balance() > 0 }))
	})
	closing := r.feesOf(p.close)
	reopening := r.feesOf(p.open)
	shop.closeAndCheck([]*payer{first, p})

	harness.Table("Fees with pubnet's rents", "Stroops", "`exact` payments")
	for _, row := range []struct {
		name    string
		stroops int64
	}{
		{"One `exact` payment", exact},
		{"Opening the first channel in an asset, once for each facilitator", firstOpening},
		{"Opening a channel", opening},
		{"Opening it again", reopening},
		{"Redeeming", redeeming},
		{"Closing", closing},
		{"1,000 calls: opening, one redemption and closing", opening + redeeming + closing},
	} {
		harness.Row(row.name, row.stroops, harness.Ratio(row.stroops, exact))
	}
	breakEven := func(opening int64) int64 { return (opening + closing + exact - 1) / exact }
	fmt.Printf("\nA new channel breaks even at %d calls, and one that is opened again at %d.\n", breakEven(opening), breakEven(reopening))
	harness.AtLeast("Fees over 1,000 calls, `exact` ÷ a channel", harness.Ratio(calls*exact, opening+redeeming+closing), 20)
}
