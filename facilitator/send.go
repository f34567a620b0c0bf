package facilitator

import (
	"context"
	"encoding/base64"
	"log/slog"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/rpcqueue"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// sendPatience covers a rate limit or a lost answer. After it, the next ledger resends.
const sendPatience = 10 * time.Second

// A receipt is a node's last answer to a submission. It guides the next step,
// and proves nothing: even a refused transaction is public.
type receipt struct {
	hash, status string
	code         xdr.TransactionResultCode // if it was refused
}

func (r receipt) isQueued() bool {
	return r.status == stellarrpc.SendPending || r.status == stellarrpc.SendDuplicate
}

// isTurnedAway reports whether the queue had no room for these bytes, or has dropped
// them. Either way the node bans them for ten ledgers.
func (r receipt) isTurnedAway() bool {
	return r.status == stellarrpc.SendLater || r.code == xdr.TransactionResultCodeTxInsufficientFee
}

// isHopeless reports whether no bid, sequence number or wait would get the transaction in.
func (r receipt) isHopeless() bool {
	switch r.code {
	case xdr.TransactionResultCodeTxMalformed, xdr.TransactionResultCodeTxSorobanInvalid, xdr.TransactionResultCodeTxFailed,
		xdr.TransactionResultCodeTxFrozenKeyAccessed, xdr.TransactionResultCodeTxNotSupported,
		xdr.TransactionResultCodeTxBadAuth, xdr.TransactionResultCodeTxBadAuthExtra:
		return true
	default:
		return false
	}
}

func (t *tracker) receiptOf(f *flight) receipt {
	t.mu.Lock()
	defer t.mu.Unlock()
	if f.watch.receipt.hash != f.submission.Hash {
		return receipt{}
	}
	return f.watch.receipt
}

// send submits stored bytes. Sending the same bytes again is always safe.
func (t *tracker) send(ctx context.Context, w *watch, submission sponsor.Submission, share fair.Share) {
	ctx = rpcqueue.WithPriority(ctx, rpcqueue.Finishing, share)
	ledger := t.follower.Latest()
	envelope := base64.StdEncoding.EncodeToString(submission.Envelope)
	err := persist(ctx, sendPatience, func(ctx context.Context) error {
		// A node that lags refuses a sequence number that is right.
		answer, err := t.rpc.AtLeast(ledger).Send(ctx, envelope)
		if err != nil {
			if t.follower.Latest() != ledger {
				return nil
			}
			return err
		}
		r := receipt{hash: submission.Hash, status: answer.Status}
		result := answer.Status
		if answer.Status == stellarrpc.SendError {
			r.code = stellarrpc.ResultCode(answer.ErrorResultXDR)
			result = stellarrpc.ResultName(r.code)
		}
		submissionsTotal.WithLabelValues(t.id, result).Inc()
		t.mu.Lock()
		defer t.mu.Unlock()
		w.receipt = r
		return nil
	})
	if err != nil {
		submissionsTotal.WithLabelValues(t.id, "no_answer").Inc()
		slog.DebugContext(ctx, "a send went unanswered", "network", t.id, "error", err)
	}
}
