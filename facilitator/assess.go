package facilitator

import (
	"context"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/stellar"
)

// toleratedLag is how far behind, in ledgers, a node may be and still simulate.
// Nodes behind one load balancer rarely close a ledger at the same moment.
const toleratedLag = 2

// An assessment is a simulation that passed every rule.
type assessment struct {
	simulation protocol.SimulateTransactionResponse
	resources  xdr.SorobanTransactionData
	bid        int64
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

	a := &assessment{bid: n.sponsor.Bid()}
	var err error
	a.simulation, err = n.rpc.AtLeast(latest-min(latest, toleratedLag)).Simulate(ctx, p.Envelope(), protocol.AuthModeEnforce)
	if err != nil {
		return nil, err
	}
	p.Since, latest = a.simulation.LatestLedger, max(latest, a.simulation.LatestLedger)
	if err := n.policy.CheckTimeLeft(p, latest); err != nil {
		return nil, err
	}
	if a.simulation.Error != "" {
		// Unreadable diagnostics only make the diagnosis less exact.
		diagnostics, _ := stellar.DecodeAll[xdr.DiagnosticEvent](a.simulation.EventsXDR)
		refusal, _ := n.diagnose(ctx, p.Transfer, rules.Failure{Text: a.simulation.Error, Diagnostics: diagnostics})
		return nil, refusal
	}

	if a.resources, err = rules.Resources(&a.simulation); err != nil {
		return nil, err
	}
	if fee, ceiling := sponsor.Total(int64(a.resources.ResourceFee), a.bid), n.sponsor.Fees.Ceiling; fee > ceiling {
		return nil, rules.Refuse(rules.CodeFeeExceedsMaximum, "The network fee would be %d stroops, and this facilitator pays at most %d.", fee, ceiling)
	}
	if err := n.policy.CheckLifetime(p, latest, n.follower.Interval()); err != nil {
		return nil, err
	}
	return a, n.policy.CheckEffects(p, &a.simulation, a.resources)
}
