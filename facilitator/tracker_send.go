package facilitator

import (
	"context"
	"encoding/base64"
	"log/slog"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// sendTimeout covers a rate limit or a lost answer. After it, the next ledger's check sends again.
const sendTimeout = 10 * time.Second

// A sendResult is a node's last answer to a transaction. It guides the next
// step and proves nothing, since even a refused transaction is public.
type sendResult struct {
	hash, status string
	code         xdr.TransactionResultCode // if it was refused
}

func (r sendResult) isQueued() bool {
	return r.status == stellarrpc.SendPending || r.status == stellarrpc.SendDuplicate
}

// isOutbid reports whether the node's queue had no room for these bytes, or has
// dropped them. Either way the node bans them for ten ledgers.
func (r sendResult) isOutbid() bool {
	return r.status == stellarrpc.SendLater || r.code == xdr.TransactionResultCodeTxInsufficientFee
}

// isRejected reports whether no bid, sequence number or wait would get the transaction in.
func (r sendResult) isRejected() bool {
	switch r.code {
	case xdr.TransactionResultCodeTxMalformed, xdr.TransactionResultCodeTxSorobanInvalid, xdr.TransactionResultCodeTxFailed,
		xdr.TransactionResultCodeTxFrozenKeyAccessed, xdr.TransactionResultCodeTxNotSupported,
		xdr.TransactionResultCodeTxBadAuth, xdr.TransactionResultCodeTxBadAuthExtra:
		return true
	default:
		return false
	}
}

// send submits stored bytes. Sending the same bytes again is always safe.
func (t *tracker) send(ctx context.Context, w *watch, submission sponsor.Submission, share fair.Share) {
	network, ledger := t.policy.Network.ID, t.follower.Latest()
	envelope := base64.StdEncoding.EncodeToString(submission.Envelope)
	err := retry.Within(rpcqueue.WithPriority(ctx, rpcqueue.Finishing, share), sendTimeout, func(ctx context.Context) error {
		// A node that lags refuses a sequence number that is right.
		answer, err := t.rpc.AtLeast(ledger).Send(ctx, envelope)
		if err != nil {
			if t.follower.Latest() != ledger {
				return nil // The new ledger's check takes over.
			}
			return err
		}
		result, label := sendResult{hash: submission.Hash, status: answer.Status}, answer.Status
		if answer.Status == stellarrpc.SendError {
			result.code = stellarrpc.ResultCode(answer.ErrorResultXDR)
			label = stellarrpc.ResultName(result.code)
		}
		submissionsTotal.WithLabelValues(network, label).Inc()
		t.mu.Lock()
		defer t.mu.Unlock()
		w.lastSend = result
		return nil
	})
	if err != nil {
		submissionsTotal.WithLabelValues(network, "no_answer").Inc()
		slog.DebugContext(ctx, "a send went unanswered", "network", network, "error", err)
	}
}
