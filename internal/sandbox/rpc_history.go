package sandbox

import (
	"cmp"
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strconv"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/toid"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
)

const (
	defaultTransactions, maxTransactions = 50, 200
	defaultEvents, maxEvents             = 100, 10_000
	maxLedgersScanned                    = 10_000
)

func (v *view) getTransaction(request protocol.GetTransactionRequest) (*protocol.GetTransactionResponse, *rpcError) {
	var hash xdr.Hash
	if len(request.Hash) != hex.EncodedLen(len(hash)) {
		return nil, rpcErrorf(rpcInvalidParams, "unexpected hash length (%d)", len(request.Hash))
	}
	if _, err := hex.Decode(hash[:], []byte(request.Hash)); err != nil {
		return nil, rpcErrorf(rpcInvalidParams, "incorrect hash: %v", err)
	}
	response := &protocol.GetTransactionResponse{
		LatestLedger: v.newest().Sequence, LatestLedgerCloseTime: v.newest().ClosedAt.Unix(),
		OldestLedger: v.oldest().Sequence, OldestLedgerCloseTime: v.oldest().ClosedAt.Unix(),
		TransactionDetails: protocol.TransactionDetails{Status: protocol.TransactionStatusNotFound},
	}
	r := v.applied[hash]
	if v.fault == WrongTransaction {
		r = v.lastSuccess()
	}
	searched := response.LatestLedger
	if v.fault == Overtaken {
		searched--
	}
	if r != nil && r.in.Sequence <= searched {
		response.TransactionDetails, response.LedgerCloseTime = v.details(r), r.in.ClosedAt.Unix()
	}
	response.TransactionHash = request.Hash
	return response, nil
}

func (v *view) lastSuccess() *record {
	for _, l := range slices.Backward(v.seen) {
		for _, r := range l.records {
			if r.successful {
				return r
			}
		}
	}
	return nil
}

func (v *view) details(r *record) protocol.TransactionDetails {
	meta := ledger.Decode[xdr.TransactionMeta](r.meta)
	rawMeta := r.meta
	if v.noEvents {
		meta.V4.DiagnosticEvents = nil
		rawMeta = ledger.Encode(&meta)
	}
	details := protocol.TransactionDetails{
		Status: protocol.TransactionStatusFailed, TransactionHash: hex.EncodeToString(r.hash[:]),
		Ledger: r.in.Sequence, ApplicationOrder: int32(r.order), FeeBump: r.hash != r.innerHash,
		EnvelopeXDR:         base64.StdEncoding.EncodeToString(r.envelope),
		ResultXDR:           base64.StdEncoding.EncodeToString(r.result),
		ResultMetaXDR:       base64.StdEncoding.EncodeToString(rawMeta),
		DiagnosticEventsXDR: base64List(meta.V4.DiagnosticEvents),
		Events:              protocol.Events{TransactionEventsXDR: base64List(meta.V4.Events)},
	}
	if r.successful {
		details.Status = protocol.TransactionStatusSuccess
	}
	for _, op := range meta.V4.Operations {
		details.Events.ContractEventsXDR = append(details.Events.ContractEventsXDR, base64List(op.Events))
	}
	return details
}

// transactionsStart returns the position just before the first transaction asked for.
func (v *view) transactionsStart(request protocol.GetTransactionsRequest) (toid.ID, *rpcError) {
	if err := request.IsValid(maxTransactions, protocol.LedgerSeqRange{FirstLedger: v.oldest().Sequence, LastLedger: v.newest().Sequence}); err != nil {
		return toid.ID{}, rpcErrorf(rpcInvalidRequest, "%v", err)
	}
	if request.StartLedger != 0 {
		return toid.ID{LedgerSequence: int32(request.StartLedger)}, nil
	}
	position, err := strconv.ParseInt(request.Pagination.Cursor, 10, 64)
	if err != nil {
		return toid.ID{}, rpcErrorf(rpcInvalidParams, "%v", err)
	}
	after := toid.Parse(position)
	if after.LedgerSequence < int32(v.oldest().Sequence) {
		return after, rpcErrorf(rpcInvalidParams, "database does not contain metadata for ledger: %d", after.LedgerSequence)
	}
	return after, nil
}

