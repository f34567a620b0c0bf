package rules

import (
	"bytes"
	"encoding/base64"
	"slices"

	"github.com/oasisprotocol/curve25519-voi/primitives/ed25519"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	maxEnvelopeCharacters = 65536
	// maxSigners is the host's limit on the signatures of one account.
	maxSigners = 20
)

// Four bytes of XDR can stand for hundreds in memory. The depth leaves a smart
// account's signature about 25 levels of nesting.
var envelopeLimits = xdr.DecodeOptions{MaxDepth: 100, MaxMemoryBytes: 2 << 20}

func decodeEnvelope(text string) (*xdr.Transaction, error) {
	if len(text) > maxEnvelopeCharacters {
		return nil, Refuse(CodeTooLarge, "payload.transaction is over %d characters.", maxEnvelopeCharacters)
	}
	var envelope xdr.TransactionEnvelope
	raw, err := base64.StdEncoding.DecodeString(text)
	read := 0
	if err == nil {
		read, err = xdr.UnmarshalWithOptions(bytes.NewReader(raw), &envelope, envelopeLimits)
	}
	switch {
	case err != nil || read != len(raw):
		return nil, Refuse(CodeMalformed, "payload.transaction is not a transaction envelope in base64 XDR.")
	case envelope.V1 == nil:
		return nil, Refuse(CodeMalformed, "payload.transaction must be a v1 envelope, not v0 or a fee bump.")
	}
	return &envelope.V1.Tx, nil
}

func (p *Payment) checkEnvelope(required stellar.Transfer, ours func(stellar.Address) bool) error {
	tx, err := decodeEnvelope(p.request.Payload.Payload.Transaction)
	if err != nil {
		return err
	}
	if len(tx.Operations) == 1 {
		p.invoke = tx.Operations[0].Body.InvokeHostFunctionOp
	}
	if p.invoke == nil || p.invoke.HostFunction.InvokeContract == nil {
		return Refuse(CodeWrongOperation, "The transaction must have one operation, a contract call.")
	}
	var ok bool
	p.Transfer, ok = stellar.TransferOf(*p.invoke.HostFunction.InvokeContract)
	if !ok || p.From != p.From.Base() {
		return Refuse(CodeWrongFunction, "The call must be transfer(from, to, amount), from a G or C address, with an i128 amount.")
	}
	if !ours(p.From) {
		p.Payer = p.From.String()
	}

	operationSource := tx.Operations[0].SourceAccount
	switch {
	case ours(accountOf(tx.SourceAccount)) || operationSource != nil && ours(accountOf(*operationSource)):
		return Refuse(CodeUnsafeSource, "The transaction and its operation may not have the facilitator as their source.")
	case operationSource != nil:
		return Refuse(CodeOperationSourceSet, "The operation may not have a source account.")
	case ours(p.From):
		return Refuse(CodeFacilitatorIsPayer, "The payer may not be an account of the facilitator's.")
	}
	if err := checkTransfer(p.Transfer, required); err != nil {
		return err
	}
	if v2 := tx.Cond.V2; v2 != nil &&
		(v2.LedgerBounds != nil || v2.MinSeqNum != nil || v2.MinSeqAge != 0 || v2.MinSeqLedgerGap != 0 || len(v2.ExtraSigners) > 0) {
		return Refuse(CodeUnsupportedPreconditions, "The transaction may have time bounds, but no ledger bounds, sequence conditions or extra signers.")
	}
	return p.checkEntries(ours)
}

func accountOf(account xdr.MuxedAccount) stellar.Address {
	return stellar.AccountAddress(*account.ToAccountId().Ed25519)
}

func checkTransfer(made, required stellar.Transfer) error {
	switch {
	case made.Asset != required.Asset:
		return Refuse(CodeWrongAsset, "The call is to %s, not to the required asset %s.", made.Asset, required.Asset)
	case made.To != required.To:
		return Refuse(CodeWrongRecipient, "The transfer is to %s, not to payTo, %s.", made.To, required.To)
	case made.To.Base() == made.From:
		return Refuse(CodeSelfPayment, "The payer and the recipient are the same account.")
	case made.Amount.Cmp(required.Amount) != 0:
		return Refuse(CodeWrongAmount, "The transfer is of %s, not of the required %s.", made.Amount, required.Amount)
	}
	return nil
}

