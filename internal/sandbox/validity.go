package sandbox

import (
	"bytes"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

// Limits on one contract call.
const (
	maxTransactionBytes = 132_096
	maxDiskReads        = 200
	maxWrites           = 200
)

// A nextLedger is the ledger that a transaction would go into.
type nextLedger struct {
	sequence uint32
	// Its close time lies between these two, in Unix seconds.
	earliest, latest int64
}

// check decides whether core would let the transaction into a ledger. It runs no operation.
func (tx *transaction) check(state ledger.Reader, at nextLedger) txResult {
	if tx.bump != nil {
		if code := tx.checkBump(state); code != xdr.TransactionResultCodeTxSuccess {
			return txResult{code: code, outer: true}
		}
	}
	for _, code := range []xdr.TransactionResultCode{tx.checkWellFormed(), tx.checkBounds(at)} {
		if code != xdr.TransactionResultCodeTxSuccess {
			return txResult{code: code}
		}
	}
	source := state.Get(ledger.IDOf(ledger.AccountKey(tx.source)))
	signatures := newSignatures(tx.innerHash, tx.inner.Signatures)
	switch {
	case tx.bump == nil && tx.bid() < baseFee:
		return txResult{code: xdr.TransactionResultCodeTxInsufficientFee}
	case source == nil:
		return txResult{code: xdr.TransactionResultCodeTxNoAccount}
	case !tx.isNextSequence(source.Data.Account.SeqNum):
		return txResult{code: xdr.TransactionResultCodeTxBadSeq}
	case !signatures.meetThreshold(source.Data.Account, xdr.ThresholdIndexesThresholdLow):
		return txResult{code: xdr.TransactionResultCodeTxBadAuth}
	case tx.bump == nil && source.Spendable() < tx.fee():
		return txResult{code: xdr.TransactionResultCodeTxInsufficientBalance}
	default:
		return tx.checkOperations(state, signatures)
	}
}

func (tx *transaction) checkBump(state ledger.Reader) xdr.TransactionResultCode {
	payer := state.Get(ledger.IDOf(ledger.AccountKey(tx.feeSource)))
	signatures := newSignatures(tx.hash, tx.bump.Signatures)
	innerBid := (int64(tx.inner.Tx.Fee) - tx.resourceFee()) / (tx.operations() - 1)
	switch {
	case tx.fee() < 0 || tx.resourceFee() < 0:
		return xdr.TransactionResultCodeTxMalformed
	case tx.bid() < max(baseFee, innerBid):
		return xdr.TransactionResultCodeTxInsufficientFee
	case payer == nil:
		return xdr.TransactionResultCodeTxNoAccount
	case !signatures.meetThreshold(payer.Data.Account, xdr.ThresholdIndexesThresholdLow):
		return xdr.TransactionResultCodeTxBadAuth
	case payer.Spendable() < tx.fee():
		return xdr.TransactionResultCodeTxInsufficientBalance
	case !signatures.allUsed():
		return xdr.TransactionResultCodeTxBadAuthExtra
	default:
		return xdr.TransactionResultCodeTxSuccess
	}
}

func (tx *transaction) checkWellFormed() xdr.TransactionResultCode {
	body := &tx.inner.Tx
	callsContract := slices.ContainsFunc(body.Operations, soroban.Runs)
	switch {
	case len(body.Operations) == 0:
		return xdr.TransactionResultCodeTxMissingOperation
	case callsContract != (tx.data != nil), callsContract && len(body.Operations) > 1, tx.resourceFee() < 0:
		return xdr.TransactionResultCodeTxMalformed
	case callsContract && !tx.validResources():
		return xdr.TransactionResultCodeTxSorobanInvalid
	case body.Cond.V2 != nil && (body.Cond.V2.MinSeqAge != 0 || body.Cond.V2.MinSeqLedgerGap != 0 || len(body.Cond.V2.ExtraSigners) > 0):
		return xdr.TransactionResultCodeTxNotSupported
	default:
		return xdr.TransactionResultCodeTxSuccess
	}
}

func (tx *transaction) validResources() bool {
	body, footprint := &tx.inner.Tx, &tx.data.Resources.Footprint
	keys := map[ledger.ID]bool{}
	for _, key := range slices.Concat(footprint.ReadOnly, footprint.ReadWrite) {
		keys[ledger.IDOf(key)] = true
	}
	opSource := body.Operations[0].SourceAccount
	return body.Memo.Type == xdr.MemoTypeMemoNone &&
		body.SourceAccount.Med25519 == nil && (opSource == nil || opSource.Med25519 == nil) &&
		len(keys) == len(footprint.ReadOnly)+len(footprint.ReadWrite) &&
		tx.data.Resources.Instructions <= soroban.MaxInstructions &&
		tx.size <= maxTransactionBytes && tx.diskReads() <= maxDiskReads && len(footprint.ReadWrite) <= maxWrites &&
		tx.resourceFee() <= tx.fee() && tx.refundableFee() >= 0
}

// checkBounds treats the latest time as inclusive and the latest ledger as exclusive. Zero is no bound.
func (tx *transaction) checkBounds(at nextLedger) xdr.TransactionResultCode {
	var times xdr.TimeBounds
	var ledgers xdr.LedgerBounds
	if bounds := tx.envelope.TimeBounds(); bounds != nil {
		times = *bounds
	}
	if bounds := tx.envelope.LedgerBounds(); bounds != nil {
		ledgers = *bounds
	}
	switch {
	case times.MinTime > xdr.TimePoint(at.earliest), uint32(ledgers.MinLedger) > at.sequence:
		return xdr.TransactionResultCodeTxTooEarly
	case times.MaxTime != 0 && times.MaxTime < xdr.TimePoint(at.latest), ledgers.MaxLedger != 0 && uint32(ledgers.MaxLedger) <= at.sequence:
		return xdr.TransactionResultCodeTxTooLate
	default:
		return xdr.TransactionResultCodeTxSuccess
	}
}

// isNextSequence reports whether the transaction may come next for an account at the given sequence.
func (tx *transaction) isNextSequence(current xdr.SequenceNumber) bool {
	sequence := tx.inner.Tx.SeqNum
	if least := tx.envelope.MinSeqNum(); least != nil {
		return xdr.SequenceNumber(*least) <= current && current < sequence
	}
	return sequence == current+1
}

func (tx *transaction) checkOperations(state ledger.Reader, signatures *signatures) txResult {
	var v txResult
	for _, op := range tx.inner.Tx.Operations {
		// An account that does not exist yet signs with its own key.
		account := ledger.NewAccount(tx.sourceOf(op), 0, 0)
		if existing := state.Get(ledger.IDOf(account.Key())); existing != nil {
			account = existing
		}
		result, supported := successResult(op)
		switch {
		case !supported:
			v.code, result = xdr.TransactionResultCodeTxFailed, xdr.OperationResult{Code: xdr.OperationResultCodeOpNotSupported}
		case !signatures.meetThreshold(account.Data.Account, threshold(op)):
			v.code, result = xdr.TransactionResultCodeTxFailed, xdr.OperationResult{Code: xdr.OperationResultCodeOpBadAuth}
		case tx.misstatesLifetimes(op):
			v.code = xdr.TransactionResultCodeTxFailed
			result.Tr.ExtendFootprintTtlResult.Code = xdr.ExtendFootprintTtlResultCodeExtendFootprintTtlMalformed
			result.Tr.RestoreFootprintResult.Code = xdr.RestoreFootprintResultCodeRestoreFootprintMalformed
		}
		v.operations = append(v.operations, result)
	}
	if v.ok() && !signatures.allUsed() {
		return txResult{code: xdr.TransactionResultCodeTxBadAuthExtra}
	}
	return v
}

// misstatesLifetimes reports whether an extension or a restoration has keys in the wrong list, or asks for too long a life.
func (tx *transaction) misstatesLifetimes(op xdr.Operation) bool {
	if extend := op.Body.ExtendFootprintTtlOp; extend != nil {
		return len(tx.data.Resources.Footprint.ReadWrite) > 0 || extend.ExtendTo >= soroban.MaxLifetime
	}
	return op.Body.RestoreFootprintOp != nil && len(tx.data.Resources.Footprint.ReadOnly) > 0
}

func threshold(op xdr.Operation) xdr.ThresholdIndexes {
	options := op.Body.SetOptionsOp
	switch {
	case op.Body.Type == xdr.OperationTypeBumpSequence, op.Body.ExtendFootprintTtlOp != nil, op.Body.RestoreFootprintOp != nil:
		return xdr.ThresholdIndexesThresholdLow
	case op.Body.Type == xdr.OperationTypeAccountMerge, options != nil && changesControl(options):
		return xdr.ThresholdIndexesThresholdHigh
	default:
		return xdr.ThresholdIndexesThresholdMed
	}
}

func changesControl(o *xdr.SetOptionsOp) bool {
	return o.Signer != nil || o.MasterWeight != nil || o.LowThreshold != nil || o.MedThreshold != nil || o.HighThreshold != nil
}

// signatures tracks which of an envelope's signatures were needed, since core refuses a transaction with one to spare.
type signatures struct {
	hash xdr.Hash
	list []xdr.DecoratedSignature
	used []bool
}

func newSignatures(hash xdr.Hash, list []xdr.DecoratedSignature) *signatures {
	return &signatures{hash: hash, list: list, used: make([]bool, len(list))}
}

// meetThreshold reports whether the signatures carry enough weight for the account, and marks those that it counted.
func (s *signatures) meetThreshold(account *xdr.AccountEntry, level xdr.ThresholdIndexes) bool {
	signers := ledger.Signers(account)
	var total uint32
	for i, signature := range s.list {
		for key, weight := range signers {
			if !bytes.HasSuffix(key[:], signature.Hint[:]) || !ledger.Verify(key, s.hash[:], signature.Signature) {
				continue
			}
			s.used[i] = true
			delete(signers, key)
			if total += weight; total >= uint32(account.Thresholds[level]) {
				return true
			}
		}
	}
	return false
}

func (s *signatures) allUsed() bool { return !slices.Contains(s.used, false) }
