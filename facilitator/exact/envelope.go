package exact

import (
	"errors"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func parseEnvelope(envelope string) (*stellar.Invocation, error) {
	invocation, err := stellar.ParseInvocation(envelope)
	code := x402.CodeMalformed
	switch {
	case err == nil:
		return invocation, nil
	case errors.Is(err, stellar.ErrEnvelopeTooLarge):
		code = x402.CodeTooLarge
	case errors.Is(err, stellar.ErrNotContractCall):
		code = x402.CodeWrongOperation
	}
	return nil, scheme.Refuse(code, "payload.transaction is %v.", err)
}

// checkCall sets the payment's call and payer.
func checkCall(p *scheme.Payment, invocation *stellar.Invocation, isOurs func(stellar.Address) bool) error {
	made, ok := stellar.TransferOf(invocation.Call)
	if !ok || made.From != made.From.Base() {
		return scheme.Refuse(x402.CodeWrongFunction, "The call must be transfer(from, to, amount), from a G or C address, with an i128 amount.")
	}
	tx := invocation.Tx
	p.Call = xdr.Operation{Body: tx.Operations[0].Body}
	ownPayer := p.SetPayer(made.From, isOurs)

	operationSource := tx.Operations[0].SourceAccount
	switch {
	case isOurs(accountOf(tx.SourceAccount)) || operationSource != nil && isOurs(accountOf(*operationSource)):
		return scheme.Refuse(x402.CodeUnsafeSource, "The transaction and its operation may not have the facilitator as their source.")
	case operationSource != nil:
		return scheme.Refuse(x402.CodeOperationSourceSet, "The operation may not have a source account.")
	case ownPayer != nil:
		return ownPayer
	}
	if err := p.CheckSignedTransfer(made); err != nil {
		return err
	}
	if v2 := tx.Cond.V2; v2 != nil &&
		(v2.LedgerBounds != nil || v2.MinSeqNum != nil || v2.MinSeqAge != 0 || v2.MinSeqLedgerGap != 0 || len(v2.ExtraSigners) > 0) {
		return scheme.Refuse(x402.CodeUnsupportedPreconditions, "The transaction may have time bounds, but no ledger bounds, sequence conditions or extra signers.")
	}
	return nil
}

func accountOf(account xdr.MuxedAccount) stellar.Address {
	return stellar.AccountAddress(*account.ToAccountId().Ed25519)
}

// checkAuthorizations sets the payment's entry, nonce and expiration.
func checkAuthorizations(p *scheme.Payment, entries []stellar.AuthEntry, isOurs func(stellar.Address) bool) error {
	has := func(test func(stellar.AuthEntry) bool) bool { return slices.ContainsFunc(entries, test) }
	switch {
	case has(func(e stellar.AuthEntry) bool { return e.Kind != stellar.AuthAddress }):
		return scheme.Refuse(x402.CodeUnsupportedAuthType, "Authorizations must have ADDRESS or ADDRESS_V2 credentials, not source-account or delegated ones.")
	case len(entries) == 0:
		return scheme.Refuse(x402.CodeNoAuthEntries, "The operation carries no authorization.")
	case has(func(e stellar.AuthEntry) bool { return isOurs(e.Signer.Base()) }):
		return scheme.Refuse(x402.CodeFacilitatorInAuth, "No authorization may be for an account of the facilitator's.")
	case has(func(e stellar.AuthEntry) bool { return len(e.XDR.RootInvocation.SubInvocations) > 0 }):
		return scheme.Refuse(x402.CodeHasSubinvocations, "An authorization may not have sub-invocations.")
	}

	// The host uses the first entry that fits, so that is the one to follow.
	i := slices.IndexFunc(entries, func(e stellar.AuthEntry) bool { return e.Signer == p.From })
	switch {
	case i < 0 || !entries[i].IsSigned():
		return scheme.Refuse(x402.CodeMissingPayerSignature, "The payer has not signed an authorization.")
	case has(func(e stellar.AuthEntry) bool { return !e.IsSigned() }):
		return scheme.Refuse(x402.CodePendingSignatures, "An authorization besides the payer's is unsigned.")
	}
	entry := entries[i]
	if authorized, ok := entry.Transfer(); !ok || !landing.SameTransfer(authorized, p.Transfer) {
		return scheme.Refuse(x402.CodeInvocationMismatch, "The payer authorized something other than this call.")
	}
	p.Entry, p.Nonce, p.Expiration = entry.XDR, entry.Nonce, entry.Expiration
	return nil
}
