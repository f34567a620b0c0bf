package stellarrpc

import (
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"math"
	"strings"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/network"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
)

const (
	// senderBid is an inclusion bid in stroops. The network charges less unless it is busy.
	senderBid = 10_000
	// senderLedgers is how long a transaction is valid, so that one which was given up on does not land much later.
	senderLedgers = 24
)

// ErrFeeTooHigh means that a call was not sent, because it would cost more than the sender's MaxFee.
var ErrFeeTooHigh = errors.New("the network fee is above the limit")

// A Sender makes contract calls from an account that pays its own fees, with no facilitator.
type Sender struct {
	RPC     *Client
	Network stellar.Network
	Key     *keypair.Full
	// Account defaults to the key's own. Set it if the key is one of its signers.
	Account stellar.Address
	// MaxFee is the most that one transaction may offer, in stroops. It defaults to 1 XLM.
	MaxFee int64
}

// Invoke simulates a call, signs it, and sends it as [Client.Submit] does. An entry with source account credentials needs no signature.
func (s Sender) Invoke(ctx context.Context, call xdr.InvokeContractArgs, auth ...xdr.SorobanAuthorizationEntry) (hash string, ledger uint32, err error) {
	tx, err := s.prepare(ctx, stellar.CallEnvelope(call, auth...))
	if err != nil {
		return "", 0, err
	}
	digest, err := network.HashTransaction(tx, s.Network.Passphrase)
	if err != nil {
		return "", 0, err
	}
	signature, err := s.Key.SignDecorated(digest[:])
	if err != nil {
		return "", 0, err
	}
	envelope, err := xdr.MarshalBase64(xdr.TransactionEnvelope{
		Type: xdr.EnvelopeTypeEnvelopeTypeTx, V1: &xdr.TransactionV1Envelope{Tx: tx, Signatures: []xdr.DecoratedSignature{signature}},
	})
	if err != nil {
		return "", 0, err
	}
	ledger, err = s.RPC.Submit(ctx, envelope)
	return hex.EncodeToString(digest[:]), ledger, err
}

func (s Sender) prepare(ctx context.Context, envelope xdr.TransactionEnvelope) (xdr.Transaction, error) {
	tx, account := &envelope.V1.Tx, cmp.Or(s.Account, stellar.MustAddress(s.Key.Address()))
	if !account.IsAccount() {
		return *tx, fmt.Errorf("%s cannot send a transaction, since it is not a G account", account)
	}
	entries, ledger, err := s.RPC.Entries(ctx, AccountKey(account))
	if err != nil {
		return *tx, err
	}
	if entries[0] == nil {
		return *tx, fmt.Errorf("the account %s does not exist, so it cannot pay a network fee", account)
	}
	tx.SourceAccount, tx.SeqNum = xdr.MustMuxedAddress(account.String()), xdr.SequenceNumber(*entries[0].Sequence()+1)
	tx.Cond = xdr.Preconditions{Type: xdr.PreconditionTypePrecondV2, V2: &xdr.PreconditionsV2{LedgerBounds: &xdr.LedgerBounds{MaxLedger: xdr.Uint32(ledger + senderLedgers)}}}

	simulation, err := s.RPC.AtLeast(ledger).Simulate(ctx, envelope, protocol.AuthModeEnforce)
	if err != nil {
		return *tx, err
	}
	if cause, _, _ := strings.Cut(simulation.Error, "\n"); cause != "" {
		return *tx, fmt.Errorf("the call would fail with %.200s", cause)
	}
	var resources xdr.SorobanTransactionData
	if err := stellar.Decode64(simulation.TransactionDataXDR, &resources); err != nil {
		return *tx, fmt.Errorf("read the simulation: %w", err)
	}
	limit := min(cmp.Or(s.MaxFee, 10_000_000), math.MaxUint32)
	if fee := int64(resources.ResourceFee); fee < 0 || fee > limit-senderBid {
		return *tx, fmt.Errorf("%w of %s XLM: it is %s", ErrFeeTooHigh, stellar.FormatXLM(limit), stellar.FormatXLM(fee+senderBid))
	}
	tx.Fee, tx.Ext = xdr.Uint32(resources.ResourceFee+senderBid), xdr.TransactionExt{V: 1, SorobanData: &resources}
	return *tx, nil
}
