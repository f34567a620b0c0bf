package prepaid

import (
	"context"
	"errors"
	"fmt"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/prepaid/treasury"
)

// A Rotation is the result of RotateKey.
type Rotation struct {
	Treasury string `json:"treasury"`
	// OtherSigners can also sign for the treasury. After a leak, a thief may have added one.
	OtherSigners []string `json:"otherSigners"`
	Reencrypted  int      `json:"reencrypted"`
	// Unreadable counts the stored values that neither key decrypts.
	Unreadable int `json:"unreadable"`
}

// RotateKey replaces the treasury's key on chain, and encrypts stored secrets under the
// new one. The treasury keeps its address. Running it again finishes whatever is left to do.
func RotateKey(ctx context.Context, auditor treasury.Auditor, oldKey, newKey *keypair.Full) (Rotation, error) {
	r := Rotation{Treasury: auditor.Book.Treasury.String()}
	if oldKey.Equal(newKey) {
		return r, errors.New("the new key is the same as the old one")
	}
	signers, err := auditor.ReplaceSigner(ctx, oldKey, newKey)
	if err != nil {
		return r, err
	}
	for signer, weight := range signers {
		if signer != newKey.Address() && weight > 0 {
			r.OtherSigners = append(r.OtherSigners, signer)
		}
	}
	from, to := account.Keyring(oldKey.Seed()), account.Keyring(newKey.Seed())
	for _, column := range []account.SealedColumn{mcpbilling.UpstreamTokens, account.Replies} {
		resealed, unreadable, err := column.Reseal(ctx, auditor.Pool, from, to)
		if err != nil {
			return r, fmt.Errorf("the key is replaced on chain, but %s is not encrypted under it yet, so run this again: %w", column.Table, err)
		}
		r.Reencrypted, r.Unreadable = r.Reencrypted+resealed, r.Unreadable+unreadable
	}
	return r, nil
}
