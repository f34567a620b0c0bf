package sandbox

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
)

// A closedLedger never changes once it is in the history.
type closedLedger struct {
	Ledger
	hash, previousHash xdr.Hash
	// rates is the inclusion fee per operation that each lane paid.
	rates [lanes]int64
	// forcedSurge is set when SetMinimumBid raised the price, with no competing transactions.
	forcedSurge bool
	records     []*record
	events      []event
	// refunds counts the refund events so far, to number them.
	refunds uint32
	// before is what the ledger overwrote, for nodes that have not seen it yet.
	before ledger.State
}

func (l *closedLedger) header() xdr.LedgerHeader {
	return xdr.LedgerHeader{
		LedgerVersion:      protocolVersion,
		PreviousLedgerHash: l.previousHash,
		ScpValue:           xdr.StellarValue{CloseTime: xdr.TimePoint(l.ClosedAt.Unix())},
		LedgerSeq:          xdr.Uint32(l.Sequence),
		BaseFee:            baseFee,
		BaseReserve:        ledger.BaseReserve,
		MaxTxSetSize:       1000,
	}
}

// A record is an applied transaction. It is kept encoded, which gives the garbage collector less to scan.
type record struct {
	in              *closedLedger
	order           int
	hash, innerHash xdr.Hash
	successful      bool
	// statsFee is the inclusion fee as getFeeStats counts it.
	statsFee               int64
	lane                   lane
	envelope, result, meta []byte
}

// An event is a contract event where getEvents finds it.
type event struct {
	cursor   protocol.Cursor
	of       *record
	contract xdr.ContractId
	topics   [][]byte
	data     []byte
}

// Fee events sort before and after all of a ledger's transactions.
const afterAllTransactions = 1<<20 - 1

func (n *Network) addToLedger(l *closedLedger, a *appliedTransaction) {
	r := &record{
		in: l, order: len(l.records) + 1, hash: a.hash, innerHash: a.innerHash,
		successful: a.outcome.ok(), statsFee: l.rates[a.lane()] * a.operations() / int64(len(a.inner.Tx.Operations)), lane: a.lane(),
		envelope: ledger.Encode(&a.envelope),
		result:   ledger.Encode(new(a.result(a.outcome, a.feeCharged))),
		meta:     slices.Clone(ledger.Encode(&xdr.TransactionMeta{V: 4, V4: &a.meta})),
	}
	l.records = append(l.records, r)
	n.applied[r.hash], n.applied[r.innerHash] = r, r

	index := func(cursor protocol.Cursor, e xdr.ContractEvent) {
		indexed := event{cursor: cursor, of: r, contract: *e.ContractId, data: ledger.Encode(&e.Body.V0.Data)}
		for _, topic := range e.Body.V0.Topics {
			indexed.topics = append(indexed.topics, ledger.Encode(&topic))
		}
		l.events = append(l.events, indexed)
	}
	for _, fee := range a.meta.Events {
		cursor := protocol.Cursor{Ledger: l.Sequence, Event: uint32(r.order - 1)}
		if fee.Stage == xdr.TransactionEventStageTransactionEventStageAfterAllTxs {
			cursor.Tx, cursor.Event = afterAllTransactions, l.refunds
			l.refunds++
		}
		index(cursor, fee.Event)
	}
	for i, op := range a.meta.Operations {
		for j, e := range op.Events {
			index(protocol.Cursor{Ledger: l.Sequence, Tx: uint32(r.order), Op: uint32(i), Event: uint32(j)}, e)
		}
	}
}

func (n *Network) append(l *closedLedger) {
	if len(n.history) > 0 {
		l.previousHash = n.latest().hash
	}
	l.hash = sha256.Sum256(ledger.Encode(new(l.header())))
	slices.SortFunc(l.events, func(a, b event) int { return a.cursor.Cmp(b.cursor) })
	n.history = append(n.history, l)
	if len(n.history) > int(n.config.Retention) {
		for _, forgotten := range n.history[0].records {
			delete(n.applied, forgotten.hash)
			delete(n.applied, forgotten.innerHash)
		}
		n.history[0], n.history = nil, n.history[1:]
	}
}

