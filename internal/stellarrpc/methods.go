package stellarrpc

import (
	"context"
	"errors"
	"fmt"
	"strings"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/stellar"
)

// MaxKeys is the most ledger keys that one call of Entries takes.
const MaxKeys = 200

// The answers of sendTransaction.
const (
	SendPending   = "PENDING"
	SendDuplicate = "DUPLICATE"
	SendLater     = "TRY_AGAIN_LATER"
	SendError     = "ERROR"
)

// Health returns the range of ledgers that a node holds. It is the cheap way to
// learn the latest one.
func (c *Client) Health(ctx context.Context) (protocol.GetHealthResponse, error) {
	return call(ctx, c, protocol.GetHealthMethodName, nil, func(r *protocol.GetHealthResponse) (uint32, error) {
		return r.LatestLedger, nil
	})
}

// Network returns the network's passphrase, protocol version and Friendbot.
func (c *Client) Network(ctx context.Context) (protocol.GetNetworkResponse, error) {
	return call[protocol.GetNetworkResponse](ctx, c, protocol.GetNetworkMethodName, nil, nil)
}

// FeeStats returns the inclusion fees of recent ledgers.
func (c *Client) FeeStats(ctx context.Context) (protocol.GetFeeStatsResponse, error) {
	return call(ctx, c, protocol.GetFeeStatsMethodName, nil, func(r *protocol.GetFeeStatsResponse) (uint32, error) {
		return r.LatestLedger, nil
	})
}

// Simulate runs a contract call in one of protocol's AuthModes. The answer's
// Error, if set, is the host's verdict on the call; a node's own trouble, which
// it reports in the same field, is returned as an error.
func (c *Client) Simulate(ctx context.Context, envelope xdr.TransactionEnvelope, authMode string) (protocol.SimulateTransactionResponse, error) {
	encoded, err := stellar.Encode64(&envelope)
	if err != nil {
		return protocol.SimulateTransactionResponse{}, fmt.Errorf("encode the transaction: %w", err)
	}
	request := protocol.SimulateTransactionRequest{Transaction: encoded, AuthMode: authMode}
	return call(ctx, c, protocol.SimulateTransactionMethodName, &request, func(r *protocol.SimulateTransactionResponse) (uint32, error) {
		switch {
		case r.Error != "" && !strings.Contains(r.Error, "HostError"):
			return 0, errors.New(r.Error)
		case r.Error == "" && r.TransactionDataXDR == "":
			return 0, errors.New("the answer has neither a result nor an error")
		}
		return r.LatestLedger, nil
	})
}

// Send submits a signed envelope in base64. Whatever it returns, the envelope
// is public from now on and may land.
func (c *Client) Send(ctx context.Context, envelope string) (protocol.SendTransactionResponse, error) {
	request := protocol.SendTransactionRequest{Transaction: envelope}
	return call(ctx, c, protocol.SendTransactionMethodName, request, func(r *protocol.SendTransactionResponse) (uint32, error) {
		switch r.Status {
		case SendPending, SendDuplicate, SendLater, SendError:
			return r.LatestLedger, nil
		}
		return 0, fmt.Errorf("unknown status %s", r.Status)
	})
}

// Transaction looks up a transaction by its outer or inner hash.
func (c *Client) Transaction(ctx context.Context, hash string) (protocol.GetTransactionResponse, error) {
	request := protocol.GetTransactionRequest{Hash: hash}
	return call(ctx, c, protocol.GetTransactionMethodName, request, func(r *protocol.GetTransactionResponse) (uint32, error) {
		switch r.Status {
		case protocol.TransactionStatusSuccess, protocol.TransactionStatusFailed, protocol.TransactionStatusNotFound:
			return max(r.LatestLedger, r.Ledger), nil
		}
		return 0, fmt.Errorf("unknown status %s", r.Status)
	})
}

type pageParams struct {
	StartLedger uint32        `json:"startLedger,omitzero"`
	Pagination  pagination    `json:"pagination"`
	Filters     []EventFilter `json:"filters,omitzero"`
}

type pagination struct {
	Cursor string `json:"cursor,omitzero"`
	Limit  uint   `json:"limit,omitzero"`
}

// normal drops the start beside a cursor, since nodes refuse the two together.
func (p pageParams) normal() pageParams {
	if p.Pagination.Cursor != "" {
		p.StartLedger = 0
	}
	return p
}

// Transactions returns one page of all transactions in the order applied, from
// a ledger on or after the cursor of an earlier page.
func (c *Client) Transactions(ctx context.Context, start uint32, cursor string, limit uint) (protocol.GetTransactionsResponse, error) {
	params := pageParams{StartLedger: start, Pagination: pagination{cursor, limit}}.normal()
	return call(ctx, c, protocol.GetTransactionsMethodName, params, func(r *protocol.GetTransactionsResponse) (uint32, error) {
		return r.LatestLedger, nil
	})
}

// An EventFilter selects contract events. Each topic pattern holds base64
// values, "*" for any one topic, and perhaps a final "**" for the rest.
type EventFilter struct {
	ContractIDs []string   `json:"contractIds,omitempty"`
	Topics      [][]string `json:"topics,omitempty"`
}

// An EventQuery starts at a ledger, or after the cursor of an earlier page.
type EventQuery struct {
	StartLedger uint32
	Cursor      string
	Limit       uint
	Filters     []EventFilter
}

// Events returns one page of the events of successful transactions.
func (c *Client) Events(ctx context.Context, query EventQuery) (protocol.GetEventsResponse, error) {
	params := pageParams{query.StartLedger, pagination{query.Cursor, query.Limit}, query.Filters}.normal()
	return call(ctx, c, protocol.GetEventsMethodName, params, func(r *protocol.GetEventsResponse) (uint32, error) {
		return r.LatestLedger, nil
	})
}

// An Entry is a ledger entry as a node holds it.
type Entry struct {
	Data      xdr.LedgerEntryData
	Modified  uint32  // the ledger that last wrote it
	LiveUntil *uint32 // for contract data and code; 0 once archived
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
