package channel

import (
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
)

// A Call is a call of the contract, with the one authorization that it needs.
type Call struct {
	Args xdr.InvokeContractArgs
	// Signer must authorize Tree.
	Signer stellar.Address
	Tree   xdr.SorobanAuthorizedInvocation
}

// Authorization returns the signer's unsigned authorization, usable once, up to and including the expiration ledger.
func (c Call) Authorization(kind xdr.SorobanCredentialsType, nonce int64, expiration uint32) xdr.SorobanAuthorizationEntry {
	return xdr.SorobanAuthorizationEntry{Credentials: stellar.NewCredentials(kind, c.Signer, nonce, expiration), RootInvocation: c.Tree}
}

func newCall(contract, signer stellar.Address, function xdr.ScSymbol, args ...xdr.ScVal) Call {
	call := xdr.InvokeContractArgs{ContractAddress: contract.ScAddress(), FunctionName: function, Args: args}
	return Call{call, signer, stellar.Authorized(call)}
}

// DepositTransfer returns the transfer that a deposit makes.
func (c Channel) DepositTransfer(amount Amount) stellar.Transfer {
	return stellar.Transfer{Asset: c.Token, From: c.Payer, To: c.Contract, Amount: amount.Int()}
}

// Deposit returns the call that opens the channel, or tops it up.
func (c Channel) Deposit(amount Amount) Call {
	call := newCall(c.Contract, c.Payer, "deposit", c.ScVal(), stellar.AmountVal(amount.value()))
	call.Tree = stellar.Authorized(call.Args, c.DepositTransfer(amount).Call())
	return call
}

// InitiateWithdraw returns the call with which the payer starts the withdrawal delay.
func (c Channel) InitiateWithdraw() Call {
	return newCall(c.Contract, c.Payer, "initiate_withdraw", c.ScVal())
}

// FinalizeWithdraw returns the call with which the payer, after the delay, takes back all that is unclaimed.
func (c Channel) FinalizeWithdraw() Call {
	return newCall(c.Contract, c.Payer, "finalize_withdraw", c.ScVal())
}

// A Claim is all that a receiver needs to be paid from one channel.
type Claim struct {
	Config  Config  `json:"channelConfig"`
	Voucher Voucher `json:"voucher"`
	// TotalClaimed is the total to claim: what the calls were charged, which may be less than the voucher allows.
	TotalClaimed Amount `json:"totalClaimed"`
}

// ScVal returns the claim as the contract takes it.
func (c Claim) ScVal() xdr.ScVal {
	return stellar.MapVal(
		field("call_id", stellar.BytesVal(c.Voucher.CallID[:])),
		field("config", c.Config.ScVal()),
		field("max_claimable", stellar.AmountVal(c.Voucher.MaxClaimable.value())),
		field("signature", stellar.BytesVal(c.Voucher.Signature[:])),
		field("total_claimed", stellar.AmountVal(c.TotalClaimed.value())))
}

// MaxClaims is how many claims to put in one transaction. They take less than a tenth of a ledger.
const MaxClaims = 32

// Redeem returns the call that pays claims for one receiver and token, which together come to the amount.
// It is made by the receiver, or by the authorizer of all those channels.
func Redeem(contract, by stellar.Address, claims []Claim, amount Amount) Call {
	items := make([]xdr.ScVal, len(claims))
	for i, claim := range claims {
		items[i] = claim.ScVal()
	}
	list, total := stellar.VecVal(items...), stellar.AmountVal(amount.value())
	hash := digest(list)
	call := newCall(contract, by, "claim", by.ScVal(), list, total)
	call.Tree = newCall(contract, by, "claim", stellar.BytesVal(hash[:]), total).Tree
	return call
}

// Refund returns the call that closes a channel. It pays the receiver the amount, and the payer the rest.
// The claim's voucher is the payer's consent to that.
func Refund(contract, by stellar.Address, claim Claim, amount Amount) Call {
	return newCall(contract, by, "refund", by.ScVal(), claim.ScVal(), stellar.AmountVal(amount.value()))
}
