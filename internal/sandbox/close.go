package sandbox

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
)

// CloseLedger applies what fits from the queue, and returns the new ledger.
func (n *Network) CloseLedger() Ledger {
	closed, traffic := n.closeLedger()
	if traffic != nil {
		traffic.send(n)
	}
	return closed
}

// CloseLedgers closes several ledgers, and returns the last.
func (n *Network) CloseLedgers(count int) Ledger {
	for range count {
		n.CloseLedger()
	}
	return n.Latest()
}

func (n *Network) closeLedger() (Ledger, *traffic) {
	n.mu.Lock()
	defer n.mu.Unlock()
	previous := n.latest()
	l := &closedLedger{Ledger: Ledger{previous.Sequence + 1, time.Now().Add(n.clockOffset)}, before: ledger.State{}}
	if l.ClosedAt.Before(previous.ClosedAt) {
		l.ClosedAt = previous.ClosedAt
	}
	chosen := n.selectTransactions(l)

	// Core takes every fee before it runs anything.
	draft := ledger.NewDraft(n.state, l.Sequence)
	draft.ClosedAt = l.ClosedAt
	for _, tx := range chosen {
		addXLM(draft, tx.feeSource, -tx.feeAt(l.rates[tx.lane()]))
	}
	var topUps []*ledger.Entry
	for _, tx := range chosen {
		a := n.apply(draft, tx, tx.feeAt(l.rates[tx.lane()]))
		topUps = append(topUps, a.topUps...)
		n.addToLedger(l, a)
		n.queue.evict(tx, l.Sequence)
	}
	for _, topUp := range topUps {
		id := ledger.IDOf(topUp.Key())
		draft.Set(id, draft.Get(id).WithLifetime(max(draft.Get(id).LiveUntil, topUp.LiveUntil)))
	}
	n.fundScheduled(draft)
	for _, change := range draft.Changes {
		l.before[change.ID] = change.Before
	}
	n.commit(draft)
	n.append(l)
	n.queue.age(l.Sequence)
	close(n.closed)
	n.closed = make(chan struct{})
	return l.Ledger, n.traffic
}

// selectTransactions fills a ledger with the highest bids, in the order to apply them, and sets its prices.
// When some do not fit, all in their lane pay the lowest bid that did.
func (n *Network) selectTransactions(l *closedLedger) []*transaction {
	var chosen []*transaction
	var used load
	l.rates, l.forcedSurge = [lanes]int64{classicLane: baseFee, contractLane: n.minimumBid}, n.minimumBid > baseFee
	lowest, full := l.rates, map[lane]bool{}
	for _, tx := range n.queue.byBid() {
		lane := tx.lane()
		switch wanted := used.plus(1, tx.load()); {
		case !tx.check(n.state, nextLedger{l.Sequence, l.ClosedAt.Unix(), l.ClosedAt.Unix()}).ok():
			n.queue.evict(tx, l.Sequence)
		case tx.bid() < l.rates[lane]:
		case !wanted.within(n.ledgerLimits()):
			full[lane] = true
		default:
			chosen, used, lowest[lane] = append(chosen, tx), wanted, tx.bid()
		}
	}
	for lane := range full {
		l.rates[lane] = lowest[lane]
	}
	slices.SortFunc(chosen, func(a, b *transaction) int {
		return cmp.Or(cmp.Compare(a.lane(), b.lane()), bytes.Compare(a.hash[:], b.hash[:]))
	})
	return chosen
}

// addXLM changes the balance of an account, unless it has been merged away.
func addXLM(draft *ledger.Draft, id xdr.AccountId, stroops int64) {
	if account := draft.Edit(ledger.AccountKey(id)); account != nil {
		account.Data.Account.Balance += xdr.Int64(stroops)
		draft.Put(account)
	}
}