type authEntry = xdr.SorobanAuthorizationEntry

func signerOf(entry authEntry) stellar.Address {
	signer, _ := stellar.AddressOf(stellar.AddressCredentials(entry).Address)
	return signer
}

func isUnsigned(entry authEntry) bool {
	return stellar.AddressCredentials(entry).Signature.Type == xdr.ScValTypeScvVoid
}

func (p *Payment) checkEntries(ours func(stellar.Address) bool) error {
	entries := p.invoke.Auth
	switch {
	case slices.ContainsFunc(entries, func(e authEntry) bool { return stellar.AddressCredentials(e) == nil }):
		return Refuse(CodeUnsupportedAuthType, "Authorizations must have ADDRESS or ADDRESS_V2 credentials, not source-account or delegated ones.")
	case len(entries) == 0:
		return Refuse(CodeNoAuthEntries, "The operation carries no authorization.")
	case slices.ContainsFunc(entries, func(e authEntry) bool { return ours(signerOf(e).Base()) }):
		return Refuse(CodeFacilitatorInAuth, "No authorization may be for an account of the facilitator's.")
	case slices.ContainsFunc(entries, func(e authEntry) bool { return len(e.RootInvocation.SubInvocations) > 0 }):
		return Refuse(CodeHasSubinvocations, "An authorization may not have sub-invocations.")
	}

	// The host uses the first entry that fits, so that is the one to follow.
	i := slices.IndexFunc(entries, func(e authEntry) bool { return signerOf(e) == p.From })
	switch {
	case i < 0 || isUnsigned(entries[i]):
		return Refuse(CodeMissingPayerSignature, "The payer has not signed an authorization.")
	case slices.ContainsFunc(entries, isUnsigned):
		return Refuse(CodePendingSignatures, "An authorization besides the payer's is unsigned.")
	}
	p.entry = entries[i]
	authorized, ok := stellar.Transfer{}, false
	if call := p.entry.RootInvocation.Function.ContractFn; call != nil {
		authorized, ok = stellar.TransferOf(*call)
	}
	if !ok || !landing.SameTransfer(authorized, p.Transfer) {
		return Refuse(CodeInvocationMismatch, "The payer authorized something other than this call.")
	}
	credentials := stellar.AddressCredentials(p.entry)
	p.Nonce, p.Expiration = int64(credentials.Nonce), uint32(credentials.SignatureExpirationLedger)
	return nil
}

// asTheHost is ed25519-dalek's verify_strict. The standard library also accepts keys of small order.
var asTheHost = &ed25519.Options{Verify: &ed25519.VerifyOptions{AllowNonCanonicalA: true, CofactorlessVerify: true}}

// CheckSignature refuses an account's signature that no signer could have made,
// which spares the RPC a forgery. Whether the keys are the account's signers,
// and what a contract accepts, only a simulation can tell.
func (policy *Policy) CheckSignature(p *Payment) error {
	if !p.From.IsAccount() {
		return nil
	}
	payload, err := policy.Network.SignaturePayload(p.entry)
	if err != nil {
		return err
	}
	signatures, _ := stellar.AddressCredentials(p.entry).Signature.GetVec()
	if signatures == nil || len(*signatures) == 0 || len(*signatures) > maxSigners {
		return Refuse(CodeInvalidSignature, "An account's signature must be a vector of 1 to %d {public_key, signature} maps.", maxSigners)
	}
	var previous []byte
	for _, item := range *signatures {
		key, signature := bytesField(item, "public_key"), bytesField(item, "signature")
		if len(key) != ed25519.PublicKeySize || !ed25519.VerifyWithOptions(key, payload[:], signature, asTheHost) {
			return Refuse(CodeInvalidSignature, "The payer's signature is not valid for this transfer, nonce and expiration on %s.", policy.Network)
		}
		if bytes.Compare(previous, key) >= 0 {
			return Refuse(CodeInvalidSignature, "The payer's signatures must be in rising order of their keys.")
		}
		previous = key
	}
	return nil
}

func bytesField(value xdr.ScVal, name string) []byte {
	field, _ := stellar.Field(value, name)
	data, _ := field.GetBytes()
	return data
}
