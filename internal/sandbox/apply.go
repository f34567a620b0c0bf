package sandbox

import (
	"crypto/sha256"
	"sync"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

// An appliedTransaction is a transaction and what it did.
type appliedTransaction struct {
	*transaction
	outcome    txResult
	feeCharged int64
	meta       xdr.TransactionMetaV4
	// topUps are entries that the call only read, with the longer lifetimes that it paid for.
	// Core applies them at the ledger's end, so every call in that ledger pays for the same extension.
	topUps []*ledger.Entry
}

// apply runs a transaction whose fee has been taken. It uses up the sequence number even if it fails.
func (n *Network) apply(draft *ledger.Draft, tx *transaction, fee int64) *appliedTransaction {
	a := &appliedTransaction{transaction: tx, feeCharged: fee}
	a.meta.Events = append(a.meta.Events, n.feeEvent(xdr.TransactionEventStageTransactionEventStageBeforeAllTxs, tx.feeSource, fee))
	var refund int64
	if tx.data != nil {
		refund = tx.refundableFee()
	}
	if a.outcome.code = a.takeSequence(draft); a.outcome.ok() {
		if tx.data != nil {
			refund -= n.applyCall(draft, a)
		} else {
			n.applyClassic(draft, a)
		}
	}
	if refund > 0 {
		addXLM(draft, tx.feeSource, refund)
		a.feeCharged -= refund
		a.meta.Events = append(a.meta.Events, n.feeEvent(xdr.TransactionEventStageTransactionEventStageAfterAllTxs, tx.feeSource, -refund))
	}
	return a
}

// takeSequence can still fail, because an earlier transaction of the same ledger may have changed the source.
func (a *appliedTransaction) takeSequence(draft *ledger.Draft) xdr.TransactionResultCode {
	source := draft.Edit(ledger.AccountKey(a.source))
	if source == nil {
		return xdr.TransactionResultCodeTxNoAccount
	}
	if !a.isNextSequence(source.Data.Account.SeqNum) {
		return xdr.TransactionResultCodeTxBadSeq
	}
	source.Data.Account.SeqNum = a.inner.Tx.SeqNum
	source.Extend().Ext.V3.SeqLedger = xdr.Uint32(draft.Sequence)
	nested := draft.Nested()
	nested.Put(source)
	a.meta.TxChangesBefore = draft.Merge(nested)
	return xdr.TransactionResultCodeTxSuccess
}

func (n *Network) feeEvent(stage xdr.TransactionEventStage, payer xdr.AccountId, fee int64) xdr.TransactionEvent {
	return xdr.TransactionEvent{Stage: stage, Event: soroban.NewEvent(
		xdr.ContractEventTypeContract, &n.xlm, scval.Amount(fee), scval.Symbol("fee"), scval.Address(scval.Account(payer)))}
}

// applyCall runs a Soroban operation, and returns how much of the refundable fee it used.
func (n *Network) applyCall(draft *ledger.Draft, a *appliedTransaction) int64 {
	op := a.inner.Tx.Operations[0]
	nested := draft.Nested()
	outcome := n.host.Apply(nested, soroban.Invocation{Operation: op.Body, Source: a.sourceOf(op)}, a.data, a.refundableFee())

	result := &xdr.InvokeHostFunctionResult{Code: outcome.Code}
	a.outcome.operations = []xdr.OperationResult{hostResult(op, result)}
	a.meta.SorobanMeta = &xdr.SorobanTransactionMetaV2{Ext: xdr.SorobanTransactionMetaExt{V: 1, V1: &xdr.SorobanTransactionMetaExtV1{
		TotalNonRefundableResourceFeeCharged: xdr.Int64(a.resourceFee() - a.refundableFee()),
		TotalRefundableResourceFeeCharged:    xdr.Int64(outcome.RefundableFee),
		RentFeeCharged:                       xdr.Int64(outcome.RentFee),
	}}}
	a.meta.DiagnosticEvents = outcome.Diagnostics
	if outcome.Failure != nil {
		a.meta.DiagnosticEvents = append(a.meta.DiagnosticEvents,
			coreDiagnostic(scval.Void(), scval.Symbol("host_fn_failed"), scval.Error(outcome.Failure.Cause)))
	}
	a.meta.DiagnosticEvents = append(a.meta.DiagnosticEvents, coreMetrics()...)
	if outcome.Code != xdr.InvokeHostFunctionResultCodeInvokeHostFunctionSuccess {
		a.outcome.code = xdr.TransactionResultCodeTxFailed
		return 0
	}
	events := outcome.Events()
	result.Success = new(xdr.Hash(sha256.Sum256(ledger.Encode(&xdr.InvokeHostFunctionSuccessPreImage{ReturnValue: outcome.Value, Events: events}))))
	for _, key := range a.data.Resources.Footprint.ReadOnly {
		if extended := nested.Undo(ledger.IDOf(key)); extended != nil {
			a.topUps = append(a.topUps, extended)
		}
	}
	a.meta.SorobanMeta.ReturnValue = &outcome.Value
	a.meta.Operations = []xdr.OperationMetaV2{{Changes: draft.Merge(nested), Events: events}}
	return outcome.RefundableFee
}

// hostResult is a Soroban operation's result. Extending and restoring have codes of their own for the two ways in which they can fail.
func hostResult(op xdr.Operation, invoked *xdr.InvokeHostFunctionResult) xdr.OperationResult {
	var extended xdr.ExtendFootprintTtlResult
	var restored xdr.RestoreFootprintResult
	if invoked.Code == xdr.InvokeHostFunctionResultCodeInvokeHostFunctionInsufficientRefundableFee {
		extended.Code = xdr.ExtendFootprintTtlResultCodeExtendFootprintTtlInsufficientRefundableFee
		restored.Code = xdr.RestoreFootprintResultCodeRestoreFootprintInsufficientRefundableFee
	} else if invoked.Code != xdr.InvokeHostFunctionResultCodeInvokeHostFunctionSuccess {
		extended.Code = xdr.ExtendFootprintTtlResultCodeExtendFootprintTtlResourceLimitExceeded
		restored.Code = xdr.RestoreFootprintResultCodeRestoreFootprintResourceLimitExceeded
	}
	// Only the arm that Type names is ever encoded.
	return xdr.OperationResult{Tr: &xdr.OperationResultTr{
		Type: op.Body.Type, InvokeHostFunctionResult: invoked, ExtendFootprintTtlResult: &extended, RestoreFootprintResult: &restored,
	}}
}

func coreDiagnostic(data xdr.ScVal, topics ...xdr.ScVal) xdr.DiagnosticEvent {
	return xdr.DiagnosticEvent{Event: soroban.NewEvent(xdr.ContractEventTypeDiagnostic, nil, data, topics...)}
}

// coreMetrics end every call's diagnostics. Ours are all zero; they are there to give replies their real shape and size.
var coreMetrics = sync.OnceValue(func() (events []xdr.DiagnosticEvent) {
	for _, name := range []string{
		"read_entry", "write_entry", "ledger_read_byte", "ledger_write_byte", "read_key_byte", "write_key_byte",
		"read_data_byte", "write_data_byte", "read_code_byte", "write_code_byte", "emit_event", "emit_event_byte",
		"cpu_insn", "mem_byte", "invoke_time_nsecs", "max_rw_key_byte", "max_rw_data_byte", "max_rw_code_byte", "max_emit_event_byte",
	} {
		events = append(events, coreDiagnostic(scval.U64(0), scval.Symbol("core_metrics"), scval.Symbol(name)))
	}
	return events
})

// applyClassic runs every operation, and keeps their effects only if all succeed.
func (n *Network) applyClassic(draft *ledger.Draft, a *appliedTransaction) {
	all := draft.Nested()
	var metas []xdr.OperationMetaV2
	for _, op := range a.inner.Tx.Operations {
		c := &classicOperation{host: n.host, draft: all.Nested(), source: a.sourceOf(op)}
		result, ok := c.run(op)
		a.outcome.operations = append(a.outcome.operations, result)
		if ok {
			metas = append(metas, xdr.OperationMetaV2{Changes: all.Merge(c.draft), Events: c.events})
		} else {
			a.outcome.code = xdr.TransactionResultCodeTxFailed
		}
	}
	if a.outcome.ok() {
		draft.Merge(all)
		a.meta.Operations = metas
	}
}
