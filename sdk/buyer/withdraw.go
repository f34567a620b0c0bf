package buyer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/network"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// withdrawalBid is in stroops. The network charges less unless it is busy.
	withdrawalBid = 10_000
	// maxWithdrawalFee is 20 XLM, which leaves room to restore a contract that its facilitator has let be archived.
	maxWithdrawalFee = 200_000_000
)

// Withdraw leaves a channel without the seller or its facilitator. The first call starts the channel's delay, in which the seller
// can redeem what it is owed. A call after the delay takes back the rest. The fee payer's account pays for both transactions, in XLM.
func (b *Buyer) Withdraw(ctx context.Context, id channel.ID, feePayer *keypair.Full) (Closed, error) {
	if b.Signer == nil {
		return Closed{}, fmt.Errorf("%w to withdraw with", ErrNoKey)
	}
	record, c, chain, err := b.retire(ctx, id)
	before := record.Account.OnChain
	if err != nil || before.Escrow().IsZero() && before.WithdrawRequestedAt == 0 {
		return Closed{}, err
	}
	call := c.InitiateWithdraw()
	if before.WithdrawRequestedAt != 0 {
		// The contract goes by the ledger's clock.
		health, err := chain.RPC.Health(ctx)
		if err != nil {
			return Closed{}, fmt.Errorf("%w: %w", ErrChain, err)
		}
		now := time.Now()
		if health.LatestLedgerCloseTime > 0 {
			now = time.Unix(health.LatestLedgerCloseTime, 0)
		}
		if at := c.WithdrawAt(before); now.Before(at) {
			return Closed{WithdrawAt: at}, nil
		}
		call = c.FinalizeWithdraw()
	}
	ledger, err := b.invoke(ctx, chain, call, record.Account.Ledger, feePayer)
	if err != nil {
		return Closed{}, fmt.Errorf("cannot withdraw: %w", err)
	}
	if record, err = b.refresh(ctx, chain, c, ledger); err != nil {
		return Closed{}, err
	}
	closed := closedSince(before, record.Account.OnChain)
	closed.WithdrawAt = c.WithdrawAt(record.Account.OnChain)
	return closed, nil
}

// invoke makes a call of the payer's at the fee payer's expense, and returns the ledger that has it. Such a call spends nothing, so no budget is asked.
func (b *Buyer) invoke(ctx context.Context, chain Chain, call channel.Call, latest uint32, feePayer *keypair.Full) (ledger uint32, err error) {
	entry := call.Authorization(stellar.CredentialsV1, random(), latest+uint32(maxValidity/stellarrpc.TargetInterval))
	if entry.Credentials.Address.Signature, err = b.Signer.SignAuthorization(ctx, chain.Network, entry); err != nil {
		return 0, err
	}
	rpc, source := chain.RPC.AtLeast(latest), stellar.MustAddress(feePayer.Address())
	accounts, _, err := rpc.Entries(ctx, stellarrpc.AccountKey(source))
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrChain, err)
	}
	if accounts[0] == nil {
		return 0, fmt.Errorf("%s, which is to pay the fee, has no account", source)
	}
	envelope := stellar.CallEnvelope(call.Args, entry)
	simulation, err := rpc.Simulate(ctx, envelope, protocol.AuthModeEnforce)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", ErrChain, err)
	}
	if cause, _, _ := strings.Cut(simulation.Error, "\n"); cause != "" {
		return 0, fmt.Errorf("the call fails in simulation: %.200s", cause)
	}
	resources, err := resourcesOf(simulation)
	if err != nil {
		return 0, err
	}
	if resources.ResourceFee < 0 || resources.ResourceFee > maxWithdrawalFee {
		return 0, errors.New("the RPC asks for a fee of more than 20 XLM")
	}

	tx := &envelope.V1.Tx
	tx.SourceAccount, tx.SeqNum = xdr.MustMuxedAddress(feePayer.Address()), xdr.SequenceNumber(*accounts[0].Sequence()+1)
	tx.Ext, tx.Fee = xdr.TransactionExt{V: 1, SorobanData: &resources}, withdrawalBid+xdr.Uint32(resources.ResourceFee)
	hash, err := network.HashTransactionInEnvelope(envelope, chain.Network.Passphrase)
	if err != nil {
		return 0, err
	}
	signature, err := feePayer.SignDecorated(hash[:])
	if err != nil {
		return 0, err
	}
	envelope.V1.Signatures = []xdr.DecoratedSignature{signature}
	encoded, err := xdr.MarshalBase64(envelope)
	if err != nil {
		return 0, err
	}
	return rpc.Submit(ctx, encoded)
}
