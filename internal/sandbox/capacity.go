package sandbox

import (
	"net/http"
	"slices"
	"sync"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"golang.org/x/time/rate"
)

// The defaults of stellar-rpc.
const (
	maxRequestsInProgress = 5000
	maxRequestTime        = 25 * time.Second
)

// SetRateLimit answers 429 with Retry-After beyond this many calls a second, as a provider does.
// A second's worth may come at once, and each call of a batch counts. Zero is no limit.
func (node *Node) SetRateLimit(callsPerSecond int) {
	var limit *rate.Limiter
	if callsPerSecond > 0 {
		limit = rate.NewLimiter(rate.Limit(callsPerSecond), callsPerSecond)
	}
	node.change(func(b *behavior) { b.limit = limit })
}

// enter counts a request, and returns the HTTP status that refuses it. After a 200 the caller must leave.
func (node *Node) enter(b behavior, calls []rpcCall) int {
	node.mu.Lock()
	defer node.mu.Unlock()
	for _, call := range calls {
		node.stats.Calls[call.Method]++
	}
	switch {
	case b.limit != nil && !b.limit.AllowN(time.Now(), len(calls)):
		node.stats.Limited += len(calls)
		return http.StatusTooManyRequests
	case node.inProgress == maxRequestsInProgress:
		return http.StatusServiceUnavailable
	}
	node.inProgress++
	node.stats.MostAtOnce = max(node.stats.MostAtOnce, node.inProgress)
	return http.StatusOK
}

func (node *Node) leave() {
	node.mu.Lock()
	defer node.mu.Unlock()
	node.inProgress--
}

// workers are a node's cores. Only simulations take any of their time.
type workers struct {
	simulationTime time.Duration

	mu     sync.Mutex
	freeAt []time.Time
}

// SetWorkers has the node work on this many calls at a time, as stellar-rpc does with one for each core.
// Calls of every method wait in one queue, and keep their place when their caller leaves.
// One that takes over 25 s is answered 504, and still has its effect. Zero is no limit.
func (node *Node) SetWorkers(count int, simulationTime time.Duration) {
	var w *workers
	if count > 0 {
		w = &workers{simulationTime: simulationTime, freeAt: make([]time.Time, count)}
	}
	node.change(func(b *behavior) { b.workers = w })
}

// wait takes as long as the calls would, and reports whether that was within the server's timeout.
func (w *workers) wait(calls []rpcCall) bool {
	if w == nil {
		return true
	}
	needed := w.book(calls, time.Now())
	time.Sleep(min(needed, maxRequestTime))
	return needed <= maxRequestTime
}

// book gives each call to the worker that is free first, and returns how long it is until all are done.
func (w *workers) book(calls []rpcCall, now time.Time) (needed time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, call := range calls {
		done := max(0, w.freeAt[0].Sub(now))
		if call.Method == protocol.SimulateTransactionMethodName {
			done += w.simulationTime
		}
		w.freeAt[0], needed = now.Add(done), max(needed, done)
		slices.SortFunc(w.freeAt, time.Time.Compare)
	}
	return needed
}
