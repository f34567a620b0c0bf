package sandbox

import (
	"maps"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/time/rate"

	"github.com/souk402/souk/internal/sandbox/ledger"
)

// A Node is one RPC endpoint of a network, with faults and counters of its own.
type Node struct {
	network *Network

	mu       sync.Mutex
	behavior behavior
	stats    Stats
	// inProgress counts the requests that have no answer yet.
	inProgress int
}

type behavior struct {
	latency   time.Duration
	lag       uint32
	stalledAt uint32
	noEvents  bool
	faults    func(Request) Fault
	pool      *pool
	limit     *rate.Limiter
	workers   *workers
}

// NewNode returns another endpoint, healthy until told otherwise.
func (n *Network) NewNode() *Node {
	return &Node{network: n, behavior: behavior{latency: n.config.Latency}, stats: Stats{Calls: map[string]int{}}}
}

func (node *Node) locked(do func()) {
	node.mu.Lock()
	defer node.mu.Unlock()
	do()
}

// SetLatency changes what is added to each request.
func (node *Node) SetLatency(latency time.Duration) {
	node.locked(func() { node.behavior.latency = latency })
}

// SetLag keeps the node this many ledgers behind in all its answers, and ends a stall.
func (node *Node) SetLag(ledgers uint32) {
	node.locked(func() { node.behavior.lag, node.behavior.stalledAt = ledgers, 0 })
}

// Stall stops the node at the latest ledger, until SetLag.
func (node *Node) Stall() {
	latest := node.network.Latest().Sequence
	node.locked(func() { node.behavior.stalledAt = latest })
}

// SetEvents with false imitates a node that keeps no events: its simulations and
// transactions carry no diagnostics, and its getEvents finds nothing.
func (node *Node) SetEvents(served bool) { node.locked(func() { node.behavior.noEvents = !served }) }

// A Request is one RPC call.
type Request struct {
	Method string
	Params jsontext.Value
}

// A Fault is a way for one call to go wrong.
type Fault int

// Faults that leave the call undone.
const (
	NoFault Fault = iota
	// RateLimited is HTTP 429 with Retry-After and a body that is not JSON.
	RateLimited
	// Unavailable is HTTP 503.
	Unavailable
	// LostRequest drops the connection.
	LostRequest
	// Overloaded is TRY_AGAIN_LATER to a send, "preflight queue full" to a simulation, and a JSON-RPC error otherwise.
	Overloaded
	// Swallowed answers a send with PENDING and queues nothing. Other methods are not affected.
	Swallowed
)

// Faults that happen after the call has taken effect.
const (
	// LostAnswer drops the connection.
	LostAnswer Fault = iota + Swallowed + 1
	// Garbled is HTTP 200 with half the answer.
	Garbled
	// TimedOut is JSON-RPC error -32001.
	TimedOut
	// Hung sends no answer until the caller leaves.
	Hung
	// WrongTransaction answers getTransaction with the latest successful transaction instead. Other methods are not affected.
	WrongTransaction
	// Overtaken has getTransaction answer NOT_FOUND for a transaction in the ledger that it reports as its latest.
	// A real node looks for the transaction first, and may ingest that ledger before it reads its ledger range.
	Overtaken
)

// SetFaults has decide called before each call, to choose its fault. It may
// block, and may use the network. Nil ends all faults.
func (node *Node) SetFaults(decide func(Request) Fault) {
	node.locked(func() { node.behavior.faults = decide })
}

// FailNext gives the next calls of a method these faults, one each, in place of any set before.
func (node *Node) FailNext(method string, faults ...Fault) {
	var mu sync.Mutex
	node.SetFaults(func(request Request) (fault Fault) {
		mu.Lock()
		defer mu.Unlock()
		if request.Method == method && len(faults) > 0 {
			fault, faults = faults[0], faults[1:]
		}
		return fault
	})
}

// Stats count a node's RPC traffic since it started.
type Stats struct {
	// Calls is by method. Each call of a batch counts.
	Calls map[string]int `json:"calls"`
	// Limited is how many of those calls were over the rate limit.
	Limited int `json:"limited"`
	// MostAtOnce is the largest number of requests that were in progress together.
	MostAtOnce int `json:"mostAtOnce"`
	// BytesIn and BytesOut are of HTTP bodies.
	BytesIn  int64 `json:"bytesIn"`
	BytesOut int64 `json:"bytesOut"`
}

// Total is the number of calls of all methods.
func (s Stats) Total() (calls int) {
	for _, count := range s.Calls {
		calls += count
	}
	return calls
}

// Stats returns a copy of the counters.
func (node *Node) Stats() Stats {
	node.mu.Lock()
	defer node.mu.Unlock()
	stats := node.stats
	stats.Calls = maps.Clone(stats.Calls)
	return stats
}

// A view is the network as a node knows it. It is valid while the network is locked.
type view struct {
	*Network
	behavior
	fault Fault
	// member is which node of a pool has the request.
	member int
	// origin is the scheme and host that the node was reached at.
	origin string
	// The node has ingested the seen ledgers. The unseen ones are those that it lags by.
	seen, unseen []*closedLedger
}

func (v *view) applyLag() {
	latest := v.latest().Sequence
	behind := v.lag
	if v.pool != nil {
		behind += v.pool.lag(v.member, latest)
	}
	if v.stalledAt != 0 {
		behind = latest - v.stalledAt
	}
	cut := max(1, len(v.history)-int(behind))
	v.seen, v.unseen = v.history[:cut], v.history[cut:]
}

func (v *view) oldest() *closedLedger { return v.seen[0] }
func (v *view) newest() *closedLedger { return v.seen[len(v.seen)-1] }

// from returns the ledgers from a sequence in the node's range on.
func (v *view) from(sequence uint32) []*closedLedger {
	return v.seen[min(len(v.seen), int(sequence-v.oldest().Sequence)):]
}

// Get implements ledger.Reader.
func (v *view) Get(id ledger.ID) *ledger.Entry {
	for _, l := range v.unseen {
		if entry, overwritten := l.before[id]; overwritten {
			return entry
		}
	}
	return v.state[id]
}
