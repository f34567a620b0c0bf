package account

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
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

// A SealedColumn holds values from Seal. OwnerColumn is the table's primary key, and each value's owner.
type SealedColumn struct {
	Table, OwnerColumn, Column string
}

// Reseal encrypts under one keyring the values that are encrypted under another.
// It counts them, and those that neither keyring opens. It uses two connections.
func (c SealedColumn) Reseal(ctx context.Context, pool *pgxpool.Pool, from, to Keyring) (resealed, unreadable int, err error) {
	update := fmt.Sprintf(`UPDATE %s SET %s = $3 WHERE %s = $1 AND %[2]s = $2`, c.Table, c.Column, c.OwnerColumn)
	rows, _ := pool.Query(ctx, fmt.Sprintf(`SELECT %s, %s FROM %s WHERE %[2]s IS NOT NULL`, c.OwnerColumn, c.Column, c.Table))
	var owner, sealed []byte
	_, err = pgx.ForEachRow(rows, []any{&owner, &sealed}, func() error {
		if data, err := from.Open(string(owner), sealed); err == nil {
			resealed++
			_, err = pool.Exec(ctx, update, owner, sealed, to.Seal(string(owner), data))
			return err
		}
		if _, err := to.Open(string(owner), sealed); err != nil {
			unreadable++
		}
		return nil
	})
	return resealed, unreadable, err
}
