package soroban

import (
	"bytes"
	"crypto/ed25519"
	"crypto/sha256"
	"slices"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/strkey"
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

// An Authorization is an authorization entry for one call, before it is signed.
type Authorization struct {
	Address xdr.ScAddress
	Call    xdr.InvokeContractArgs
	Nonce   int64
	// Expiry is the last ledger in which it can be used.
	Expiry uint32
	// V2 chooses ADDRESS_V2 credentials over ADDRESS.
	V2 bool
}

// Sign returns the entry, signed by each key in the form that G accounts and SmartAccount expect.
func (a Authorization) Sign(passphrase string, keys ...*keypair.Full) xdr.SorobanAuthorizationEntry {
	entry := xdr.SorobanAuthorizationEntry{
		Credentials: newCredentials(xdr.SorobanAddressCredentials{
			Address: a.Address, Nonce: xdr.Int64(a.Nonce), SignatureExpirationLedger: xdr.Uint32(a.Expiry),
		}, a.V2),
		RootInvocation: xdr.SorobanAuthorizedInvocation{Function: contractFunction(a.Call)},
	}
	payload := signaturePayload(network.ID(passphrase), entry)
	public := func(key *keypair.Full) []byte { return strkey.MustDecode(strkey.VersionByteAccountID, key.Address()) }
	var signatures []xdr.ScVal
	for _, key := range slices.SortedFunc(slices.Values(keys), func(a, b *keypair.Full) int { return bytes.Compare(public(a), public(b)) }) {
		signature, _ := key.Sign(payload[:]) // A full key always signs.
		signatures = append(signatures, scval.Struct(
			scval.Field("public_key", scval.Bytes(public(key))), scval.Field("signature", scval.Bytes(signature))))
	}
	Credentials(entry.Credentials).Signature = scval.Vec(signatures...)
	return entry
}
