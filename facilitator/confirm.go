package facilitator

import (
	"context"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// A proof ties a flight to the transfer that paid it.
type proof struct {
	*flight
	landing.Outcome
	freesChannel bool // the transaction is the flight's own, so its sequence number is used
}

// probe is how the follower polls while payments are awaited here, so that the
// call which shows a close also brings their proofs.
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

// confirm is the usual end of a payment: its own transaction is in the ledger
// that has just closed. It also returns the flights that need a closer look.
func (t *tracker) confirm(ctx context.Context, ledger uint32, flights []*flight) (proofs []proof, unclear []*flight) {
	t.sweepRest(ctx, ledger, flights)
	for _, f := range flights {
		if outcome := f.sweep.Judge(f.Authorization, f.submission.Hash); f.isLive() && outcome.Status == landing.Landed {
			proofs = append(proofs, proof{f, outcome, true})
			continue
		}
		if f.sweep.After <= f.sweptThrough() {
			f.watch.swept = max(f.watch.swept, f.sweep.Through)
		}
		unclear = append(unclear, f)
	}
	return proofs, unclear
}

// sweptThrough is the last ledger known not to hold the transfer of f's latest submission.
func (f *flight) sweptThrough() uint32 { return max(f.watch.swept, f.signedIn) }

// sweepRest makes one sweep for the recent flights that the probe has not covered. It goes
// back to where each one's last sweep ended, which on a lagging node is short of the latest ledger.
func (t *tracker) sweepRest(ctx context.Context, ledger uint32, flights []*flight) {
	var rest []*flight
	var transfers []stellar.Transfer
	after := ledger
	for _, f := range flights {
		known := f.sweptThrough()
		recent := f.isLive() && known < ledger && ledger <= known+maxLag
		if recent && (f.sweep.After > known || f.sweep.Through < ledger) {
			rest, transfers, after = append(rest, f), append(transfers, f.Transfer), min(after, known)
		}
	}
	if len(rest) == 0 {
		return
	}
	// Without a sweep they are merely examined one by one.
	if sweep, err := t.finder.Sweep(ctx, after, transfers); err == nil {
		for _, f := range rest {
			f.sweep = sweep
		}
	}
}
