package channel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// An Export is a seller's unredeemed vouchers, with which it can be paid without the facilitator.
type Export struct {
	Network  stellar.Network `json:"network"`
	Vouchers []Exported      `json:"vouchers"`
}

// Exported is a claim, and the contract to bring it to.
type Exported struct {
	Contract stellar.Address `json:"settlementContract"`
	Claim
}

// A Redemption is one transaction that has paid a seller.
type Redemption struct {
	Transaction string          `json:"transaction"`
	Token       stellar.Address `json:"asset"`
	Amount      Amount          `json:"amount"`
	Channels    int             `json:"channels"`
}

// Redeem has the sender's account, which must be the receiver, claim whatever the chain has not paid yet. So it can be
// repeated. It trusts nothing in the export, and goes on past a voucher that cannot be redeemed: it may return both results and an error.
func (x Export) Redeem(ctx context.Context, sender stellarrpc.Sender) (paid []Redemption, _ error) {
	if x.Network != sender.Network {
		return nil, fmt.Errorf("the vouchers are for %s, not %s", x.Network.ID, sender.Network.ID)
	}
	receiver := cmp.Or(sender.Account, stellar.MustAddress(sender.Key.Address()))
	groups, problems := x.groups(receiver)
	for _, group := range groups {
		if err := checkCode(ctx, sender.RPC, group[0].Contract); err != nil {
			problems = append(problems, err)
			continue
		}
		for some := range slices.Chunk(group, MaxClaims) {
			claims, amount, lost := x.unpaid(ctx, sender.RPC, some)
			if problems = append(problems, lost); claims == nil {
				continue
			}
			call := Redeem(some[0].Contract, receiver, claims, amount)
			hash, ledger, err := sender.Invoke(ctx, call.Args, xdr.SorobanAuthorizationEntry{RootInvocation: call.Tree})
			if err != nil {
				problems = append(problems, fmt.Errorf("redeem %d payment channels: %w", len(claims), err))
				continue
			}
			// The next transaction needs the sequence number that this one left.
			sender.RPC = sender.RPC.AtLeast(ledger)
			paid = append(paid, Redemption{hash, some[0].Config.Token, amount, len(claims)})
		}
	}
	return paid, errors.Join(problems...)
}

// groups returns the receiver's genuine vouchers by contract and token, each channel once.
func (x Export) groups(receiver stellar.Address) (groups [][]Exported, problems []error) {
	places, seen := map[[2]stellar.Address]int{}, map[ID]bool{}
	for i, v := range x.Vouchers {
		switch {
		case v.Config.Validate() != nil || !v.Contract.IsContract() || v.Voucher.IsRefund() || v.TotalClaimed.Exceeds(v.Voucher.MaxClaimable) ||
			!New(x.Network, v.Contract, v.Config).Signed(v.Voucher):
			problems = append(problems, fmt.Errorf("voucher %d is not one that its payer signed", i+1))
		case v.Config.Receiver != receiver:
			problems = append(problems, fmt.Errorf("voucher %d pays %s, not %s", i+1, v.Config.Receiver, receiver))
		case seen[v.Voucher.ChannelID]:
			problems = append(problems, fmt.Errorf("voucher %d is a second one for its channel", i+1))
		default:
			key := [2]stellar.Address{v.Contract, v.Config.Token}
			if _, ok := places[key]; !ok {
				places[key], groups = len(groups), append(groups, nil)
			}
			seen[v.Voucher.ChannelID], groups[places[key]] = true, append(groups[places[key]], v)
		}
	}
	return groups, problems
}

func checkCode(ctx context.Context, rpc *stellarrpc.Client, contract stellar.Address) error {
	entries, _, err := rpc.Entries(ctx, stellar.InstanceKey(contract))
	if err == nil && (entries[0] == nil || !Code.RunBy(entries[0].Data)) {
		return fmt.Errorf("%s is not the payment channel contract", contract)
	}
	return err
}

// unpaid returns the claims that the chain would pay now, and their sum. Its error names those that it never will.
func (x Export) unpaid(ctx context.Context, rpc *stellarrpc.Client, vouchers []Exported) (claims []Claim, amount Amount, _ error) {
	channels := make([]Channel, len(vouchers))
	for i, v := range vouchers {
		channels[i] = Channel{v.Voucher.ChannelID, v.Contract, v.Config}
	}
	states, _, err := ReadStates(ctx, rpc, channels...)
	for i, state := range states {
		switch v := vouchers[i]; {
		case !v.TotalClaimed.Exceeds(state.TotalClaimed):
		case v.Voucher.RefundNonce != state.RefundNonce || v.TotalClaimed.Exceeds(state.Balance):
			err = errors.Join(err, fmt.Errorf("payment channel %s no longer holds the %s that it owed", v.Voucher.ChannelID, v.TotalClaimed.Sub(state.TotalClaimed)))
		default:
			claims, amount = append(claims, v.Claim), amount.Add(v.TotalClaimed.Sub(state.TotalClaimed))
		}
	}
	return claims, amount, err
}
