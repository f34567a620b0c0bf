package facilitator

import (
	"context"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// diagnose names a failure's cause, and the party at fault if one is shown to be.
func (s *simulator) diagnose(ctx context.Context, transfer stellar.Transfer, failure scheme.Failure) (*scheme.Refusal, stellar.Address) {
	failure.CustomToken = s.isCustomToken(ctx, transfer.Asset)
	refusal, party := scheme.Diagnose(transfer, failure)
	if refusal.Code == x402.CodeTokenRejected && s.isShort(ctx, transfer) {
		return scheme.Refuse(x402.CodeInsufficientFunds, "The payer %s holds less than %s of this token.", transfer.From, transfer.Amount), transfer.From
	}
	return refusal, party
}

// isCustomToken goes by the contract's executable, since names and events can be imitated.
func (s *simulator) isCustomToken(ctx context.Context, token stellar.Address) bool {
	if token.String() == s.policy.Network.USDC {
		return false
	}
	if known, ok := s.customTokens.Load(token); ok {
		return known == true
	}
	entries, _, err := s.rpc.Entries(ctx, stellar.InstanceKey(token))
	if err != nil || entries[0] == nil {
		return true
	}
	instance := entries[0].Data.ContractData.Val.Instance
	custom := instance == nil || instance.Executable.Type != xdr.ContractExecutableTypeContractExecutableStellarAsset
	s.customTokens.Store(token, custom)
	return custom
}

// isShort asks a custom token for the payer's balance, since its errors do not say.
func (s *simulator) isShort(ctx context.Context, transfer stellar.Transfer) bool {
	balance, err := s.rpc.Balance(ctx, transfer.Asset, transfer.From)
	return err == nil && balance.Cmp(transfer.Amount) < 0
}
