package buyer

import (
	"cmp"
	"context"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

// A Signer authorizes payments from one address. Its key may be in memory, in
// a key management service, or behind a smart account.
type Signer interface {
	// Address returns the payer: an account (G) or a contract (C).
	Address() string
	// SignAuthorization returns the signature for an entry's credentials, and must not change the
	// entry. The hash to sign is [stellar.Network.SignaturePayload]. An account's signature has the
	// form of [stellar.AccountSignature], and a contract's is whatever its __check_auth expects.
	SignAuthorization(ctx context.Context, network stellar.Network, entry xdr.SorobanAuthorizationEntry) (xdr.ScVal, error)
}

// A KeySigner pays with a secret key that is in memory.
type KeySigner struct {
	Key *keypair.Full
	// Account is the address that pays, if the key signs for another than its own.
	Account string
}

// Address implements [Signer].
func (s KeySigner) Address() string { return cmp.Or(s.Account, s.Key.Address()) }

// SessionKey returns a key for [Channels]. It is derived from the secret key, so it needs no backup of its own.
func (s KeySigner) SessionKey() channel.SessionKey {
	return channel.DeriveSessionKey(strkey.MustDecode(strkey.VersionByteSeed, s.Key.Seed()))
}

// SignAuthorization implements [Signer].
func (s KeySigner) SignAuthorization(_ context.Context, network stellar.Network, entry xdr.SorobanAuthorizationEntry) (xdr.ScVal, error) {
	payload, err := network.SignaturePayload(entry)
	if err != nil {
		return xdr.ScVal{}, err
	}
	signature, err := s.Key.Sign(payload[:])
	return stellar.AccountSignature(map[[32]byte][]byte{stellar.MustAddress(s.Key.Address()).Key(): signature}), err
}
