package landing

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/stellar/go-stellar-sdk/network"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
)

// A Transaction is what a proof needs of an applied transaction.
type Transaction struct {
	Hash, InnerHash string // computed from the envelope; equal unless it is a fee bump
	Ledger          uint32
	Succeeded       bool
	// Source is the account that a contract call names as its own source, and which has therefore signed the transaction.
	Source      stellar.Address
	Diagnostics []xdr.DiagnosticEvent // of a failed one, if the node keeps them
	// Underpaid is set if it failed because its fee left too little for rent and events.
	Underpaid bool

	auth   []stellar.AuthEntry
	events []xdr.ContractEvent
	nonces []nonceWrite
	// eventsWithheld is set if the node shows no events, and no proof that there were none.
	eventsWithheld bool
}

var errEventsWithheld = errors.New("the node serves transactions without their events")

type nonceWrite struct {
	owner    stellar.Address
	nonce    int64
	previous uint32 // the ledger that last wrote the entry, or 0 if it is new
}

// Decode reads a node's account of a transaction. What it cannot read is an
// error, never an absence.
func Decode(on stellar.Network, details protocol.TransactionDetails) (*Transaction, error) {
	var envelope xdr.TransactionEnvelope
	if err := xdr.SafeUnmarshalBase64(details.EnvelopeXDR, &envelope); err != nil {
		return nil, fmt.Errorf("decode an envelope: %w", err)
	}
	tx := &Transaction{Ledger: details.Ledger, Succeeded: details.Status == protocol.TransactionStatusSuccess}
	var err error
	if tx.Hash, tx.InnerHash, err = Hashes(on, envelope); err != nil {
		return nil, err
	}
	// A contract call is always its transaction's only operation.
	operations := envelope.Operations()
	if len(operations) != 1 || operations[0].Body.InvokeHostFunctionOp == nil {
		return tx, nil
	}
	if source := operations[0].SourceAccount; source != nil {
		tx.Source = stellar.AccountAddress(*source.ToAccountId().Ed25519)
	}
	tx.auth = stellar.ParseAuth(operations[0].Body.InvokeHostFunctionOp.Auth)
	if !tx.Succeeded {
		tx.Underpaid = callResult(details.ResultXDR).Code == xdr.InvokeHostFunctionResultCodeInvokeHostFunctionInsufficientRefundableFee
		// Diagnostics prove nothing, so unreadable ones must not hold up the outcome.
		tx.Diagnostics, _ = stellar.DecodeAll[xdr.DiagnosticEvent](details.DiagnosticEventsXDR)
		return tx, nil
	}
	return tx, tx.readMeta(details)
}

func (tx *Transaction) readMeta(details protocol.TransactionDetails) error {
	var meta xdr.TransactionMeta
	if err := xdr.SafeUnmarshalBase64(details.ResultMetaXDR, &meta); err != nil {
		return fmt.Errorf("decode the meta of %s: %w", tx.Hash, err)
	}
	var changes xdr.LedgerEntryChanges
	var returned *xdr.ScVal
	switch {
	case meta.V4 != nil && len(meta.V4.Operations) == 1:
		changes, tx.events = meta.V4.Operations[0].Changes, meta.V4.Operations[0].Events
		if meta.V4.SorobanMeta != nil {
			returned = meta.V4.SorobanMeta.ReturnValue
		}
	case meta.V3 != nil && len(meta.V3.Operations) == 1 && meta.V3.SorobanMeta != nil:
		changes, tx.events, returned = meta.V3.Operations[0].Changes, meta.V3.SorobanMeta.Events, &meta.V3.SorobanMeta.ReturnValue
	default:
		return fmt.Errorf("the meta of %s has an unknown form (version %d)", tx.Hash, meta.V)
	}
	tx.eventsWithheld = len(tx.events) == 0 && !emittedNothing(details.ResultXDR, returned)
	for i, change := range changes {
		// A lapsed nonce that has not been evicted yet is written as an update.
		entry := cmp.Or(change.Created, change.Updated)
		if entry == nil || entry.Data.ContractData == nil || entry.Data.ContractData.Key.NonceKey == nil {
			continue
		}
		write := nonceWrite{nonce: int64(entry.Data.ContractData.Key.NonceKey.Nonce)}
		write.owner, _ = stellar.AddressOf(entry.Data.ContractData.Contract)
		if i > 0 && changes[i-1].State != nil { // An update follows the state that it replaces.
			write.previous = uint32(changes[i-1].State.LastModifiedLedgerSeq)
		}
		tx.nonces = append(tx.nonces, write)
	}
	return nil
}