func (v *view) getTransactions(request protocol.GetTransactionsRequest) (*protocol.GetTransactionsResponse, *rpcError) {
	page := *cmp.Or(request.Pagination, &protocol.LedgerPaginationOptions{})
	after, failure := v.transactionsStart(request)
	if failure != nil {
		return nil, failure
	}
	response := &protocol.GetTransactionsResponse{
		LatestLedger: v.newest().Sequence, LatestLedgerCloseTime: v.newest().ClosedAt.Unix(),
		OldestLedger: v.oldest().Sequence, OldestLedgerCloseTime: v.oldest().ClosedAt.Unix(),
		// This is what a cursor ahead of the node gets back.
		Cursor: "0",
	}
	for _, l := range v.from(uint32(after.LedgerSequence)) {
		// As on a real node, a caller who has caught up is sent back to the start of the newest ledger.
		response.Cursor = toid.New(int32(l.Sequence), 0, 1).String()
		for _, r := range l.records {
			if int32(l.Sequence) == after.LedgerSequence && int32(r.order) <= after.TransactionOrder {
				continue
			}
			response.Transactions = append(response.Transactions, protocol.TransactionInfo{TransactionDetails: v.details(r), LedgerCloseTime: l.ClosedAt.Unix()})
			response.Cursor = toid.New(int32(l.Sequence), int32(r.order), 1).String()
			if uint(len(response.Transactions)) == cmp.Or(page.Limit, defaultTransactions) {
				return response, nil
			}
		}
	}
	return response, nil
}

func (v *view) getEvents(request protocol.GetEventsRequest) (*protocol.GetEventsResponse, *rpcError) {
	if err := request.Valid(maxEvents); err != nil {
		return nil, rpcErrorf(rpcInvalidParams, "%v", err)
	}
	matcher, err := protocol.NewEventMatcher(request.Filters)
	if err != nil {
		return nil, rpcErrorf(rpcInvalidParams, "%v", err)
	}
	page := *cmp.Or(request.Pagination, &protocol.PaginationOptions{})
	start := protocol.Cursor{Ledger: request.StartLedger}
	if page.Cursor != nil {
		start = *page.Cursor
		start.Event++
	}
	if start.Ledger < v.oldest().Sequence || start.Ledger > v.newest().Sequence {
		return nil, rpcErrorf(rpcInvalidRequest, "startLedger must be within the ledger range: %d - %d", v.oldest().Sequence, v.newest().Sequence)
	}
	end := min(start.Ledger+maxLedgersScanned, v.newest().Sequence+1)
	end = min(end, cmp.Or(request.EndLedger, end))
	last := protocol.MaxCursor
	last.Ledger = end - 1
	response := &protocol.GetEventsResponse{
		LatestLedger: v.newest().Sequence, LatestLedgerCloseTime: v.newest().ClosedAt.Unix(),
		OldestLedger: v.oldest().Sequence, OldestLedgerCloseTime: v.oldest().ClosedAt.Unix(),
		Cursor: last.String(),
	}
	if !v.noEvents {
		limit := int(cmp.Or(page.Limit, defaultEvents))
		if response.Events = v.findEvents(matcher, start, end, limit); len(response.Events) == limit {
			response.Cursor = response.Events[limit-1].ID
		}
	}
	return response, nil
}

func (v *view) findEvents(matcher protocol.EventMatcher, start protocol.Cursor, end uint32, limit int) []protocol.EventInfo {
	var found []protocol.EventInfo
	for _, l := range v.from(start.Ledger) {
		if l.Sequence >= end {
			break
		}
		for _, e := range l.events {
			if e.cursor.Cmp(start) < 0 || !matcher.Matches(xdr.ContractEventTypeContract, e.contract[:], e.topics) {
				continue
			}
			if found = append(found, e.info()); len(found) == limit {
				return found
			}
		}
	}
	return found
}

func (e event) info() protocol.EventInfo {
	info := protocol.EventInfo{
		EventType: protocol.EventTypeContract, ContractID: contractText(e.contract), ID: e.cursor.String(),
		Ledger: int32(e.cursor.Ledger), LedgerClosedAt: e.of.in.ClosedAt.UTC().Format(time.RFC3339),
		TxIndex: e.cursor.Tx, OpIndex: e.cursor.Op, TransactionHash: hex.EncodeToString(e.of.hash[:]),
		ValueXDR: base64.StdEncoding.EncodeToString(e.data),
	}
	for _, topic := range e.topics {
		info.TopicXDR = append(info.TopicXDR, base64.StdEncoding.EncodeToString(topic))
	}
	return info
}
