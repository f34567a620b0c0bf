// Command buyer measures what a paid call costs Souk's buyers, beside the stock
// npm one, and how soon souk mcp answers. It needs npm ci in test/js.
package main

import (
	"context"
	"flag"
	"fmt"
	"time"

	"github.com/souk402/souk/test/harness"
)

const (
	stockName     = "@x402/fetch"
	transportName = "Go http.Client"
	// earlierPayments is what a busy wallet's day holds.
	earlierPayments = 10_000
)

func main() {
	count := flag.Int("count", 400, "paid calls to time for each buyer that stays running")
	child := flag.Bool("child", false, "be the Go buyer, as the benchmark has a copy of itself do")
	flag.Parse()
	if *child {
		buyEachLine()
		return
	}
	harness.Binary()
	r := newRig(context.Background())
	defer r.close()
	r.compareCPU(*count)
	r.compareRoundTrips()
	r.measureStart()
}

// compareCPU has the buyers take turns, so that a slow spell of the machine's hits them alike.
func (r *rig) compareCPU(count int) {
	const turns = 4
	busy := fmt.Sprintf(", %d payments in the day", earlierPayments)
	rows := []struct {
		name      string
		buyer     contender
		perTurn   int
		cpu       time.Duration
		first     time.Duration
		latencies harness.Times
	}{
		{name: stockName, buyer: r.startStock(), perTurn: count / turns},
		{name: transportName, buyer: r.startTransport(), perTurn: count / turns},
		{name: "`souk mcp`", buyer: r.startMCP(0), perTurn: count / turns},
		{name: "`souk mcp`" + busy, buyer: r.startMCP(earlierPayments), perTurn: count / turns},
		{name: "A whole `souk pay`", buyer: r.newPay(0), perTurn: 5},
		{name: "A whole `souk pay`" + busy, buyer: r.newPay(earlierPayments), perTurn: 5},
	}
	for i := range rows {
		row := &rows[i]
		defer row.buyer.stop()
		row.first = r.buy(row.buyer).elapsed
		for range 2 * row.perTurn {
			r.buy(row.buyer)
		}
	}
	for range turns {
		for i := range rows {
			row, before := &rows[i], rows[i].buyer.cpu()
			for range row.perTurn {
				row.latencies = append(row.latencies, r.buy(row.buyer).elapsed)
			}
			row.cpu += (row.buyer.cpu() - before) / time.Duration(turns*row.perTurn)
		}
	}
	harness.Table("Paid calls, one at a time, after half as many to warm up", "Calls", "CPU per call", "÷ "+stockName, "Median latency", "First call")
	for _, row := range rows {
		harness.Row(row.name, len(row.latencies), row.cpu, harness.Ratio(row.cpu, rows[0].cpu), row.latencies.Median(), row.first)
	}
	harness.AtMost("CPU per paid call, "+transportName+" ÷ "+stockName, harness.Ratio(rows[1].cpu, rows[0].cpu), 0.2)
}

func (r *rig) compareRoundTrips() {
	const latency, warmCalls = 50 * time.Millisecond, 9
	r.network.SetLatency(latency)
	defer r.network.SetLatency(0)
	harness.Table("From the 402 to the payment, 50 ms to the RPC", "Round trips", "RPC calls", "Time", "RPC calls afterwards")
	show := func(name string, b contender, calls int) (roundTrips int) {
		var times harness.Times
		var before, after int
		for range calls {
			s := r.buy(b)
			times = append(times, s.signing)
			roundTrips, before, after = max(roundTrips, s.roundTrips(latency)), max(before, len(s.callsBefore)), max(after, s.callsAfter)
		}
		harness.Row(name, roundTrips, before, times.Median(), after)
		return roundTrips
	}
	firstAndWarm := func(name string, b contender) (first, warm int) {
		defer b.stop()
		return show(name+", first call", b, 1), show(name+", warm", b, warmCalls)
	}
	firstAndWarm(stockName, r.startStock())
	first, warm := firstAndWarm(transportName, r.startTransport())
	mcpFirst, mcpWarm := firstAndWarm("`souk mcp`", r.startMCP(0))
	pay := show("`souk pay`", r.newPay(0), 3)
	harness.AtMost("RPC round trips before a payment is sent, first call", max(first, mcpFirst, pay), 1)
	harness.AtMost("RPC round trips before a payment is sent, warm", max(warm, mcpWarm), 1)
}

func (r *rig) measureStart() {
	const starts = 20
	env := r.newWallet(earlierPayments)
	var initialized, listed harness.Times
	for range starts {
		began := time.Now()
		server := startMCP(env)
		initialized = append(initialized, time.Since(began))
		server.request("tools/list", `{}`, `"name":"call"`)
		listed = append(listed, time.Since(began))
		server.stop()
	}
	harness.Table(fmt.Sprintf("From starting `souk mcp`, %d times", starts), "Median", "Slowest")
	harness.Row("To its answer to initialize", initialized.Median(), initialized.Percentile(100))
	harness.Row("To its answer to tools/list", listed.Median(), listed.Percentile(100))
	harness.AtMost("From starting `souk mcp` to its list of tools, median", listed.Median(), 200*time.Millisecond)
}
