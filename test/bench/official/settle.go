package main

import (
	"fmt"

	"github.com/souk402/souk/test/harness"
)

const burstSize = 200

type settleResult struct {
	harness.Usage // for each request of the burst
	burst, copies harness.Report
}

func compareSettle() {
	mock := harness.Must(harness.MockRPC("--close-ms", "5000", "--latency-ms", "50"))
	defer mock.Stop()
	souk, official := settleBurst(mock, startSouk), settleBurst(mock, startOfficial)

	header("/settle, 200 at once, 5 s ledgers, 50 ms to the RPC")
	row("Settled", souk.settled(), official.settled())
	row("Seconds until the last answer", souk.burst.Seconds, official.burst.Seconds)
	row("CPU per request, Postgres included", souk.CPU(), official.CPU())
	harness.Row("Of that in Postgres", souk.Postgres.CPU, "", "")
	row("Upstream calls per settled payment", souk.calls(), official.calls())
	row("Ten copies of one payment: transactions", souk.copiesApplied(), official.copiesApplied())
	row("Ten copies of one payment: successes", souk.copies.Outcomes["ok"], official.copies.Outcomes["ok"])
	harness.AtLeast("/settle CPU, official ÷ Souk", harness.Ratio(official.CPU(), souk.CPU()), 2)
	harness.AtLeast("/settle successes in a burst, Souk ÷ official", harness.Ratio(souk.settled(), official.settled()), 2)
}

func settleBurst(mock *harness.Server, start contender) (result settleResult) {
	facilitator, stop := start(mock.URL)
	defer stop()
	load := func(report *harness.Report, flags ...string) {
		flags = append(flags, "--url", facilitator.URL, "--rpc", mock.URL, "--op", "settle", "--concurrency", fmt.Sprint(burstSize))
		harness.Check(harness.RunJSON(harness.Node(nil, "yardstick/load.mjs", flags...), report))
	}
	// The copies go first, and so warm both facilitators alike.
	load(&result.copies, "--count", "10", "--same")
	before := harness.UsageOf(facilitator.PID())
	load(&result.burst, "--count", fmt.Sprint(burstSize))
	result.Usage = harness.UsageOf(facilitator.PID()).Since(before).Per(burstSize)
	return result
}

func (r settleResult) settled() int { return r.burst.Outcomes["ok"] }

func (r settleResult) copiesApplied() int {
	return r.copies.Applied["SUCCESS"] + r.copies.Applied["FAILED"]
}

func (r settleResult) calls() (total float64) {
	for _, perRequest := range r.burst.RPCCallsPerRequest {
		total += perRequest
	}
	return total * burstSize / float64(r.settled())
}
