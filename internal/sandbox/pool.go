package sandbox

import "math/rand/v2"

// A pool's nodes repeat a cycle: they lag for some ledgers, and then are in sync for some.
const (
	laggingLedgers = 20
	inSyncLedgers  = 10

	// MaxPoolLag is the furthest that a node of a pool can fall behind.
	MaxPoolLag = laggingLedgers
)

// A pool is several nodes behind one load balancer.
type pool struct {
	lags  []uint32
	since uint32
	// The node's lock guards random.
	random *rand.Rand
}

// SetPool sends each request to a random one of several nodes, which are these many ledgers behind.
// After 20 ledgers they catch up, and 10 later they stall until they are as far behind again.
// SetPool(0, 3, 5) is like the public testnet URL. With no lags there is one node again.
func (node *Node) SetPool(lags ...uint32) {
	var p *pool
	if len(lags) > 0 {
		p = &pool{lags: lags, since: node.network.Latest().Sequence, random: rand.New(rand.NewPCG(0, 0))}
	}
	node.locked(func() { node.behavior.pool = p })
}

// lag grows by at most one in a ledger, since no real node goes backwards.
func (p *pool) lag(member int, latest uint32) uint32 {
	const cycle = laggingLedgers + inSyncLedgers
	switch age := latest - p.since; {
	case age < laggingLedgers:
		return p.lags[member]
	case age%cycle < laggingLedgers:
		return min(p.lags[member], age%cycle+1)
	default:
		return 0
	}
}
