package stellarfacts

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Signers returns the keys that may sign for an account now: its heaviest signers. That leaves out a
// retired master key and a lesser co-signer. For an account that is not on the ledger it is the account's own key. A contract has none.
func (r *Reader) Signers(ctx context.Context, network, account string) ([]string, error) {
	chain := r.chains[network]
	if chain == nil {
		return nil, fmt.Errorf("%s is not served here", network)
	}
	address, err := stellar.ParseAddress(account)
	if err != nil || !address.IsAccount() {
		return nil, err
	}
	entries, err := chain.entries(ctx, []xdr.LedgerKey{stellarrpc.AccountKey(address)})
	switch {
	case err != nil:
		return nil, err
	case entries[0] == nil:
		return []string{account}, nil
	}
	return heaviest(entries[0].Data.Account.SignerSummary()), nil
}

func heaviest(weights map[string]int32) []string {
	// A hash or a pre-authorized transaction can be a signer too, and signs no message.
	maps.DeleteFunc(weights, func(key string, _ int32) bool { return !strkey.IsValidEd25519PublicKey(key) })
	most := int32(1)
	for _, weight := range weights {
		most = max(most, weight)
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(weights)), func(key string) bool { return weights[key] < most })
}
