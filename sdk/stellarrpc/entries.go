package stellarrpc

import (
	"context"
	"errors"
	"fmt"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
)

// MaxKeys is the most ledger keys that one call of Entries takes. It needs at least one.
const MaxKeys = 200

// An Entry is a ledger entry as a node holds it.
type Entry struct {
	Data      xdr.LedgerEntryData
	Modified  uint32  // the ledger that last wrote it
	LiveUntil *uint32 // for contract data and code; 0 once archived
}

// Sequence returns an account's sequence number, or nil if there is no account.
func (e *Entry) Sequence() *int64 {
	if e == nil {
		return nil
	}
	return new(int64(e.Data.Account.SeqNum))
}

// AccountKey returns the ledger key of an account.
func AccountKey(account stellar.Address) xdr.LedgerKey {
	return xdr.LedgerKey{Type: xdr.LedgerEntryTypeAccount, Account: &xdr.LedgerKeyAccount{AccountId: account.AccountID()}}
}

// TrustlineKey returns the ledger key of an account's trustline for an issued asset.
func TrustlineKey(account stellar.Address, asset xdr.Asset) xdr.LedgerKey {
	return xdr.LedgerKey{Type: xdr.LedgerEntryTypeTrustline, TrustLine: &xdr.LedgerKeyTrustLine{AccountId: account.AccountID(), Asset: asset.ToTrustLineAsset()}}
}

// SettingKey returns the ledger key of one of the network's settings.
func SettingKey(id xdr.ConfigSettingId) xdr.LedgerKey {
	return xdr.LedgerKey{Type: xdr.LedgerEntryTypeConfigSetting, ConfigSetting: &xdr.LedgerKeyConfigSetting{ConfigSettingId: id}}
}

// Entries reads up to MaxKeys entries as of one ledger, which it also returns.
// The result parallels keys, with nil where there is no entry.
func (c *Client) Entries(ctx context.Context, keys ...xdr.LedgerKey) ([]*Entry, uint32, error) {
	var request protocol.GetLedgerEntriesRequest
	places := make(map[string][]int, len(keys))
	for i, key := range keys {
		encoded, err := xdr.MarshalBase64(key)
		if err != nil {
			return nil, 0, fmt.Errorf("encode a ledger key: %w", err)
		}
		if places[encoded] == nil {
			request.Keys = append(request.Keys, encoded)
		}
		places[encoded] = append(places[encoded], i)
	}
	var entries []*Entry
	answer, err := call(ctx, c, protocol.GetLedgerEntriesMethodName, request, func(r *protocol.GetLedgerEntriesResponse) (uint32, error) {
		entries = make([]*Entry, len(keys))
		for _, found := range r.Entries {
			entry := &Entry{Modified: found.LastModifiedLedger, LiveUntil: found.LiveUntilLedgerSeq}
			asked := places[found.KeyXDR]
			if asked == nil || xdr.SafeUnmarshalBase64(found.DataXDR, &entry.Data) != nil || entry.Data.Type != keys[asked[0]].Type {
				return 0, errors.New("an entry is unreadable or was not asked for")
			}
			for _, i := range asked {
				entries[i] = entry
			}
		}
		return r.LatestLedger, nil
	})
	if err != nil {
		return nil, 0, err
	}
	return entries, answer.LatestLedger, nil
}
