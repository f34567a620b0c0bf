package stellar

import "github.com/oasisprotocol/curve25519-voi/primitives/ed25519"

var hostRules = &ed25519.Options{Verify: &ed25519.VerifyOptions{AllowNonCanonicalA: true, CofactorlessVerify: true}}

// VerifySignature checks an ed25519 signature as the Soroban host does, with ed25519-dalek's
// verify_strict. Go's standard library would also accept keys of small order.
func VerifySignature(key, message, signature []byte) bool {
	return len(key) == ed25519.PublicKeySize && ed25519.VerifyWithOptions(key, message, signature, hostRules)
}
