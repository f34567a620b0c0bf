// Command catalog measures cataloging through the real service: how soon a new
// listing can be found, whether a full ledger of them is kept up with, and what
// a listing adds to the cost of a repeat payment. Its sellers are on loopback.
package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"time"

	"github.com/souk402/souk/test/harness"
	"github.com/souk402/souk/test/market"
)

const (
	// fullLedger is as many transfers as a real ledger has room for.
	fullLedger = 240
	realLedger = 5 * time.Second
)

var (
	listings = flag.Int("listings", 30, "new listings to time one by one")
	ledgers  = flag.Int("ledgers", 3, "full ledgers of new listings")
	rounds   = flag.Int("rounds", 4, "rounds of repeat payments with and without a listing")
)

func main() {
	flag.Parse()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	b := start(ctx)
	defer b.stop()
	// Repeats come first, so that they are not billed for the jobs that new listings leave behind.
	b.costRepeats(ctx)
	b.timeNewListings(ctx)
	b.timeFullLedgers(ctx)
}

func (b *bench) timeNewListings(ctx context.Context) {
	if *listings == 0 {
		return
	}
	var listed, searchable harness.Times
	for range *listings {
		goods := b.newGoods()
		answered := b.pay(ctx, []*market.Goods{goods}, true).lastAnswer
		b.await("/discovery/resources?payTo="+goods.Accepts[0].PayTo, goods.URL())
		listed = append(listed, time.Since(answered))
		b.await("/discovery/search?query=weather&payTo="+goods.Accepts[0].PayTo, goods.URL())
		searchable = append(searchable, time.Since(answered))
	}
	harness.Table(fmt.Sprintf("From the settle answer, %d new listings", *listings), "p50", "p90", "max")
	harness.Row("in the list", listed.Median(), listed.Percentile(90), listed.Percentile(100))
	harness.Row("in search", searchable.Median(), searchable.Percentile(90), searchable.Percentile(100))
	harness.AtMost("From the settle answer until a new listing is in the list and in search, median", searchable.Median(), 250*time.Millisecond)
}

func (b *bench) timeFullLedgers(ctx context.Context) {
	if *ledgers == 0 {
		return
	}
	harness.Table(fmt.Sprint(fullLedger, " new listings in one ledger, from its close"), "Last settle answer", `Told "in progress"`, "All in the list", "CPU each, Souk", "Postgres")
	var slowest time.Duration
	for i := range *ledgers {
		goods := make([]*market.Goods, fullLedger)
		for j := range goods {
			goods[j] = b.newGoods()
		}
		before := harness.UsageOf(b.server.PID())
		paid := b.pay(ctx, goods, true)
		b.await("/discovery/resources?limit=1", fmt.Sprintf(`"total":%d`, b.made))
		took := time.Since(paid.closed)
		time.Sleep(realLedger - took)
		each := harness.UsageOf(b.server.PID()).Since(before).Per(fullLedger)
		harness.Row(fmt.Sprint("ledger ", i+1), paid.lastAnswer.Sub(paid.closed), paid.inProgress, took, each.Own.CPU, each.Postgres.CPU)
		slowest = max(slowest, took)
	}
	harness.AtMost("From a close until its 240 new listings are in the list, at worst", slowest, realLedger)
}

func (b *bench) costRepeats(ctx context.Context) {
	if *rounds == 0 {
		return
	}
	const sellers = 10
	var goods []*market.Goods
	for range sellers {
		goods = append(goods, b.newGoods())
	}
	b.pay(ctx, goods, true)
	b.await("/discovery/resources?limit=1", fmt.Sprintf(`"total":%d`, b.made))
	b.await("/discovery/resources?limit=1", "checkedAt")

	harness.Table(fmt.Sprintf("CPU of a verify and settle, %d sellers", sellers), "Without a listing, Souk", "Postgres", "With one, Souk", "Postgres", "More, %")
	var more []float64
	for _, load := range []struct{ perLedger, ledgers int }{{sellers, 6}, {200, 2}} {
		batch := slices.Repeat(goods, load.perLedger/sellers)
		b.pay(ctx, batch, true)
		var own, postgres [2]time.Duration
		for round := range 2 * *rounds {
			// Without, with, with, without: a drift in the machine's speed falls on both.
			side := (round + 1) / 2 % 2
			before := harness.UsageOf(b.server.PID())
			for range load.ledgers {
				b.pay(ctx, batch, side == 1)
			}
			used := harness.UsageOf(b.server.PID()).Since(before)
			own[side], postgres[side] = own[side]+used.Own.CPU, postgres[side]+used.Postgres.CPU
		}
		payments := time.Duration(*rounds * load.ledgers * load.perLedger)
		extra := 100 * (harness.Ratio(own[1]+postgres[1], own[0]+postgres[0]) - 1)
		harness.Row(fmt.Sprint(load.perLedger, " a ledger"), own[0]/payments, postgres[0]/payments, own[1]/payments, postgres[1]/payments, extra)
		more = append(more, extra)
	}
	harness.AtMost("Extra CPU of a repeat payment with a listing, at the worse load, %", slices.Max(more), 20)
}
