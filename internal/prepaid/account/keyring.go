package account

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
)

// A Keyring is a secret of at least 256 random bits. The service's own keys derive from it, and
// it seals what must be stored but not be readable from a copy of the database.
type Keyring string

// Key returns the key for one purpose. It tells nothing of the secret or of other keys.
func (k Keyring) Key(purpose string) [32]byte {
	mac := hmac.New(sha256.New, []byte(k))
	mac.Write([]byte("souk prepaid " + purpose))
	return [32]byte(mac.Sum(nil))
}

// Seal encrypts data so that it opens only for the same owner.
func (k Keyring) Seal(owner string, data []byte) []byte {
	return k.sealer(owner).Seal(nil, nil, data, nil)
}

// Open decrypts what Seal returned.
func (k Keyring) Open(owner string, sealed []byte) ([]byte, error) {
	return k.sealer(owner).Open(nil, nil, sealed, nil)
}

// sealer has a key for each owner, which keeps any one key far from the limit on random nonces.
func (k Keyring) sealer(owner string) cipher.AEAD {
	key := k.Key("seal " + owner)
	block, _ := aes.NewCipher(key[:]) // Neither call fails on a 32-byte key.
	sealer, _ := cipher.NewGCMWithRandomNonce(block)
	return sealer
}
