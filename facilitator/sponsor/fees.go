package sponsor

import protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"

const (
	// MinBid is the least inclusion fee that the network takes.
	MinBid = 100
	// A node replaces a queued transaction only for ten times its bid.
	replacementFactor = 10
	// retryHeadroom keeps opening bids under the cap, so that in a surge a payment
	// that has been dropped outbids the newer ones.
	retryHeadroom = 100
	// rentHeadroom covers a token's daily top-up of its own rent, which the next transfer pays
	// and a simulation made just before does not show. The network refunds what is not used.
	rentHeadroom = 10_000
	// StuckLedgers is how long a transaction may wait before it is bid up.
	StuckLedgers = 2
	// DroppedLedgers is one more than a node keeps a transaction queued.
	DroppedLedgers = 5
)

// Fees bounds what is offered for one payment, in stroops.
type Fees struct {
	Floor, Cap int64  // on the inclusion bid
	Ceiling    int64  // on the whole fee
	Percentile string // of recent inclusion fees, one of Percentiles
}

// Percentiles picks each figure that getFeeStats offers.
var Percentiles = map[string]func(protocol.FeeDistribution) uint64{
	"p10": func(d protocol.FeeDistribution) uint64 { return d.P10 },
	"p20": func(d protocol.FeeDistribution) uint64 { return d.P20 },
	"p30": func(d protocol.FeeDistribution) uint64 { return d.P30 },
	"p40": func(d protocol.FeeDistribution) uint64 { return d.P40 },
	"p50": func(d protocol.FeeDistribution) uint64 { return d.P50 },
	"p60": func(d protocol.FeeDistribution) uint64 { return d.P60 },
	"p70": func(d protocol.FeeDistribution) uint64 { return d.P70 },
	"p80": func(d protocol.FeeDistribution) uint64 { return d.P80 },
	"p90": func(d protocol.FeeDistribution) uint64 { return d.P90 },
	"p95": func(d protocol.FeeDistribution) uint64 { return d.P95 },
	"p99": func(d protocol.FeeDistribution) uint64 { return d.P99 },
	"max": func(d protocol.FeeDistribution) uint64 { return d.Max },
}

// Total returns the fee of a fee bump, which bids for two operations.
func Total(resourceFee, bid int64) int64 { return resourceFee + 2*bid }

// WithHeadroom returns the resource fee to declare for one that was simulated. The
// headroom shrinks if the ceiling has no room for both it and the highest bid.
func (f Fees) WithHeadroom(simulated int64) int64 {
	return simulated + min(max(f.Ceiling-Total(simulated, f.Cap), 0), rentHeadroom)
}

// Bid returns the inclusion bid that a payment opens with.
func (s *Sponsor) Bid() int64 { return s.bid.Load() }

// opening bids twice the going rate. That costs nothing extra, since a ledger
// charges everyone its clearing rate and not their bid.
func (f Fees) opening(recent protocol.FeeDistribution) int64 {
	rate := int64(min(Percentiles[f.Percentile](recent), uint64(f.Cap)))
	return max(min(2*rate, f.Cap-retryHeadroom), f.Floor)
}

// NextBid returns the bid for a submission that has waited this many ledgers,
// or that a node has turned away from its queue. It may be the present one.
func (f Fees) NextBid(current Submission, waited uint32, outbid bool) int64 {
	limit := min(f.Cap, (f.Ceiling-current.ResourceFee)/2)
	// Nodes ban the exact bytes that they drop or turn away, so each attempt at the limit is a stroop lower.
	atLimit := limit - int64(current.Attempt-1)
	switch {
	case (outbid || waited >= StuckLedgers) && current.Bid*replacementFactor <= limit:
		return current.Bid * replacementFactor
	case !outbid && waited < DroppedLedgers, atLimit <= MinBid:
		return current.Bid
	case current.Bid == atLimit:
		return atLimit - 1
	}
	return atLimit
}
