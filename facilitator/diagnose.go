package facilitator

import (
	"context"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/sdk/stellar"
)

// diagnose names a failure's cause, and the party at fault if one is shown to be.
func (n *network) diagnose(ctx context.Context, transfer stellar.Transfer, failure rules.Failure) (*rules.Refusal, stellar.Address) {
	failure.CustomToken = n.isCustomToken(ctx, transfer.Asset)
	refusal, party := rules.Diagnose(transfer, failure)
	if refusal.Code == rules.CodeTokenRejected && n.isShort(ctx, transfer) {
		return rules.Refuse(rules.CodeInsufficientFunds, "The payer %s holds less than %s of this token.", transfer.From, transfer.Amount), transfer.From
	}
	return refusal, party
}

// isCustomToken goes by the contract's executable, since names and events can be imitated.
func (n *network) isCustomToken(ctx context.Context, token stellar.Address) bool {
	if token.String() == n.policy.Network.USDC {
		return false
	}
	if known, ok := n.customTokens.Load(token); ok {
		return known == true
	}
	entries, _, err := n.rpc.Entries(ctx, xdr.LedgerKey{Type: xdr.LedgerEntryTypeContractData, ContractData: &xdr.LedgerKeyContractData{
		Contract: token.ScAddress(), Key: xdr.ScVal{Type: xdr.ScValTypeScvLedgerKeyContractInstance}, Durability: xdr.ContractDataDurabilityPersistent,
	}})
	if err != nil || entries[0] == nil {
		return true
	}
	instance := entries[0].Data.ContractData.Val.Instance
	custom := instance == nil || instance.Executable.Type != xdr.ContractExecutableTypeContractExecutableStellarAsset
	n.customTokens.Store(token, custom)
	return custom
}

// isShort asks a custom token for the payer's balance, since its errors do not say.
func (n *network) isShort(ctx context.Context, transfer stellar.Transfer) bool {
	call := xdr.InvokeContractArgs{ContractAddress: transfer.Asset.ScAddress(), FunctionName: "balance", Args: []xdr.ScVal{transfer.From.ScVal()}}
	answer, err := n.rpc.Simulate(ctx, stellar.CallEnvelope(call), protocol.AuthModeEnforce)
	if err != nil || len(answer.Results) != 1 || answer.Results[0].ReturnValueXDR == nil {
		return false
	}
	var value xdr.ScVal
	if xdr.SafeUnmarshalBase64(*answer.Results[0].ReturnValueXDR, &value) != nil {
		return false
	}
	balance, ok := stellar.AmountIn(value)
	return ok && balance.Cmp(transfer.Amount) < 0
}
