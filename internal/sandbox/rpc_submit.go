package sandbox

import (
	"cmp"
	"encoding"
	"encoding/hex"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

func (v *view) simulateTransaction(request protocol.SimulateTransactionRequest) (*protocol.SimulateTransactionResponse, *rpcError) {
	invocation, err := invocationIn(request)
	if err != nil {
		return &protocol.SimulateTransactionResponse{Error: err.Error()}, nil
	}
	latest := v.newest().Sequence
	if v.fault == Overloaded {
		return &protocol.SimulateTransactionResponse{Error: "preflight queue full", LatestLedger: latest}, nil
	}
	simulation := v.host.Simulate(v, latest, v.newest().ClosedAt, invocation)
	response := SimulationReply(simulation, latest)
	if v.noEvents {
		response.EventsXDR = nil
		if simulation.Failure != nil {
			response.Error = simulation.Failure.Headline() + "\nDebugInfo not available\n"
		}
	}
	return response, nil
}

// SimulationReply is a simulation as simulateTransaction reports it.
func SimulationReply(simulation *soroban.Simulation, latest uint32) *protocol.SimulateTransactionResponse {
	response := &protocol.SimulateTransactionResponse{EventsXDR: base64List(simulation.Diagnostics), LatestLedger: latest}
	if simulation.Failure != nil {
		response.Error = simulation.Failure.Text()
		return response
	}
	response.TransactionDataXDR, response.MinResourceFee = ledger.Base64(&simulation.Data), int64(simulation.Data.ResourceFee)
	if !simulation.Invoked {
		return response
	}
	response.Results = []protocol.SimulateHostFunctionResult{{
		AuthXDR: new(base64List(simulation.Auth)), ReturnValueXDR: new(ledger.Base64(&simulation.Value)),
	}}
	for _, change := range simulation.Changes {
		reported := protocol.LedgerEntryChange{
			Type:     protocol.LedgerEntryChangeTypeCreated,
			KeyXDR:   ledger.Base64(new(change.After.Key())),
			AfterXDR: new(ledger.Base64(&change.After.LedgerEntry)),
		}
		if change.Before != nil {
			reported.Type, reported.BeforeXDR = protocol.LedgerEntryChangeTypeUpdated, new(ledger.Base64(&change.Before.LedgerEntry))
		}
		response.StateChanges = append(response.StateChanges, reported)
	}
	return response
}

func base64List[Value encoding.BinaryMarshaler](values []Value) []string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = ledger.Base64(value)
	}
	return texts
}

// A requestError is why a simulation did not start, in the real server's words.
type requestError string

func (r requestError) Error() string { return string(r) }

func invocationIn(request protocol.SimulateTransactionRequest) (soroban.Invocation, error) {
	var envelope xdr.TransactionEnvelope
	if xdr.SafeUnmarshalBase64(request.Transaction, &envelope) != nil {
		return soroban.Invocation{}, requestError("Could not unmarshal transaction")
	}
	operations := envelope.Operations()
	if len(operations) != 1 {
		return soroban.Invocation{}, requestError("Transaction contains more than one operation")
	}
	if envelope.Memo().Type != xdr.MemoTypeMemoNone {
		return soroban.Invocation{}, requestError("Transaction contains a memo. Soroban transactions do not support memos.")
	}
	op := operations[0]
	if !soroban.Runs(op) {
		return soroban.Invocation{}, requestError("Transaction contains unsupported operation type: " + op.Body.Type.String())
	}
	invocation := soroban.Invocation{Operation: op.Body, Source: cmp.Or(op.SourceAccount, new(envelope.SourceAccount())).ToAccountId()}
	invoke := op.Body.InvokeHostFunctionOp
	if invoke == nil {
		inner := envelope.V1
		if envelope.FeeBump != nil {
			inner = envelope.FeeBump.Tx.InnerTx.V1
		}
		switch {
		case inner == nil || inner.Tx.Ext.SorobanData == nil:
			return invocation, requestError("To perform a SimulateTransaction for ExtendFootprintTtl or RestoreFootprint operations, SorobanTransactionData must be provided")
		case request.AuthMode != "":
			return invocation, requestError("cannot set authMode with non-InvokeHostFunction operations")
		}
		invocation.Footprint = inner.Tx.Ext.SorobanData.Resources.Footprint
		return invocation, nil
	}
	var err error
	invocation.Mode, err = authMode(request.AuthMode, len(invoke.Auth) > 0)
	invocation.RecordV2 = request.UseUpgradedAuth //nolint:staticcheck // Current clients still send it.
	return invocation, err
}

// authMode defaults to recording when a call has no authorization entries, so an unsigned transfer simulates successfully.
func authMode(name string, hasEntries bool) (soroban.AuthMode, error) {
	switch {
	case name == protocol.AuthModeEnforce, name == "" && hasEntries:
		return soroban.Enforce, nil
	case name != "" && name != protocol.AuthModeRecord && name != protocol.AuthModeRecordAllowNonroot:
		return 0, requestError("optional 'authMode' must be one of enforce,record,record_allow_nonroot when included")
	case hasEntries:
		return 0, requestError("cannot set authMode to '" + name + "' with an auth footprint")
	case name == protocol.AuthModeRecordAllowNonroot:
		return soroban.RecordNonRoot, nil
	default:
		return soroban.Record, nil
	}
}

func (v *view) sendTransaction(request protocol.SendTransactionRequest) (*protocol.SendTransactionResponse, *rpcError) {
	var envelope xdr.TransactionEnvelope
	if xdr.SafeUnmarshalBase64(request.Transaction, &envelope) != nil {
		return nil, rpcErrorf(rpcInvalidParams, "invalid_xdr")
	}
	tx, err := newTransaction(envelope, v.config.Passphrase)
	if err != nil {
		return nil, rpcErrorf(rpcInvalidParams, "%v", err)
	}
	answer := v.submit(tx)
	response := &protocol.SendTransactionResponse{
		Status: answer.status, Hash: hex.EncodeToString(tx.hash[:]),
		LatestLedger: v.newest().Sequence, LatestLedgerCloseTime: v.newest().ClosedAt.Unix(),
	}
	if answer.status == statusError {
		response.ErrorResultXDR = ledger.Base64(&answer.result)
	}
	return response, nil
}

// submit queues a transaction. A lagging node checks it against its own stale ledger, and answers
// PENDING if it passes there, even when the rest of the network then refuses it.
func (v *view) submit(tx *transaction) admission {
	switch {
	case v.fault == Overloaded:
		return admission{status: statusTryAgainLater}
	case v.fault == Swallowed:
		return admission{status: statusPending}
	case len(v.unseen) == 0:
		return v.admit(tx)
	}
	if stale := tx.check(v, v.next(v.newest())); !stale.ok() {
		return refusal(tx, stale, tx.feeAt(baseFee))
	}
	if answer := v.admit(tx); answer.status != statusError {
		return answer
	}
	return admission{status: statusPending}
}