// callResult returns the result of a transaction's contract call, or a malformed one if it has none.
func callResult(encoded string) xdr.InvokeHostFunctionResult {
	var result xdr.TransactionResult
	if xdr.SafeUnmarshalBase64(encoded, &result) == nil {
		if operations, _ := result.OperationResults(); len(operations) == 1 && operations[0].Tr != nil && operations[0].Tr.InvokeHostFunctionResult != nil {
			return *operations[0].Tr.InvokeHostFunctionResult
		}
	}
	return xdr.InvokeHostFunctionResult{Code: xdr.InvokeHostFunctionResultCodeInvokeHostFunctionMalformed}
}

// emittedNothing goes by a call's result, which is the hash of its return value and its events.
func emittedNothing(encodedResult string, returned *xdr.ScVal) bool {
	if returned == nil {
		return false
	}
	hash, succeeded := callResult(encodedResult).GetSuccess()
	preimage, err := xdr.InvokeHostFunctionSuccessPreImage{ReturnValue: *returned}.MarshalBinary()
	return succeeded && err == nil && hash == sha256.Sum256(preimage)
}

// Spends reports whether tx used up the nonce of a. It goes by the changes to the
// ledger, since a transaction can carry an authorization without using it. Only
// the first write after a.Since counts: anyone can have a spent nonce written
// again, by naming it in a read-write footprint.
func (tx *Transaction) Spends(a Authorization) bool {
	return tx.Ledger > a.Since && slices.ContainsFunc(tx.nonces, func(w nonceWrite) bool {
		return w.owner == a.From && w.nonce == a.Nonce && w.previous <= a.Since
	})
}

// Judge returns what tx alone proves of a, under the exact scheme.
func (tx *Transaction) Judge(a Authorization) (Outcome, error) {
	return tx.judge(a, func(entry stellar.AuthEntry) bool {
		authorized, ok := entry.Transfer()
		return ok && SameTransfer(authorized, a.Transfer)
	})
}

// judge is given the test of whether one of the payer's entries consents to a's transfer.
func (tx *Transaction) judge(a Authorization, consents func(stellar.AuthEntry) bool) (Outcome, error) {
	if !tx.Spends(a) {
		return Outcome{}, nil
	}
	outcome := Outcome{Status: Superseded, Hash: tx.Hash, Ledger: tx.Ledger}
	// The host uses equal entries in order, so those ahead of a's have first claim on the
	// transfers. A payer can carry more entries than that, and spend their nonces on something else.
	ahead := slices.Index(tx.noncesOf(a.From, consents), a.Nonce)
	if ahead < 0 {
		return outcome, nil
	}
	if tx.eventsWithheld {
		return Outcome{}, errEventsWithheld
	}
	var matching []int
	for i, made := range tx.transfers {
		if SameTransfer(made, a.Transfer) {
			matching = append(matching, i)
		}
	}
	if len(matching) > ahead {
		outcome.Status, outcome.Transfers = Landed, matching
	}
	return outcome, nil
}

// noncesOf returns the nonces of a payer's entries that pass a test, in order.
func (tx *Transaction) noncesOf(payer stellar.Address, test func(stellar.AuthEntry) bool) (nonces []int64) {
	for _, entry := range tx.auth {
		// Delegated entries count too, since anyone can wrap a V2 signature in one.
		if entry.Signer == payer && test(entry) {
			nonces = append(nonces, entry.Nonce)
		}
	}
	return nonces
}

// Hashes returns an envelope's hash and that of the transaction inside it.
func Hashes(on stellar.Network, envelope xdr.TransactionEnvelope) (outer, inner string, err error) {
	hash, err := network.HashTransactionInEnvelope(envelope, on.Passphrase)
	innerHash := hash
	if err == nil && envelope.IsFeeBump() {
		innerHash, err = network.HashTransaction(envelope.FeeBump.Tx.InnerTx.V1.Tx, on.Passphrase)
	}
	if err != nil {
		return "", "", fmt.Errorf("hash a transaction: %w", err)
	}
	return hex.EncodeToString(hash[:]), hex.EncodeToString(innerHash[:]), nil
}
