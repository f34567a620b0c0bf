package facilitator

import (
	"cmp"
	"context"
	"math/big"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/sdk/stellar"
)

// toleratedLag is how far behind, in ledgers, a node may be and still pass a payment. The
// nodes behind one URL are at times this far apart, and the ledger has the last word anyway.
const toleratedLag = 5

// reusableSimulations is many ledgers' worth of payments.
const reusableSimulations = 4096

// An assessment is what is kept of a simulation that passed every rule.
type assessment struct {
	resources xdr.SorobanTransactionData
	bid       int64
	balance   *big.Int // the payer's; nil if unknown
	ledger    uint32   // that it ran against
	latest    uint32   // that any node had shown by then
	at        time.Time
}

// shareOf says whose turn a payment takes.
func shareOf(caller access.Caller, p *rules.Payment) fair.Share {
	return caller.Share(p.To.Base().String())
}

// reuse returns, once, the assessment that Verify made of the same envelope and
// terms, if it is less than a ledger old and the payment's expiry still passes.
func (n *network) reuse(p *rules.Payment) *assessment {
	digest := string(p.Digest())
	a, ok := n.verified.Peek(digest)
	if !ok || !n.verified.Remove(digest) {
		return nil
	}
	latest := max(n.follower.Latest(), a.latest)
	if time.Since(a.at) >= n.follower.Interval() || latest > a.latest+1 || n.checkExpiry(p, latest) != nil {
		return nil
	}
	p.Since = a.ledger
	return a
}

func (n *network) checkExpiry(p *rules.Payment, latest uint32) error {
	return cmp.Or(n.policy.CheckTimeLeft(p, latest), n.policy.CheckLifetime(p, latest, n.follower.Interval()))
}

// assess applies the rules that depend on the state of the chain.
func (n *network) assess(ctx context.Context, p *rules.Payment) (*assessment, error) {
	latest := n.follower.Latest()
	if err := n.policy.CheckTimeLeft(p, latest); err != nil {
		return nil, err
	}
	if err := n.policy.CheckSignature(p); err != nil {
		return nil, err
	}

	simulation, err := n.rpc.AtLeast(latest-min(latest, toleratedLag)).Simulate(ctx, p.Envelope(), protocol.AuthModeEnforce)
	if err == nil && simulation.Error != "" && simulation.LatestLedger < latest {
		// That node may not have seen the payer's account opened or funded.
		simulation, err = n.rpc.AtLeast(latest).Simulate(ctx, p.Envelope(), protocol.AuthModeEnforce)
	}
	if err != nil {
		return nil, err
	}
	a := &assessment{bid: n.sponsor.Bid(), ledger: simulation.LatestLedger, latest: max(latest, simulation.LatestLedger), at: time.Now()}
	p.Since, latest = a.ledger, a.latest
	if err := n.policy.CheckTimeLeft(p, latest); err != nil {
		return nil, err
	}
	if simulation.Error != "" {
		// Unreadable diagnostics only make the diagnosis less exact.
		diagnostics, _ := stellar.DecodeAll[xdr.DiagnosticEvent](simulation.EventsXDR)
		refusal, _ := n.diagnose(ctx, p.Transfer, rules.Failure{Text: simulation.Error, Diagnostics: diagnostics})
		return nil, refusal
	}

	if a.resources, err = n.price(&simulation, a.bid); err != nil {
		return nil, err
	}
	if err := n.policy.CheckLifetime(p, latest, n.follower.Interval()); err != nil {
		return nil, err
	}
	if err := n.policy.CheckEffects(p, &simulation, a.resources); err != nil {
		return nil, err
	}
	a.balance = n.policy.PayerBalance(p, &simulation)
	n.follower.Wake()
	return a, nil
}

// price returns the resources to declare for a call that has been simulated, if their fee is within the ceiling.
func (n *network) price(simulation *protocol.SimulateTransactionResponse, bid int64) (xdr.SorobanTransactionData, error) {
	resources, err := rules.Resources(simulation)
	if err != nil {
		return resources, err
	}
	fees := n.sponsor.Fees
	if fee := sponsor.Total(int64(resources.ResourceFee), bid); fee > fees.Ceiling {
		return resources, rules.Refuse(rules.CodeFeeExceedsMaximum, "The network fee would be %d stroops, and this facilitator pays at most %d.", fee, fees.Ceiling)
	}
	resources.ResourceFee = xdr.Int64(fees.WithHeadroom(int64(resources.ResourceFee)))
	return resources, nil
}
