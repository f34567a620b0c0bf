package sandbox

import (
	"errors"

	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

// baseFee is the lowest inclusion fee per operation, in stroops.
const baseFee = 100

// A transaction is a submitted envelope, with what core works out from it.
type transaction struct {
	envelope xdr.TransactionEnvelope
	inner    *xdr.TransactionV1Envelope
	// bump is nil, and the two hashes are equal, unless the envelope is a fee bump.
	bump              *xdr.FeeBumpTransactionEnvelope
	hash, innerHash   xdr.Hash
	source, feeSource xdr.AccountId
	// data is nil for a classic transaction.
	data *xdr.SorobanTransactionData
	// size leaves out a fee bump's wrapper.
	size int
	// queuedAt is the latest ledger when the queue took it.
	queuedAt uint32
}

func newTransaction(envelope xdr.TransactionEnvelope, passphrase string) (*transaction, error) {
	tx := &transaction{envelope: envelope, inner: envelope.V1, bump: envelope.FeeBump}
	if tx.bump != nil {
		tx.inner = tx.bump.Tx.InnerTx.V1
	}
	if tx.inner == nil {
		return nil, errors.New("the sandbox takes no v0 envelopes")
	}
	var err error
	if tx.innerHash, err = network.HashTransaction(tx.inner.Tx, passphrase); err != nil {
		return nil, err
	}
	tx.hash, tx.source = tx.innerHash, tx.inner.Tx.SourceAccount.ToAccountId()
	tx.feeSource, tx.data = tx.source, tx.inner.Tx.Ext.SorobanData
	tx.size = 4 + len(ledger.Encode(tx.inner))
	if tx.bump != nil {
		tx.feeSource = tx.bump.Tx.FeeSource.ToAccountId()
		tx.hash, err = network.HashFeeBumpTransaction(tx.bump.Tx, passphrase)
	}
	return tx, err
}

// Classic transactions and contract calls compete for room, and are priced, in separate lanes.
type lane int

const (
	classicLane lane = iota
	contractLane
	lanes
)

func (tx *transaction) lane() lane {
	if tx.data == nil {
		return classicLane
	}
	return contractLane
}

// fee is the most that the transaction offers to pay.
func (tx *transaction) fee() int64 {
	if tx.bump != nil {
		return int64(tx.bump.Tx.Fee)
	}
	return int64(tx.inner.Tx.Fee)
}

func (tx *transaction) resourceFee() int64 {
	if tx.data == nil {
		return 0
	}
	return int64(tx.data.ResourceFee)
}

// operations counts a fee bump as one more.
func (tx *transaction) operations() int64 {
	count := max(1, int64(len(tx.inner.Tx.Operations)))
	if tx.bump != nil {
		count++
	}
	return count
}

// bid is the inclusion fee offered per operation.
func (tx *transaction) bid() int64 { return (tx.fee() - tx.resourceFee()) / tx.operations() }

// feeAt is what the transaction is charged up front when inclusion costs rate.
func (tx *transaction) feeAt(rate int64) int64 { return tx.resourceFee() + rate*tx.operations() }

func (tx *transaction) refundableFee() int64 {
	return tx.resourceFee() - soroban.NonRefundableFee(tx.inner.Tx.Operations[0].Body.Type, tx.data, tx.size)
}

func (tx *transaction) diskReads() int {
	return soroban.DiskReads(tx.inner.Tx.Operations[0].Body.Type, tx.data)
}

func (tx *transaction) sourceOf(op xdr.Operation) xdr.AccountId {
	if op.SourceAccount != nil {
		return op.SourceAccount.ToAccountId()
	}
	return tx.source
}

// A txResult is a transaction's result code. For a fee bump it is the inner transaction's, unless outer is set.
type txResult struct {
	code       xdr.TransactionResultCode
	outer      bool
	operations []xdr.OperationResult
}

func (v txResult) ok() bool { return v.code == xdr.TransactionResultCodeTxSuccess }

func (tx *transaction) result(v txResult, feeCharged int64) xdr.TransactionResult {
	result := xdr.TransactionResult{FeeCharged: xdr.Int64(feeCharged), Result: xdr.TransactionResultResult{Code: v.code, Results: &v.operations}}
	if tx.bump == nil || v.outer {
		return result
	}
	result.Result = xdr.TransactionResultResult{
		Code: xdr.TransactionResultCodeTxFeeBumpInnerFailed,
		InnerResultPair: &xdr.InnerTransactionResultPair{
			TransactionHash: tx.innerHash,
			Result:          xdr.InnerTransactionResult{Result: xdr.InnerTransactionResultResult{Code: v.code, Results: &v.operations}},
		},
	}
	if v.ok() {
		result.Result.Code = xdr.TransactionResultCodeTxFeeBumpInnerSuccess
	}
	return result
}
