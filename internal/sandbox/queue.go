package sandbox

import (
	"bytes"
	"cmp"
	"maps"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
)

const (
	// A transaction waits this many ledgers, and once out of the queue is banned for this many.
	queueLedgers = 4
	banLedgers   = 10
	// replacementFactor is how many times the queued bid a replacement must offer.
	replacementFactor = 10
	// queueDepth is how many ledgers' worth of transactions the queue holds.
	queueDepth = 2
)

// The statuses of sendTransaction.
const (
	statusPending       = "PENDING"
	statusDuplicate     = "DUPLICATE"
	statusTryAgainLater = "TRY_AGAIN_LATER"
	statusError         = "ERROR"
)

// A load is an amount of each resource that a ledger limits.
type load struct{ bytes, writes, diskReads, instructions, classicOperations int }

func (tx *transaction) load() load {
	if tx.data == nil {
		return load{classicOperations: int(tx.operations())}
	}
	resources := &tx.data.Resources
	return load{tx.size, len(resources.Footprint.ReadWrite), tx.diskReads(), int(resources.Instructions), 0}
}

func (l load) plus(times int, other load) load {
	return load{
		l.bytes + times*other.bytes, l.writes + times*other.writes, l.diskReads + times*other.diskReads,
		l.instructions + times*other.instructions, l.classicOperations + times*other.classicOperations,
	}
}

func (l load) within(room load) bool {
	return l.bytes <= room.bytes && l.writes <= room.writes && l.diskReads <= room.diskReads &&
		l.instructions <= room.instructions && l.classicOperations <= room.classicOperations
}

func (n *Network) ledgerLimits() load {
	return load{bytes: n.config.LedgerBytes, writes: 1000, diskReads: 1000, instructions: 2 * 580_000_000, classicOperations: 1000}
}

// The queue holds at most one transaction of each source account.
type queue struct {
	bySource map[xdr.Uint256]*transaction
	// offered is the total of the fees that each fee source has offered for its queued transactions.
	offered     map[xdr.Uint256]int64
	bannedUntil map[xdr.Hash]uint32
	load        load
}

func newQueue() queue {
	return queue{bySource: map[xdr.Uint256]*transaction{}, offered: map[xdr.Uint256]int64{}, bannedUntil: map[xdr.Hash]uint32{}}
}

func (q *queue) add(tx *transaction) {
	q.bySource[*tx.source.Ed25519] = tx
	q.offered[*tx.feeSource.Ed25519] += tx.fee()
	q.load = q.load.plus(1, tx.load())
}

func (q *queue) remove(tx *transaction) {
	delete(q.bySource, *tx.source.Ed25519)
	q.offered[*tx.feeSource.Ed25519] -= tx.fee()
	q.load = q.load.plus(-1, tx.load())
}

func (q *queue) evict(tx *transaction, latest uint32) {
	q.remove(tx)
	q.bannedUntil[tx.hash] = latest + banLedgers
}

// byBid lists the queue, highest bid first. Ties are broken by hash, which is as good as random.
func (q *queue) byBid() []*transaction {
	return slices.SortedFunc(maps.Values(q.bySource), func(a, b *transaction) int {
		return cmp.Or(cmp.Compare(b.bid(), a.bid()), bytes.Compare(a.hash[:], b.hash[:]))
	})
}

// age drops what has waited too long and lifts old bans, after a ledger has closed.
func (q *queue) age(latest uint32) {
	for _, tx := range q.bySource {
		if latest-tx.queuedAt >= queueLedgers {
			q.evict(tx, latest)
		}
	}
	maps.DeleteFunc(q.bannedUntil, func(_ xdr.Hash, until uint32) bool { return until <= latest })
}

// An admission is the answer to a submission. The result is set for statusError.
type admission struct {
	status string
	result xdr.TransactionResult
}

func refusal(tx *transaction, v txResult, fee int64) admission {
	return admission{statusError, tx.result(v, fee)}
}

// next is the ledger that the queue checks bounds against. Core assumes that it closes within two ledger intervals.
func (n *Network) next(after *closedLedger) nextLedger {
	return nextLedger{after.Sequence + 1, after.ClosedAt.Unix(), after.ClosedAt.Add(2 * n.targetTime()).Unix()}
}