func (n *Network) latest() *closedLedger { return n.history[len(n.history)-1] }

// A Transaction is one that a ledger included, and that paid its fee whether or not it succeeded.
type Transaction struct {
	// Hash and InnerHash are in hex, and equal unless it is a fee bump.
	Hash, InnerHash string
	Ledger          Ledger
	Successful      bool
	FeeSource       string
	FeeCharged      int64
	Envelope        xdr.TransactionEnvelope
	Result          xdr.TransactionResult
	// Events are its operations' events, without those for fees.
	Events []xdr.ContractEvent
}

// Transactions lists what was included from the given ledger on, in order.
func (n *Network) Transactions(fromLedger uint32) []Transaction {
	n.mu.RLock()
	history := slices.Clone(n.history[min(len(n.history), int(max(fromLedger, n.history[0].Sequence)-n.history[0].Sequence)):])
	n.mu.RUnlock()
	var transactions []Transaction
	for _, l := range history {
		for _, r := range l.records {
			transactions = append(transactions, r.transaction())
		}
	}
	return transactions
}

// Transaction finds an included transaction by its outer or inner hash.
func (n *Network) Transaction(hash string) (Transaction, bool) {
	var key xdr.Hash
	if xdr.SafeUnmarshalHex(hash, &key) != nil {
		return Transaction{}, false
	}
	n.mu.RLock()
	defer n.mu.RUnlock()
	if r := n.applied[key]; r != nil {
		return r.transaction(), true
	}
	return Transaction{}, false
}

func (r *record) transaction() Transaction {
	tx := Transaction{
		Hash: hex.EncodeToString(r.hash[:]), InnerHash: hex.EncodeToString(r.innerHash[:]),
		Ledger: r.in.Ledger, Successful: r.successful,
		Envelope: ledger.Decode[xdr.TransactionEnvelope](r.envelope), Result: ledger.Decode[xdr.TransactionResult](r.result),
	}
	tx.FeeSource, tx.FeeCharged = tx.Envelope.FeeAccount().ToAccountId().Address(), int64(tx.Result.FeeCharged)
	for _, op := range ledger.Decode[xdr.TransactionMeta](r.meta).V4.Operations {
		tx.Events = append(tx.Events, op.Events...)
	}
	return tx
}

// closeMeta is the whole ledger, as getLatestLedger sends it.
func (l *closedLedger) closeMeta() xdr.LedgerCloseMeta {
	meta := &xdr.LedgerCloseMetaV2{LedgerHeader: xdr.LedgerHeaderHistoryEntry{Hash: l.hash, Header: l.header()}}
	var envelopes []xdr.TransactionEnvelope
	for _, r := range l.records {
		envelopes = append(envelopes, ledger.Decode[xdr.TransactionEnvelope](r.envelope))
		meta.TxProcessing = append(meta.TxProcessing, xdr.TransactionResultMetaV1{
			Result:            xdr.TransactionResultPair{TransactionHash: r.hash, Result: ledger.Decode[xdr.TransactionResult](r.result)},
			TxApplyProcessing: ledger.Decode[xdr.TransactionMeta](r.meta),
		})
	}
	meta.TxSet = xdr.GeneralizedTransactionSet{V: 1, V1TxSet: &xdr.TransactionSetV1{
		PreviousLedgerHash: l.previousHash,
		Phases:             []xdr.TransactionPhase{{V0Components: &[]xdr.TxSetComponent{{TxsMaybeDiscountedFee: &xdr.TxSetComponentTxsMaybeDiscountedFee{Txs: envelopes}}}}},
	}}
	return xdr.LedgerCloseMeta{V: 2, V2: meta}
}
