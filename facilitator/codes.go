package facilitator

import (
	"context"
	"errors"
	"log/slog"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Codes for a payment that has not been sent. The same request may pass later.
const (
	CodeChannelUnavailable    = "settle_exact_stellar_channel_unavailable"
	CodeSponsorUnavailable    = "settle_exact_stellar_sponsor_unavailable"
	CodeCallerBudgetExhausted = "settle_exact_stellar_caller_budget_exhausted"
	CodePayerCooldown         = "settle_exact_stellar_payer_cooldown"
	CodePayerRateLimited      = "settle_exact_stellar_payer_rate_limited"
	CodePayToRateLimited      = "settle_exact_stellar_payto_rate_limited"
	CodeSigningFailed         = "settle_exact_stellar_fee_bump_signing_failed"
)

// Codes for an authorization that has been sent.
const (
	CodePending             = "settlement_pending"
	CodeInProgress          = "settle_exact_stellar_settlement_in_progress"
	CodeAlreadySettled      = "settle_exact_stellar_already_settled"
	CodeIdempotencyConflict = "settle_exact_stellar_idempotency_conflict"
	CodeTransactionExpired  = "settle_exact_stellar_transaction_expired"
	CodeSubmissionFailed    = "settle_exact_stellar_transaction_submission_failed"
	CodeTransactionFailed   = "invalid_transaction_state"
)

// Codes for a fault of ours or the RPC's, which says nothing of the payment.
const (
	CodeUnexpectedVerify = "unexpected_verify_error"
	CodeUnexpectedSettle = "unexpected_settle_error"
)

// CodeSettlementNotFound answers a lookup.
const CodeSettlementNotFound = "settlement_not_found"

func refusalIn(err error) *rules.Refusal {
	refusal, _ := errors.AsType[*rules.Refusal](err)
	return refusal
}

// explain returns what a caller is told of an error. The text of anything but a
// refusal is logged and kept from the caller.
func (n *network) explain(ctx context.Context, err error, unexpected string) *rules.Refusal {
	if refusal := refusalIn(err); refusal != nil {
		return refusal
	}
	if ctx.Err() == nil {
		n.requestLog.Do(func() { slog.WarnContext(ctx, "could not judge a payment", "network", n.id, "error", err) })
	}
	culprit := "The facilitator"
	if _, ok := errors.AsType[*stellarrpc.Error](err); ok {
		culprit = "The facilitator's Stellar RPC"
	}
	return rules.Refuse(unexpected, "%s failed, not the payment. Send the same request again.", culprit)
}
