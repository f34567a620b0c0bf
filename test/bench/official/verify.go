package main

import (
	"bytes"
	"fmt"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/test/harness"
)

type verifyResult struct {
	harness.Usage    // for each request
	median           time.Duration
	perSecond, calls float64
}

func compareVerify(count int) {
	warmUp := count / 2
	souk, official := compareThroughput(warmUp, count, 200)
	harness.AtLeast("/verify CPU, official ÷ Souk", harness.Ratio(official.Own.CPU, souk.Own.CPU), 10)
	harness.AtLeast("/verify memory, official ÷ Souk", harness.Ratio(official.Own.Memory, souk.Own.Memory), 3)
	// Sellers repeat their declarations, which Souk then need not judge again. This case denies it that.
	compareThroughput(warmUp, count, warmUp+count)
	compareLatency()
}

func compareThroughput(warmUp, count, listings int) (souk, official verifyResult) {
	mock := harness.Must(harness.MockRPC("--latency-ms", "0"))
	defer mock.Stop()
	load := verifyLoad(mock, warmUp, count, listings, 32)
	souk, official = alone(mock, startSouk, load), alone(mock, startOfficial, load)
	relay := alone(mock, startRelay, load)

	header(fmt.Sprintf("/verify, %d payments after %d to warm up, %d listings, 32 at a time", count, warmUp, listings))
	row("CPU per request", souk.Own.CPU, official.Own.CPU)
	harness.Row("Postgres's CPU per request", souk.Postgres.CPU, "", "")
	row("CPU per request of a bare net/http relay", relay.Own.CPU, official.Own.CPU)
	row("Upstream calls per request", souk.calls, official.calls)
	row("Median latency", souk.median, official.median)
	row("Requests a second", souk.perSecond, official.perSecond)
	row("Memory without Postgres, MB", megabytes(souk.Own.Memory), megabytes(official.Own.Memory))
	row("Of that, not the program's own file, MB", megabytes(souk.Own.Anonymous), megabytes(official.Own.Anonymous))
	return souk, official
}

func compareLatency() {
	const roundTrip = 50 * time.Millisecond
	mock := harness.Must(harness.MockRPC("--latency-ms", fmt.Sprint(roundTrip.Milliseconds())))
	defer mock.Stop()
	load := verifyLoad(mock, 10, 40, 10, 1)
	souk, official := alone(mock, startSouk, load), alone(mock, startOfficial, load)
	header("/verify, one at a time, 50 ms to the RPC")
	row("Median latency", souk.median, official.median)
	harness.AtMost("/verify latency, in RPC round trips", harness.Ratio(souk.median, roundTrip), 1.1)
}

// verifyLoad gives every facilitator the same payments: verifying spends nothing.
func verifyLoad(mock *harness.Server, warmUp, count, listings, concurrency int) func(*harness.Server) verifyResult {
	payments := harness.Must(harness.MockPayments(mock.URL, warmUp+count, listings))
	return func(facilitator *harness.Server) verifyResult {
		verifyAll(facilitator.URL, payments[:warmUp], concurrency)
		callsBefore, before := upstreamCalls(mock.URL), harness.UsageOf(facilitator.PID())
		var latencies harness.Times
		elapsed := harness.Timed(func() { latencies = verifyAll(facilitator.URL, payments[warmUp:], concurrency) })
		return verifyResult{
			Usage: harness.UsageOf(facilitator.PID()).Since(before).Per(count), median: latencies.Median(),
			perSecond: float64(count) / elapsed.Seconds(), calls: harness.Ratio(upstreamCalls(mock.URL)-callsBefore, count),
		}
	}
}

func verifyAll(url string, payments [][]byte, concurrency int) harness.Times {
	latencies := make(harness.Times, len(payments))
	var group errgroup.Group
	group.SetLimit(concurrency)
	for i, payment := range payments {
		group.Go(func() error {
			started := time.Now()
			_, body := harness.Send(http.MethodPost, url+"/verify", string(payment))
			latencies[i] = time.Since(started)
			if !bytes.Contains(body, []byte(`"isValid":true`)) {
				return fmt.Errorf("a good payment was refused: %s", body)
			}
			return nil
		})
	}
	harness.Check(group.Wait())
	return latencies
}

func upstreamCalls(mockURL string) (total int) {
	var stats struct {
		Calls map[string]int `json:"calls"`
	}
	harness.Check(json.Unmarshal(harness.Get(mockURL+"/stats"), &stats))
	for _, calls := range stats.Calls {
		total += calls
	}
	return total
}

func megabytes(size int64) float64 { return harness.Ratio(size, 1<<20) }
