package audit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

const parallelLookups = 4

// Settlements counts the payments that versions give as evidence.
type Settlements struct {
	Confirmed int `json:"confirmed"`
	// Unchecked counts, by reason, those that the network could not be asked about.
	Unchecked map[string]int `json:"unchecked"`
}

type payment struct {
	logformat.Settlement
	listing, network string
	version          int
	at               time.Time
}

func (a *auditor) notePayment(record logformat.Record) {
	settlement := record.Evidence.Settlement
	if settlement == nil {
		if record.Version == 1 {
			a.fail(CodeSettlementDisputed, record.Listing, "Version 1 names no settlement.")
		}
		return
	}
	if payee, err := stellar.ParseAddress(settlement.PayTo); err != nil || (record.Version == 1 && payee.Base().String() != record.Owner) {
		a.fail(CodeSettlementDisputed, record.Listing, "The settlement of version %d did not pay the listing's owner.", record.Version)
		return
	}
	a.payments = append(a.payments, payment{*settlement, record.Listing, record.Network, record.Version, record.CreatedAt})
}

// unchecked is a reason why the network can neither confirm nor deny a payment.
type unchecked string

func (u unchecked) Error() string { return string(u) }

func (a *auditor) checkSettlements(ctx context.Context) error {
	a.report.Settlements.Unchecked = map[string]int{}
	checkers := map[string]func(payment) error{}
	var lookups errgroup.Group
	lookups.SetLimit(parallelLookups)
	var mu sync.Mutex
	done := int64(0)
	for _, p := range a.payments {
		if checkers[p.network] == nil {
			checkers[p.network] = a.checker(ctx, p.network)
		}
		check := checkers[p.network]
		lookups.Go(func() error {
			err := check(p)
			mu.Lock()
			defer mu.Unlock()
			if reason, ok := errors.AsType[unchecked](err); ok {
				a.report.Settlements.Unchecked[string(reason)]++
			} else if err != nil {
				a.fail(CodeSettlementDisputed, p.listing, "Version %d cites transaction %.64s, but %s.", p.version, p.Transaction, err)
			} else {
				a.report.Settlements.Confirmed++
			}
			done++
			a.progress("Settlements", done, int64(len(a.payments)))
			return ctx.Err()
		})
	}
	return lookups.Wait()
}

// checker asks a network's RPC once which ledgers it still has, and returns a function
// that judges a payment: nil, unchecked, or how the network contradicts it.
func (a *auditor) checker(ctx context.Context, id string) func(payment) error {
	never := func(format string, args ...any) func(payment) error {
		reason := unchecked(fmt.Sprintf(format, args...))
		return func(payment) error { return reason }
	}
	network, err := stellar.ParseNetwork(id)
	rpc := a.RPC[id]
	if err != nil || rpc == nil {
		return never("no RPC is set for %.40s", id)
	}
	health, err := rpc.Health(ctx)
	if err != nil {
		return never("the %s RPC did not answer: %.200s", network.Name(), err)
	}
	tooOld := unchecked("the " + network.Name() + " RPC no longer has that ledger")
	finder := landing.NewFinder(rpc, network)
	return func(p payment) error {
		if p.Ledger < health.OldestLedger {
			return tooOld
		}
		tx, history, err := finder.Lookup(ctx, 0, p.Transaction)
		switch {
		case err != nil:
			return unchecked("the " + network.Name() + " RPC failed to look it up")
		case tx != nil:
			return p.matches(tx)
		case p.Ledger > history.Latest:
			return unchecked("the " + network.Name() + " RPC has not reached that ledger")
		}
		// The RPC drops old ledgers while we ask, and a reset of testnet numbers its ledgers anew.
		if now, err := rpc.Health(ctx); err != nil || p.Ledger < now.OldestLedger || p.at.Unix() < now.OldestLedgerCloseTime {
			return tooOld
		}
		return fmt.Errorf("the network has no such transaction, though its RPC holds ledger %d", p.Ledger)
	}
}

func (p payment) matches(tx *landing.Transaction) error {
	switch {
	case !tx.Succeeded:
		return errors.New("it failed")
	case !slices.ContainsFunc(tx.Transfers(), func(t stellar.Transfer) bool {
		return t.Asset.String() == p.Asset && t.To.String() == p.PayTo && t.Amount.String() == p.Amount
	}):
		return errors.New("it made no such payment")
	}
	return nil
}
