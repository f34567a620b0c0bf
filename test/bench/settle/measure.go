package main

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/souk402/souk/internal/sandbox"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/harness"
)

// A measurement counts everything that Souk does from its start to its report,
// background work included.
type measurement struct {
	*rig
	ledger uint32
	stats  sandbox.Stats
	usage  harness.Usage

	mu       sync.Mutex
	answers  map[string]int
	answered map[string]time.Time // successes, by transaction
}

func (r *rig) measure() *measurement {
	return &measurement{
		rig: r, ledger: r.Latest().Sequence, stats: r.Stats(), usage: harness.UsageOf(r.souk.PID()),
		answers: map[string]int{}, answered: map[string]time.Time{},
	}
}

const noVerdict = "no verdict"

func answerName(code string, err error) string {
	if err != nil {
		return noVerdict
	}
	return cmp.Or(strings.TrimPrefix(code, "settle_exact_stellar_"), "success")
}

// summary lists how often each answer was given.
func summary(answers map[string]int) string {
	var counts []string
	for _, answer := range slices.Sorted(maps.Keys(answers)) {
		counts = append(counts, fmt.Sprint(answers[answer], " ", answer))
	}
	return strings.Join(counts, ", ")
}

func (m *measurement) settle(request x402.Request) {
	response, _, err := m.client.Settle(m.ctx, request, "")
	now, answer := time.Now(), answerName(response.ErrorReason, err)
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.answers[answer]++; response.Success {
		m.answered[response.Transaction] = now
	}
}

func (m *measurement) verifyAndSettle(request x402.Request) {
	if verdict, err := m.client.Verify(m.ctx, request); err != nil || !verdict.IsValid {
		panic(fmt.Sprintf("a sound payment was not verified: %+v, %v", verdict, err))
	}
	m.settle(request)
}

// A result is what targets are set for.
type result struct {
	successes, transactions, ledgers int
	calls                            float64 // for each success
	p95                              time.Duration
}

func (m *measurement) report(name string) result {
	stats, usage := m.Stats(), harness.UsageOf(m.souk.PID())
	transactions := m.sponsored(m.ledger + 1)
	var delays harness.Times
	for _, tx := range transactions {
		if at, ok := m.answered[tx.Hash]; ok && tx.Successful {
			delays = append(delays, at.Sub(tx.Ledger.ClosedAt))
		}
	}
	if len(delays) == 0 || len(delays) != m.answers["success"] {
		panic(fmt.Sprintf("%s: %s, and %d are on the chain", name, summary(m.answers), len(delays)))
	}
	n := len(delays)
	r := result{
		successes: n, transactions: len(transactions), ledgers: int(transactions[len(transactions)-1].Ledger.Sequence - m.ledger),
		calls: harness.Ratio(stats.Total()-m.stats.Total(), n), p95: delays.Percentile(95),
	}
	kilobytes := float64(stats.BytesIn+stats.BytesOut-m.stats.BytesIn-m.stats.BytesOut) / 1000
	cpu := usage.Since(m.usage).Per(n)
	harness.Row(name, summary(m.answers), r.transactions, r.ledgers, delays.Median(), r.p95, r.calls, kilobytes/float64(n), cpu.Own.CPU, cpu.Postgres.CPU)
	return r
}
