package sandbox

import (
	"net/http"
	"slices"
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
	node.locked(func() { node.behavior.limit = limit })
}

// accept counts a request and returns its HTTP status. With a 200 the request is in progress:
// it has been given to a member of the pool, and work is how long the workers will take.
func (node *Node) accept(v *view, calls []rpcCall) (status int, work time.Duration) {
	node.mu.Lock()
	defer node.mu.Unlock()
	for _, call := range calls {
		node.stats.Calls[call.Method]++
	}
	switch {
	case v.limit != nil && !v.limit.AllowN(time.Now(), len(calls)):
		node.stats.Limited += len(calls)
		return http.StatusTooManyRequests, 0
	case node.inProgress == maxRequestsInProgress:
		return http.StatusServiceUnavailable, 0
	}
	node.inProgress++
	node.stats.MostAtOnce = max(node.stats.MostAtOnce, node.inProgress)
	if v.pool != nil {
		v.member = v.pool.random.IntN(len(v.pool.lags))
	}
	if v.workers != nil {
		work = v.workers.schedule(calls, time.Now())
	}
	return http.StatusOK, work
}

// workers are a node's cores. Only simulations take any of their time.
type workers struct {
	simulationTime time.Duration
	// The node's lock guards freeAt.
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
	node.locked(func() { node.behavior.workers = w })
}

// schedule gives each call to the worker that is free first, and returns how long it is until all are done.
func (w *workers) schedule(calls []rpcCall, now time.Time) (needed time.Duration) {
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
