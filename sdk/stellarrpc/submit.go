package stellarrpc

import (
	"context"
	"fmt"
	"time"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"
)

const (
	submitTimeout = time.Minute
	submitPause   = 250 * time.Millisecond
)

// A FailedError is a transaction that the network refused, or that failed in a ledger.
type FailedError struct{ Code xdr.TransactionResultCode }

func (e *FailedError) Error() string {
	return "the network refused the transaction with " + ResultName(e.Code)
}

// Submit sends a signed envelope in base64, waits up to a minute for it to succeed, and returns its ledger.
// It suits a transaction that is safe to make again: after any error but a [*FailedError], this one may yet land.
func (c *Client) Submit(ctx context.Context, envelope string) (ledger uint32, _ error) {
	ctx, cancel := context.WithTimeout(ctx, submitTimeout)
	defer cancel()
	sent, err := c.Send(ctx, envelope)
	for err == nil && sent.ErrorResultXDR == "" {
		select {
		case <-ctx.Done():
			return 0, fmt.Errorf("transaction %s is not in a ledger yet; try again", sent.Hash)
		case <-time.After(submitPause):
		}
		found, _ := c.Transaction(ctx, sent.Hash) // After an error it is asked again.
		switch {
		case found.Status == protocol.TransactionStatusSuccess:
			return found.Ledger, nil
		case found.ResultXDR != "":
			return 0, &FailedError{ResultCode(found.ResultXDR)}
		case sent.Status == SendLater: // The node that answered has not queued it.
			sent, err = c.Send(ctx, envelope)
		}
	}
	if err != nil {
		return 0, err
	}
	return 0, &FailedError{ResultCode(sent.ErrorResultXDR)}
}
