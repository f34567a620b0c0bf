package sponsor

import (
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/xdr"
)

// A Submission is a signed fee bump around a channel account's transaction.
type Submission struct {
	Attempt         int // from 1
	Hash, InnerHash string
	ResourceFee     int64
	Bid             int64
	Envelope        []byte
	Repriced        bool // it follows one that failed on chain because its resource fee fell short
}

// A Draft is a payment's transaction before it has a channel account.
type Draft struct {
	tx xdr.Transaction
	// Size is the bytes that it will take of a ledger, which does not count a fee bump's.
	Size int
}

const (
	signatureSize = 4 + 4 + 64
	// signedOverhead is an envelope's type and its list of one signature.
	signedOverhead = 4 + 4 + signatureSize
)

// Draft builds a payment's transaction. If the call has a source, that must be a settling account, which signs too.
func (s *Sponsor) Draft(call xdr.Operation, resources xdr.SorobanTransactionData) (Draft, error) {
	tx := xdr.Transaction{
		SourceAccount: s.account.muxed(), // as long as a channel account's
		Fee:           xdr.Uint32(resources.ResourceFee + MinBid),
		Cond:          validThrough(0),
		Operations:    []xdr.Operation{call},
		Ext:           xdr.TransactionExt{V: 1, SorobanData: &resources},
	}
	encoded, err := tx.MarshalBinary()
	if err != nil {
		return Draft{}, fmt.Errorf("encode a transaction: %w", err)
	}
	size := len(encoded) + signedOverhead
	if call.SourceAccount != nil {
		size += signatureSize
	}
	return Draft{tx, size}, nil
}

func validThrough(ledger uint32) xdr.Preconditions {
	return xdr.Preconditions{
		Type: xdr.PreconditionTypePrecondV2,
		V2:   &xdr.PreconditionsV2{LedgerBounds: &xdr.LedgerBounds{MaxLedger: xdr.Uint32(ledger + 1)}}, // The bound is exclusive.
	}
}

// Sign returns a payment's first submission. It and those that follow are valid through lastLedger.
func (s *Sponsor) Sign(draft Draft, channel Channel, bid int64, lastLedger uint32) (Submission, error) {
	draft.tx.Cond = validThrough(lastLedger)
	return s.signOn(channel, draft.tx, 1, bid)
}

// Move returns the submission that follows previous, on another channel account or sequence number.
func (s *Sponsor) Move(previous Submission, channel Channel, resourceFee int64) (Submission, error) {
	inner, err := previous.inner()
	if err != nil {
		return Submission{}, err
	}
	inner.Tx.Fee, inner.Tx.Ext.SorobanData.ResourceFee = xdr.Uint32(resourceFee+MinBid), xdr.Int64(resourceFee)
	return s.signOn(channel, inner.Tx, previous.Attempt+1, previous.Bid)
}

// Call returns the contract call that a submission makes, with its authorizations.
func (sub Submission) Call() (xdr.Operation, error) {
	inner, err := sub.inner()
	if err != nil {
		return xdr.Operation{}, err
	}
	return inner.Tx.Operations[0], nil
}

// Rebid returns the submission that follows previous, with the same inner
// transaction, so that at most one of the two can be applied.
func (s *Sponsor) Rebid(previous Submission, bid int64) (Submission, error) {
	inner, err := previous.inner()
	if err != nil {
		return Submission{}, err
	}
	return s.bump(inner, previous.InnerHash, previous.Attempt+1, bid)
}

func (sub Submission) inner() (*xdr.TransactionV1Envelope, error) {
	var envelope xdr.TransactionEnvelope
	if err := xdr.SafeUnmarshal(sub.Envelope, &envelope); err != nil {
		return nil, fmt.Errorf("decode submission %s: %w", sub.Hash, err)
	}
	return envelope.MustFeeBump().Tx.InnerTx.V1, nil
}

func (s *Sponsor) signOn(channel Channel, tx xdr.Transaction, attempt int, bid int64) (Submission, error) {
	source := s.derive(channel.Number + 1).channels[channel.Number]
	tx.SourceAccount, tx.SeqNum = source.muxed(), xdr.SequenceNumber(channel.Sequence+1)
	signers := []signer{source}
	if account := tx.Operations[0].SourceAccount; account != nil {
		i := slices.IndexFunc(s.settlers, func(settler signer) bool { return settler.key.Address() == account.Address() })
		if i < 0 {
			return Submission{}, fmt.Errorf("the key of the settling account %s is no longer set", account.Address())
		}
		signers = append(signers, s.settlers[i])
	}
	inner, hash, err := s.signBy(tx, signers...)
	if err != nil {
		return Submission{}, err
	}
	return s.bump(inner, hash, attempt, bid)
}

func (s *Sponsor) signBy(tx xdr.Transaction, signers ...signer) (*xdr.TransactionV1Envelope, string, error) {
	hash, err := network.HashTransaction(tx, s.network.Passphrase)
	if err != nil {
		return nil, "", fmt.Errorf("hash a transaction: %w", err)
	}
	envelope := &xdr.TransactionV1Envelope{Tx: tx, Signatures: make([]xdr.DecoratedSignature, len(signers))}
	for i, signer := range signers {
		if envelope.Signatures[i], err = signer.key.SignDecorated(hash[:]); err != nil {
			return nil, "", fmt.Errorf("sign a transaction: %w", err)
		}
	}
	return envelope, hex.EncodeToString(hash[:]), nil
}

func (s *Sponsor) bump(inner *xdr.TransactionV1Envelope, innerHash string, attempt int, bid int64) (Submission, error) {
	resourceFee := int64(inner.Tx.Ext.SorobanData.ResourceFee)
	tx := xdr.FeeBumpTransaction{
		FeeSource: s.account.muxed(),
		Fee:       xdr.Int64(Total(resourceFee, bid)),
		InnerTx:   xdr.FeeBumpTransactionInnerTx{Type: xdr.EnvelopeTypeEnvelopeTypeTx, V1: inner},
	}
	hash, err := network.HashFeeBumpTransaction(tx, s.network.Passphrase)
	if err != nil {
		return Submission{}, fmt.Errorf("hash a fee bump: %w", err)
	}
	signature, err := s.Key.SignDecorated(hash[:])
	if err != nil {
		return Submission{}, fmt.Errorf("sign a fee bump: %w", err)
	}
	envelope, err := xdr.TransactionEnvelope{
		Type:    xdr.EnvelopeTypeEnvelopeTypeTxFeeBump,
		FeeBump: &xdr.FeeBumpTransactionEnvelope{Tx: tx, Signatures: []xdr.DecoratedSignature{signature}},
	}.MarshalBinary()
	if err != nil {
		return Submission{}, fmt.Errorf("encode a fee bump: %w", err)
	}
	return Submission{
		Attempt: attempt, Hash: hex.EncodeToString(hash[:]), InnerHash: innerHash,
		ResourceFee: resourceFee, Bid: bid, Envelope: envelope,
	}, nil
}
