package treasury

import (
	"context"
	"errors"
	"fmt"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	eventPageSize = 1000
	// retentionMargin keeps the first ledger asked for from being dropped while the request travels.
	retentionMargin = 2
)

// A Transfer moved the asset into the treasury, or out of it if its amount is negative.
type Transfer struct {
	ID          string `json:"-"`
	Transaction string `json:"transaction"`
	Account     string `json:"account"`
	Amount      int64  `json:"amount,string"`
	Ledger      uint32 `json:"ledger"`
}

// holdings asks the token itself what the treasury holds, as of a ledger no older than atLeast.
func (a Auditor) holdings(ctx context.Context, atLeast uint32) (int64, error) {
	amount, err := a.RPC.AtLeast(atLeast).Balance(ctx, stellar.MustAddress(a.Book.Asset.Contract), a.Book.Treasury)
	switch {
	case errors.Is(err, stellarrpc.ErrNoBalance), err == nil && !amount.IsInt64():
		return 0, fmt.Errorf("the token states no balance for the treasury %s, which needs a %s trustline", a.Book.Treasury, a.Book.Asset.Symbol)
	case err != nil:
		return 0, err
	}
	return amount.Int64(), nil
}

func firstReadable(health protocol.GetHealthResponse) uint32 {
	if health.LatestLedger-health.OldestLedger+1 < health.LedgerRetentionWindow {
		return health.OldestLedger // The node is not dropping any yet.
	}
	return min(health.OldestLedger+retentionMargin, health.LatestLedger)
}

// transfers returns the treasury's transfers in all the ledgers that the RPC still holds.
func (a Auditor) transfers(ctx context.Context, health protocol.GetHealthResponse) ([]Transfer, error) {
	name, _ := xdr.MarshalBase64(stellar.SymbolVal("transfer")) // Neither value can fail to encode.
	treasury, _ := xdr.MarshalBase64(a.Book.Treasury.ScVal())
	query := stellarrpc.EventQuery{StartLedger: firstReadable(health), Limit: eventPageSize, Filters: []stellarrpc.EventFilter{{
		ContractIDs: []string{a.Book.Asset.Contract},
		Topics:      [][]string{{name, treasury, "*", "**"}, {name, "*", treasury, "**"}},
	}}}
	var transfers []Transfer
	for {
		page, err := a.RPC.AtLeast(health.LatestLedger).Events(ctx, query)
		if err != nil {
			return nil, err
		}
		for _, event := range page.Events {
			transfer, err := a.readTransfer(event)
			if err != nil {
				return nil, fmt.Errorf("transaction %s: %w", event.TransactionHash, err)
			}
			if transfer.Amount != 0 {
				transfers = append(transfers, transfer)
			}
		}
		// A short page is not the end: a node scans only so many ledgers at a time.
		cursor, err := protocol.ParseCursor(page.Cursor)
		switch {
		case err != nil:
			return nil, fmt.Errorf("read the RPC's cursor: %w", err)
		case len(page.Events) < eventPageSize && cursor.Ledger >= health.LatestLedger:
			return transfers, nil
		case page.Cursor == query.Cursor:
			return nil, errors.New("the RPC's cursor does not advance")
		}
		query.Cursor = page.Cursor
	}
}

// readTransfer also reads classic payments, whose memos landing.TransferIn would refuse.
func (a Auditor) readTransfer(event protocol.EventInfo) (Transfer, error) {
	made, ok := landing.ParseTransferEvent(landing.DecodeEvent(event))
	if !ok || !made.Amount.IsInt64() {
		return Transfer{}, errors.New("an event is not a transfer")
	}
	other, amount := made.From, made.Amount
	switch {
	case made.From.Equals(made.To):
		return Transfer{}, nil
	case made.From.Equals(a.Book.Treasury.ScAddress()):
		other = made.To
		amount.Neg(amount)
	}
	account, err := other.String()
	return Transfer{ID: event.ID, Transaction: event.TransactionHash, Account: account, Amount: amount.Int64(), Ledger: uint32(event.Ledger)}, err
}
