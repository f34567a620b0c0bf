package buyer

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// maxWithdrawalFee is 20 XLM, which leaves room to restore a contract that its facilitator has let be archived.
const maxWithdrawalFee = 200_000_000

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
	sender := stellarrpc.Sender{RPC: chain.RPC.AtLeast(latest), Network: chain.Network, Key: feePayer, MaxFee: maxWithdrawalFee}
	_, ledger, err = sender.Invoke(ctx, call.Args, entry)
	if _, unreachable := errors.AsType[*stellarrpc.Error](err); unreachable {
		return 0, fmt.Errorf("%w: %w", ErrChain, err)
	}
	return ledger, err
}
