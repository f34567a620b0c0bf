package stellar

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"
)

// The two kinds of address credential. Only V2 signs the payer's address too.
const (
	CredentialsV1 = xdr.SorobanCredentialsTypeSorobanCredentialsAddress
	CredentialsV2 = xdr.SorobanCredentialsTypeSorobanCredentialsAddressV2
)

// NewCredentials returns an address's V1 or V2 credentials, unsigned.
func NewCredentials(kind xdr.SorobanCredentialsType, signer Address, nonce int64, expiration uint32) xdr.SorobanCredentials {
	address := &xdr.SorobanAddressCredentials{
		Address:                   signer.ScAddress(),
		Nonce:                     xdr.Int64(nonce),
		SignatureExpirationLedger: xdr.Uint32(expiration),
		Signature:                 xdr.ScVal{Type: xdr.ScValTypeScvVoid},
	}
	if kind == CredentialsV2 {
		return xdr.SorobanCredentials{Type: kind, AddressV2: address}
	}
	return xdr.SorobanCredentials{Type: kind, Address: address}
}

// Authorized returns the tree that authorizes a call, and the calls that it makes in the signer's name.
func Authorized(call xdr.InvokeContractArgs, subcalls ...xdr.InvokeContractArgs) xdr.SorobanAuthorizedInvocation {
	tree := xdr.SorobanAuthorizedInvocation{Function: xdr.SorobanAuthorizedFunction{
		Type: xdr.SorobanAuthorizedFunctionTypeSorobanAuthorizedFunctionTypeContractFn, ContractFn: &call,
	}}
	for _, subcall := range subcalls {
		tree.SubInvocations = append(tree.SubInvocations, Authorized(subcall))
	}
	return tree
}

// AddressCredentials returns an entry's V1 or V2 credentials, and nil for
// source-account and delegated ones.
func AddressCredentials(entry xdr.SorobanAuthorizationEntry) *xdr.SorobanAddressCredentials {
	switch entry.Credentials.Type {
	case CredentialsV1:
		return entry.Credentials.Address
	case CredentialsV2:
		return entry.Credentials.AddressV2
	default:
		return nil
	}
}

// SignaturePayload returns the hash that an entry's signers sign.
func (n Network) SignaturePayload(entry xdr.SorobanAuthorizationEntry) ([32]byte, error) {
	credentials := AddressCredentials(entry)
	if credentials == nil {
		return [32]byte{}, errors.New("the authorization has no address credentials")
	}
	var preimage xdr.HashIdPreimage
	if entry.Credentials.Type == CredentialsV2 {
		preimage.Type = xdr.EnvelopeTypeEnvelopeTypeSorobanAuthorizationWithAddress
		preimage.SorobanAuthorizationWithAddress = &xdr.HashIdPreimageSorobanAuthorizationWithAddress{
			NetworkId: n.Hash(), Nonce: credentials.Nonce, SignatureExpirationLedger: credentials.SignatureExpirationLedger,
			Address: credentials.Address, Invocation: entry.RootInvocation,
		}
	} else {
		preimage.Type = xdr.EnvelopeTypeEnvelopeTypeSorobanAuthorization
		preimage.SorobanAuthorization = &xdr.HashIdPreimageSorobanAuthorization{
			NetworkId: n.Hash(), Nonce: credentials.Nonce, SignatureExpirationLedger: credentials.SignatureExpirationLedger,
			Invocation: entry.RootInvocation,
		}
	}
	return hash(&preimage)
}

// AccountSignature returns ed25519 signatures, given by public key, in the form that
// a G account requires: one {public_key, signature} map for each, in rising key order.
func AccountSignature(signatures map[[32]byte][]byte) xdr.ScVal {
	var items []xdr.ScVal
	for _, key := range slices.SortedFunc(maps.Keys(signatures), func(a, b [32]byte) int { return bytes.Compare(a[:], b[:]) }) {
		items = append(items, MapVal(
			xdr.ScMapEntry{Key: SymbolVal("public_key"), Val: BytesVal(key[:])},
			xdr.ScMapEntry{Key: SymbolVal("signature"), Val: BytesVal(signatures[key])},
		))
	}
	return VecVal(items...)
}

// Sign sets an entry's signature to that of a G account with these signers.
func (n Network) Sign(entry *xdr.SorobanAuthorizationEntry, signers ...*keypair.Full) error {
	payload, err := n.SignaturePayload(*entry)
	if err != nil {
		return err
	}
	signatures := map[[32]byte][]byte{}
	for _, signer := range signers {
		if signatures[MustAddress(signer.Address()).Key()], err = signer.Sign(payload[:]); err != nil {
			return fmt.Errorf("sign authorization: %w", err)
		}
	}
	AddressCredentials(*entry).Signature = AccountSignature(signatures)
	return nil
}
