package soroban

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
)

const (
	checkAuth     = "__check_auth"
	maxSignatures = 20
)

// Credentials returns the signed part of any address credentials, and nil for the source account's.
func Credentials(c xdr.SorobanCredentials) *xdr.SorobanAddressCredentials {
	switch {
	case c.AddressV2 != nil:
		return c.AddressV2
	case c.AddressWithDelegates != nil:
		return &c.AddressWithDelegates.AddressCredentials
	default:
		return c.Address
	}
}

func newCredentials(signed xdr.SorobanAddressCredentials, v2 bool) xdr.SorobanCredentials {
	if v2 {
		return xdr.SorobanCredentials{Type: xdr.SorobanCredentialsTypeSorobanCredentialsAddressV2, AddressV2: &signed}
	}
	return xdr.SorobanCredentials{Type: xdr.SorobanCredentialsTypeSorobanCredentialsAddress, Address: &signed}
}

func signaturePayload(networkID xdr.Hash, entry xdr.SorobanAuthorizationEntry) xdr.Hash {
	signed := Credentials(entry.Credentials)
	preimage := xdr.HashIdPreimage{Type: xdr.EnvelopeTypeEnvelopeTypeSorobanAuthorization}
	if entry.Credentials.Address != nil {
		preimage.SorobanAuthorization = &xdr.HashIdPreimageSorobanAuthorization{
			NetworkId: networkID, Nonce: signed.Nonce, SignatureExpirationLedger: signed.SignatureExpirationLedger,
			Invocation: entry.RootInvocation,
		}
	} else {
		preimage.Type = xdr.EnvelopeTypeEnvelopeTypeSorobanAuthorizationWithAddress
		preimage.SorobanAuthorizationWithAddress = &xdr.HashIdPreimageSorobanAuthorizationWithAddress{
			NetworkId: networkID, Nonce: signed.Nonce, SignatureExpirationLedger: signed.SignatureExpirationLedger,
			Address: signed.Address, Invocation: entry.RootInvocation,
		}
	}
	return sha256.Sum256(ledger.Encode(&preimage))
}

// checkAccount is how the host authenticates a G account.
func (r *run) checkAccount(id xdr.AccountId, payload xdr.Hash, signature xdr.ScVal) {
	signatures, ok := scval.Items(signature)
	switch {
	case !ok:
		panic(&Failure{Cause: errUnexpectedVal})
	case len(signatures) > maxSignatures:
		r.fail(errAuthentication, "too many account signers", scval.U32(uint32(len(signatures))))
	case len(signatures) == 0:
		r.fail(errAuthentication, "no account signatures found")
	}
	account := r.account(id)
	weights := ledger.Signers(account)
	var weight uint32
	var previous []byte
	for _, item := range signatures {
		key, signed := splitSignature(item)
		if previous != nil && bytes.Compare(previous, key[:]) >= 0 {
			r.fail(errAuthentication, "public keys are not ordered", scval.Bytes(previous), scval.Bytes(key[:]))
		}
		r.verify(key, payload[:], signed)
		if weights[key] == 0 {
			r.fail(errAuthentication, "signer does not belong to account", scval.Bytes(key[:]))
		}
		weight, previous = weight+weights[key], key[:]
	}
	if threshold := uint32(account.ThresholdMedium()); weight < threshold {
		r.fail(errAuthentication, "signature weight is lower than threshold", scval.U32(weight), scval.U32(threshold))
	}
}

func splitSignature(item xdr.ScVal) (xdr.Uint256, []byte) {
	key, _ := scval.Member(item, "public_key")
	signature, _ := scval.Member(item, "signature")
	if key.Bytes == nil || len(*key.Bytes) != ed25519.PublicKeySize || signature.Bytes == nil {
		panic(&Failure{Cause: errUnexpectedVal})
	}
	return xdr.Uint256(*key.Bytes), *signature.Bytes
}

func (r *run) verify(key xdr.Uint256, payload, signature []byte) {
	r.charge(signatureCost)
	if !ledger.Verify(key, payload, signature) {
		r.fail(errCrypto, "failed ED25519 verification")
	}
}
