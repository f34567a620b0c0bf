package ledger

import (
	"crypto/ed25519"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/stellar/go-stellar-sdk/xdr"
)

// Signers returns the weight of each ed25519 key that can sign for an account.
func Signers(account *xdr.AccountEntry) map[xdr.Uint256]uint32 {
	weights := map[xdr.Uint256]uint32{}
	if weight := account.MasterKeyWeight(); weight > 0 {
		weights[*account.AccountId.Ed25519] = uint32(weight)
	}
	for _, signer := range account.Signers {
		if key, ok := signer.Key.GetEd25519(); ok {
			weights[key] = min(uint32(signer.Weight), 255)
		}
	}
	return weights
}

type signed struct {
	key       [32]byte
	message   string
	signature [ed25519.SignatureSize]byte
}

// A signature is checked when simulated, queued and applied. Like core, we cache the result.
var verifyCache, _ = lru.New[signed, bool](1 << 14)

// Verify reports whether signature is key's signature of message.
func Verify(key xdr.Uint256, message, signature []byte) bool {
	if len(signature) != ed25519.SignatureSize {
		return false
	}
	input := signed{key, string(message), [ed25519.SignatureSize]byte(signature)}
	valid, known := verifyCache.Get(input)
	if !known {
		valid = ed25519.Verify(key[:], message, signature)
		verifyCache.Add(input, valid)
	}
	return valid
}