func (n *Network) admit(tx *transaction) admission {
	q, latest := &n.queue, n.latest()
	if _, banned := q.bannedUntil[tx.hash]; banned {
		return admission{status: statusTryAgainLater}
	}
	queued := q.bySource[*tx.source.Ed25519]
	if queued != nil {
		if refused := checkReplacement(tx, queued); refused != nil {
			return *refused
		}
	}
	if v := tx.check(n.state, n.next(latest)); !v.ok() {
		return refusal(tx, v, tx.feeAt(baseFee))
	}
	offered := q.offered[*tx.feeSource.Ed25519]
	if queued != nil && queued.feeSource.Equals(tx.feeSource) {
		offered -= queued.fee()
	}
	if n.state[ledger.IDOf(ledger.AccountKey(tx.feeSource))].Spendable()-offered < tx.fee() {
		return refusal(tx, txResult{code: xdr.TransactionResultCodeTxInsufficientBalance, outer: true}, tx.feeAt(baseFee))
	}
	tx.queuedAt = latest.Sequence
	if queued != nil {
		// Core counts age by source account, so a replacement has only the ledgers that were left.
		tx.queuedAt = queued.queuedAt
		q.remove(queued)
	} else if refused := n.makeRoom(tx); refused != nil {
		q.bannedUntil[tx.hash] = latest.Sequence + banLedgers
		return *refused
	}
	q.add(tx)
	return admission{status: statusPending}
}

// checkReplacement returns nil if tx may replace the transaction that its source already has queued.
func checkReplacement(tx, queued *transaction) *admission {
	switch needed := replacementFactor * queued.bid(); {
	case tx.hash == queued.hash || tx.hash == queued.innerHash:
		return &admission{status: statusDuplicate}
	case tx.inner.Tx.SeqNum < queued.inner.Tx.SeqNum:
		return new(refusal(tx, txResult{code: xdr.TransactionResultCodeTxBadSeq, outer: true}, tx.feeAt(baseFee)))
	case tx.bump == nil || tx.inner.Tx.SeqNum > queued.inner.Tx.SeqNum:
		return &admission{status: statusTryAgainLater}
	case tx.bid() < needed:
		return new(feeTooLow(tx, tx.feeAt(needed)))
	default:
		return nil
	}
}

// feeTooLow refuses a transaction, and names the total fee that would have been accepted.
func feeTooLow(tx *transaction, needed int64) admission {
	return refusal(tx, txResult{code: xdr.TransactionResultCodeTxInsufficientFee, outer: true}, needed)
}

// makeRoom evicts lower bids from a full queue, or says why it cannot.
func (n *Network) makeRoom(tx *transaction) *admission {
	room, wanted := load{}.plus(queueDepth, n.ledgerLimits()), n.queue.load.plus(1, tx.load())
	if wanted.within(room) {
		return nil
	}
	var evicted []*transaction
	for _, other := range slices.Backward(n.queue.byBid()) {
		if other.lane() != tx.lane() {
			continue
		}
		if other.bid() >= tx.bid() {
			return new(feeTooLow(tx, tx.feeAt(other.bid())+1))
		}
		evicted = append(evicted, other)
		if wanted = wanted.plus(-1, other.load()); wanted.within(room) {
			for _, lower := range evicted {
				n.queue.evict(lower, n.latest().Sequence)
			}
			return nil
		}
	}
	return &admission{status: statusTryAgainLater}
}

// Queued is the number of transactions waiting for a ledger.
func (n *Network) Queued() int {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return len(n.queue.bySource)
}

// DropQueue forgets every waiting transaction, as a node that restarts does.
func (n *Network) DropQueue() {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, tx := range n.queue.bySource {
		n.queue.remove(tx)
	}
}

// SetMinimumBid imitates a market so busy that contract calls bidding less
// per operation are never included. Fee statistics show it from the next close.
func (n *Network) SetMinimumBid(stroops int64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.minimumBid = max(stroops, baseFee)
}
