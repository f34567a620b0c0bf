package main

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/test/harness"
)

type load struct{ warmUp, count, listings, concurrency int }

// A verifyResult sums a facilitator's turns. Its memory is the most after any of them.
type verifyResult struct {
	cpu, postgresCPU, elapsed time.Duration
	memory                    int64
	calls                     int
	latencies                 harness.Times
}

func compareVerify(count int) {
	warmUp := count / 2
	souk, official := compareThroughput(warmUp, count, 200)
	harness.AtLeast("/verify CPU, official ÷ Souk", harness.Ratio(official.cpu, souk.cpu), 5)
	// Sellers repeat their declarations, which Souk then need not judge again. This case denies it that.
	compareThroughput(warmUp, count, warmUp+count)
	compareLatency()
}

func compareThroughput(warmUp, count, listings int) (souk, official verifyResult) {
	mock := harness.Must(harness.MockRPC("--latency-ms", "0"))
	defer mock.Stop()
	results := verifyByTurns(mock, load{warmUp, count, listings, 32}, startSouk, startOfficial)
	souk, official = results[0], results[1]

	header(fmt.Sprintf("/verify, %d payments after %d to warm up, %d listings, 32 at a time", count, warmUp, listings))
	n := time.Duration(count)
	row("CPU per request", souk.cpu/n, official.cpu/n)
	harness.Row("Postgres's CPU per request", souk.postgresCPU/n, "", "")
	row("Upstream calls per request", harness.Ratio(souk.calls, count), harness.Ratio(official.calls, count))
	row("Median latency", souk.latencies.Median(), official.latencies.Median())
	row("Requests a second", float64(count)/souk.elapsed.Seconds(), float64(count)/official.elapsed.Seconds())
	row("Memory without Postgres, MB", megabytes(souk.memory), megabytes(official.memory))
	return souk, official
}

func compareLatency() {
	const roundTrip = 50 * time.Millisecond
	mock := harness.Must(harness.MockRPC("--latency-ms", fmt.Sprint(roundTrip.Milliseconds())))
	defer mock.Stop()
	results := verifyByTurns(mock, load{warmUp: 10, count: 40, listings: 10, concurrency: 1}, startSouk, startOfficial)
	souk, official := results[0], results[1]
	header("/verify, one at a time, 50 ms to the RPC")
	row("Median latency", souk.latencies.Median(), official.latencies.Median())
	harness.AtMost("/verify latency, in RPC round trips", harness.Ratio(souk.latencies.Median(), roundTrip), 1.1)
}

// verifyByTurns gives every facilitator the same payments, since verifying spends
// nothing. They take turns, so that a slow spell of the machine's hits them alike.
func verifyByTurns(mock *harness.Server, l load, contenders ...contender) []verifyResult {
	const turns = 4
	payments := harness.Must(harness.MockPayments(mock.URL, l.warmUp+l.count, l.listings))
	servers, results := make([]*harness.Server, len(contenders)), make([]verifyResult, len(contenders))
	for i, start := range contenders {
		server, stop := start(mock.URL)
		defer stop()
		servers[i] = server
		verifyAll(server.URL, payments[:l.warmUp], l.concurrency)
	}
	for turn := range slices.Chunk(payments[l.warmUp:], l.count/turns) {
		for i, server := range servers {
			r, callsBefore, before := &results[i], upstreamCalls(mock.URL), harness.UsageOf(server.PID())
			r.elapsed += harness.Timed(func() { r.latencies = append(r.latencies, verifyAll(server.URL, turn, l.concurrency)...) })
			used := harness.UsageOf(server.PID()).Since(before)
			r.cpu, r.postgresCPU, r.calls = r.cpu+used.Own.CPU, r.postgresCPU+used.Postgres.CPU, r.calls+upstreamCalls(mock.URL)-callsBefore
			r.memory = max(r.memory, used.Own.Memory)
		}
	}
	return results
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
