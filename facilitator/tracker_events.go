package facilitator

import (
	"context"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// A proven payment has its transfer on the chain.
type proven struct {
	payment *inFlight
	proof   store.Proof
}

// probe is how the follower polls while payments are awaited here. It asks for
// transfer events, so the call that shows a new ledger also brings their proofs.
func (t *tracker) probe(ctx context.Context, after uint32) (latest uint32, err error) {
	var watches []*watch
	var transfers []stellar.Transfer
	t.mu.Lock()
	for _, w := range t.watches {
		if w.awaited != nil && !w.ended {
			watches, transfers = append(watches, w), append(transfers, *w.awaited)
		}
	}
	t.mu.Unlock()
	if len(watches) == 0 {
		return 0, nil
	}

	sweep, err := t.finder.Sweep(ctx, after, transfers)
	if sweep.Through > after {
		t.mu.Lock()
		defer t.mu.Unlock()
		for _, w := range watches {
			w.sweep = sweep
		}
	}
	return sweep.Through, err
}

// proveByEvents is the usual end of a payment: the ledger that has just closed has its
// transfer event, under the hash of our own transaction. That holds for any scheme.
func (t *tracker) proveByEvents(ctx context.Context, ledger uint32, payments []*inFlight) (landed []proven, unproven []*inFlight) {
	t.sweepMissed(ctx, ledger, payments)
	for _, p := range payments {
		if outcome := p.sweep.Judge(p.authorization, p.Transaction.Hash); p.isLive() && outcome.Status == landing.Landed {
			landed = append(landed, proven{p, store.Proof{Payment: p.OpenPayment, Outcome: outcome, ByOurTransaction: true}})
			continue
		}
		if p.sweep.After <= p.sweptThrough() {
			p.progress.swept = max(p.progress.swept, p.sweep.Through)
		}
		unproven = append(unproven, p)
	}
	return landed, unproven
}

// sweepMissed fetches, in one call, the events for recent payments that probe has not covered. It goes
// back to where each one's last sweep ended, which on a lagging node is short of the latest ledger.
func (t *tracker) sweepMissed(ctx context.Context, ledger uint32, payments []*inFlight) {
	var missed []*inFlight
	var transfers []stellar.Transfer
	after := ledger
	for _, p := range payments {
		known := p.sweptThrough()
		recent := p.isLive() && known < ledger && ledger <= known+maxLag
		if recent && (p.sweep.After > known || p.sweep.Through < ledger) {
			missed, transfers, after = append(missed, p), append(transfers, p.authorization.Transfer), min(after, known)
		}
	}
	if len(missed) == 0 {
		return
	}
	// After an error they are merely examined one by one.
	if sweep, err := t.finder.Sweep(ctx, after, transfers); err == nil {
		for _, p := range missed {
			p.sweep = sweep
		}
	}
}
