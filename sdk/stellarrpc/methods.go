package stellarrpc

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"strings"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
)

// TargetInterval is the time between ledgers, unless the network sets another.
const TargetInterval = 5 * time.Second

// The statuses that sendTransaction answers with.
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
	encoded, err := xdr.MarshalBase64(&envelope)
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

// ErrNoBalance means that a token answered the call of its balance function with no
// amount. A Stellar Asset Contract does so for an account that has no trustline.
var ErrNoBalance = errors.New("the token states no balance")

// Balance asks a SEP-41 token how many base units an address holds.
func (c *Client) Balance(ctx context.Context, token, holder stellar.Address) (*big.Int, error) {
	call := xdr.InvokeContractArgs{ContractAddress: token.ScAddress(), FunctionName: "balance", Args: []xdr.ScVal{holder.ScVal()}}
	answer, err := c.Simulate(ctx, stellar.CallEnvelope(call), protocol.AuthModeEnforce)
	if err != nil {
		return nil, err
	}
	var value xdr.ScVal
	if len(answer.Results) == 1 && answer.Results[0].ReturnValueXDR != nil && xdr.SafeUnmarshalBase64(*answer.Results[0].ReturnValueXDR, &value) == nil {
		if amount, ok := stellar.AmountIn(value); ok {
			return amount, nil
		}
	}
	return nil, ErrNoBalance
}

// Send submits a signed envelope in base64. Whatever it returns, the envelope
// is public from now on and may land.
func (c *Client) Send(ctx context.Context, envelope string) (protocol.SendTransactionResponse, error) {
	request := protocol.SendTransactionRequest{Transaction: envelope}
	return call(ctx, c, protocol.SendTransactionMethodName, request, func(r *protocol.SendTransactionResponse) (uint32, error) {
		switch r.Status {
		case SendPending, SendDuplicate:
			return max(r.LatestLedger, c.atLeast), nil // Even a lagging node passes it on.
		case SendLater, SendError:
			return r.LatestLedger, nil
		}
		return 0, fmt.Errorf("unknown status %s", r.Status)
	})
}

// ResultCode returns the code of a transaction result, or of the transaction
// inside a failed fee bump. What it cannot read counts as an internal error.
func ResultCode(encoded string) xdr.TransactionResultCode {
	var result xdr.TransactionResult
	if xdr.SafeUnmarshalBase64(encoded, &result) != nil {
		return xdr.TransactionResultCodeTxInternalError
	}
	if inner := result.Result.InnerResultPair; inner != nil {
		return inner.Result.Result.Code
	}
	return result.Result.Code
}

// ResultName returns a code as Stellar's documents write it, such as txBadSeq.
func ResultName(code xdr.TransactionResultCode) string {
	return "tx" + strings.TrimPrefix(code.String(), "TransactionResultCodeTx")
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
