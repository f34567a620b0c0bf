package seller

import (
	"net/http"

	"github.com/souk402/souk/sdk/x402"
)

// The codes of a seller's own refusals. Any other is the facilitator's.
const (
	CodePaymentRequired        = "payment_required"
	CodeTermsMismatch          = "invalid_payload_accepted_mismatch"
	CodeChargeExceedsPayment   = "invalid_payment_below_charge"
	CodeFacilitatorUnavailable = "facilitator_unavailable"
	CodeSettlementUnknown      = "settlement_unknown"
)

// A Refusal says why a request was not served.
type Refusal struct {
	Status  int // 402, unless the payment cannot be read or the facilitator gave no verdict
	Code    string
	Message string

	settlement *x402.SettleResponse // the facilitator's answer, if that is the cause
	corrected  *x402.Requirements   // the buyer's option, with what lets it mend its voucher
}

func (r *Refusal) Error() string { return r.Code + ": " + r.Message }

func refuse(code, message string) *Refusal {
	return &Refusal{Status: http.StatusPaymentRequired, Code: code, Message: message}
}

var (
	errUnpaid     = refuse(CodePaymentRequired, "Pay as the PAYMENT-REQUIRED header asks.")
	errMismatch   = refuse(CodeTermsMismatch, "The payment is for other terms than those now offered. Sign a new one.")
	errInProgress = refuse(x402.CodeInProgress, "Another request is using this payment. Send it again in a few seconds; do not sign another.")
	errServed     = refuse(x402.CodeAlreadySettled, "This payment has been used.")
	errConflict   = refuse(x402.CodeIdempotencyConflict, "This payment was sent with another request. Repeat that request exactly.")
	errClaimed    = refuse(x402.CodeIdempotencyConflict, "This payment has been presented before. Sign a new one.")
	errUnderpaid  = refuse(CodeChargeExceedsPayment, "This answer costs more than was settled for the one that was lost.")

	errUnreadable = &Refusal{Status: http.StatusBadRequest, Code: x402.CodeInvalidPayload, Message: "The payment is not an x402 version 2 payload."}
	errNoVerdict  = &Refusal{
		Status: http.StatusServiceUnavailable, Code: CodeFacilitatorUnavailable,
		Message: "The facilitator did not take the payment, and nothing was charged. Try again later.",
	}
	errUnknown = &Refusal{
		Status: http.StatusBadGateway, Code: CodeSettlementUnknown,
		Message: "The payment may have been settled. Send the same request again; do not sign another.",
	}
)
