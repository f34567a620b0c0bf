package x402

import "strings"

// The codes below are the values of invalidReason and errorReason. Programs match on them, so they never change.

// Codes for the request as a whole.
const (
	CodeInvalidPayload      = "invalid_payload"
	CodeInvalidVersion      = "invalid_x402_version"
	CodeUnsupportedScheme   = "unsupported_scheme"
	CodeInvalidNetwork      = "invalid_network"
	CodeNetworkMismatch     = "network_mismatch"
	CodeInvalidRequirements = "invalid_payment_requirements"
	CodeAccountBlocked      = "invalid_account_blocked"
)

// Codes for the seller's requirements.
const (
	CodeAssetNotAccepted  = "invalid_exact_stellar_requirements_asset_not_accepted"
	CodeInvalidPayTo      = "invalid_exact_stellar_requirements_invalid_pay_to"
	CodeInvalidAmount     = "invalid_exact_stellar_requirements_invalid_amount"
	CodeAmountOutOfRange  = "invalid_exact_stellar_requirements_amount_out_of_range"
	CodeTimeoutOutOfRange = "invalid_exact_stellar_requirements_timeout_out_of_range"
	CodeFeesNotSponsored  = "invalid_exact_stellar_requirements_fees_not_sponsored"
)

// Codes for the buyer's envelope.
const (
	CodeAcceptedMismatch         = "invalid_exact_stellar_payload_accepted_mismatch"
	CodeTooLarge                 = "invalid_exact_stellar_payload_too_large"
	CodeMalformed                = "invalid_exact_stellar_payload_malformed"
	CodeWrongOperation           = "invalid_exact_stellar_payload_wrong_operation"
	CodeWrongFunction            = "invalid_exact_stellar_payload_wrong_function_name"
	CodeUnsafeSource             = "invalid_exact_stellar_payload_unsafe_tx_or_op_source"
	CodeOperationSourceSet       = "invalid_exact_stellar_payload_operation_source_set"
	CodeFacilitatorIsPayer       = "invalid_exact_stellar_payload_facilitator_is_payer"
	CodeWrongAsset               = "invalid_exact_stellar_payload_wrong_asset"
	CodeWrongRecipient           = "invalid_exact_stellar_payload_wrong_recipient"
	CodeSelfPayment              = "invalid_exact_stellar_payload_self_payment"
	CodeWrongAmount              = "invalid_exact_stellar_payload_wrong_amount"
	CodeUnsupportedPreconditions = "invalid_exact_stellar_payload_unsupported_preconditions"
)

// Codes for the payer's authorization.
const (
	CodeUnsupportedAuthType    = "invalid_exact_stellar_payload_unsupported_credential_type"
	CodeNoAuthEntries          = "invalid_exact_stellar_payload_no_auth_entries"
	CodeFacilitatorInAuth      = "invalid_exact_stellar_payload_facilitator_in_auth"
	CodeHasSubinvocations      = "invalid_exact_stellar_payload_has_subinvocations"
	CodeMissingPayerSignature  = "invalid_exact_stellar_payload_missing_payer_signature"
	CodePendingSignatures      = "invalid_exact_stellar_payload_unexpected_pending_signatures"
	CodeInvocationMismatch     = "invalid_exact_stellar_payload_auth_invocation_mismatch"
	CodeInvalidSignature       = "invalid_exact_stellar_payload_invalid_signature"
	CodeNonceUsed              = "invalid_exact_stellar_payload_nonce_already_used"
	CodeSmartAccountRejected   = "invalid_exact_stellar_payload_smart_account_rejected"
	CodeUnauthorizedInvocation = "invalid_exact_stellar_payload_unauthorized_invocation"
	CodeExpired                = "invalid_exact_stellar_signature_expired"
	CodeExpirationTooSoon      = "invalid_exact_stellar_signature_expiration_too_soon"
	CodeExpirationTooFar       = "invalid_exact_stellar_signature_expiration_too_far"
)

// Codes of the upto scheme alone. Where its rule is exact's, so is its code.
const (
	CodeWrongContract       = "invalid_upto_stellar_requirements_wrong_contract"
	CodeWrongFacilitator    = "invalid_upto_stellar_requirements_wrong_facilitator"
	CodeExceedsCeiling      = "invalid_upto_stellar_payload_settlement_exceeds_amount"
	CodeDeadlineMismatch    = "invalid_upto_stellar_payload_deadline_mismatch"
	CodeNotYetValid         = "invalid_upto_stellar_payload_not_yet_valid"
	CodeSecretMissing       = "invalid_upto_stellar_secret_missing"
	CodeAlreadyClaimed      = "invalid_upto_stellar_already_claimed"
	CodeNotClaimant         = "invalid_upto_stellar_not_claimant"
	CodeContractUnavailable = "settle_upto_stellar_contract_unavailable"
)

// Codes for what the transfer does when it is run.
const (
	CodeInsufficientFunds         = "insufficient_funds"
	CodeAccountMissing            = "invalid_exact_stellar_payload_account_missing"
	CodePayerTrustlineMissing     = "invalid_exact_stellar_payload_payer_trustline_missing"
	CodeRecipientTrustlineMissing = "invalid_exact_stellar_payload_recipient_trustline_missing"
	CodeRecipientTrustlineFull    = "invalid_exact_stellar_payload_recipient_trustline_full"
	CodeTrustlineNotAuthorized    = "invalid_exact_stellar_payload_trustline_not_authorized"
	CodeArchivedState             = "invalid_exact_stellar_payload_archived_state"
	CodeTokenRejected             = "invalid_exact_stellar_payload_token_rejected"
	CodeSimulationFailed          = "invalid_exact_stellar_payload_simulation_failed"
	CodeFeeExceedsMaximum         = "invalid_exact_stellar_payload_fee_exceeds_maximum"
	CodeEventNotTransfer          = "invalid_exact_stellar_payload_event_not_transfer"
	CodeEventMissingContract      = "invalid_exact_stellar_payload_event_missing_contract_id"
	CodeEventWrongAsset           = "invalid_exact_stellar_payload_event_wrong_asset"
	CodeNoTransferEvents          = "invalid_exact_stellar_payload_no_transfer_events"
	CodeMultipleTransfers         = "invalid_exact_stellar_payload_multiple_transfers"
	CodeEventWrongFrom            = "invalid_exact_stellar_payload_event_wrong_from"
	CodeEventWrongTo              = "invalid_exact_stellar_payload_event_wrong_to"
	CodeEventWrongAmount          = "invalid_exact_stellar_payload_event_wrong_amount"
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

// Codes for payment channels and their vouchers.
const (
	CodeVoucherPayload      = "invalid_batch_settlement_stellar_voucher_payload"
	CodeDepositPayload      = "invalid_batch_settlement_stellar_deposit_payload"
	CodeDepositTooSmall     = "invalid_batch_settlement_stellar_deposit_below_min_deposit"
	CodeChannelIDMismatch   = "invalid_batch_settlement_stellar_channel_id_mismatch"
	CodeTokenMismatch       = "invalid_batch_settlement_stellar_token_mismatch"
	CodeReceiverMismatch    = "invalid_batch_settlement_stellar_receiver_mismatch"
	CodeAuthorizerMismatch  = "invalid_batch_settlement_stellar_receiver_authorizer_mismatch"
	CodeDelayMismatch       = "invalid_batch_settlement_stellar_withdraw_delay_mismatch"
	CodeVoucherSignature    = "invalid_batch_settlement_stellar_voucher_signature"
	CodeVoucherExpired      = "invalid_batch_settlement_stellar_voucher_expired"
	CodeVoucherUsed         = "invalid_batch_settlement_stellar_voucher_used"
	CodeUnexpectedPendingID = "invalid_batch_settlement_stellar_unexpected_pending_id"
	CodeUnexpectedCancel    = "invalid_batch_settlement_stellar_unexpected_cancel"
	CodePendingIDMismatch   = "invalid_batch_settlement_stellar_pending_id_mismatch"
	CodeChargeTooHigh       = "invalid_batch_settlement_stellar_charge_exceeds_signed_cumulative"
	CodeCumulativeMismatch  = "invalid_batch_settlement_stellar_cumulative_amount_mismatch"
	CodeExceedsBalance      = "invalid_batch_settlement_stellar_cumulative_exceeds_balance"
	CodeWithdrawing         = "invalid_batch_settlement_stellar_channel_withdrawing"
	CodeNothingToRefund     = "invalid_batch_settlement_stellar_refund_no_balance"
	CodeChannelBusy         = "invalid_batch_settlement_stellar_channel_busy"
	CodeChannelUnread       = "invalid_batch_settlement_stellar_channel_state_read_failed"
	CodeReceiverCapReached  = "invalid_batch_settlement_stellar_receiver_cap_reached"
)

// Codes for a fault of the facilitator or its RPC, which says nothing about the payment.
const (
	CodeUnexpectedVerify = "unexpected_verify_error"
	CodeUnexpectedSettle = "unexpected_settle_error"
)

// CodeSettlementNotFound answers a lookup of a settlement that the facilitator does not know.
const CodeSettlementNotFound = "settlement_not_found"

// A RetryClass says what a caller should do about a code.
type RetryClass int

const (
	// ClassUnknown is for a code that this package does not know. Money may have moved.
	ClassUnknown RetryClass = iota
	// ClassInvalid means that this call sent nothing, and that the same request will be refused again.
	ClassInvalid
	// ClassAccount means that this call sent nothing, and that the same request may
	// pass once the payer or the recipient has funded or set up its account.
	ClassAccount
	// ClassRetryLater means that this call sent nothing because of a limit or a shortage that will pass.
	ClassRetryLater
	// ClassServerError means that the facilitator or its RPC failed. Send the same request again.
	ClassServerError
	// ClassPending means that the payment was sent and may yet land. Send the same request again.
	ClassPending
	// ClassDuplicate means that another request claimed the payment. Do not release the resource.
	ClassDuplicate
	// ClassFailed means that the payment was sent and did not land. The buyer must sign a new one.
	ClassFailed
)

// retryClasses has every code whose class does not follow from its prefix.
var retryClasses = map[string]RetryClass{
	CodeNetworkMismatch:   ClassInvalid,
	"verification_failed": ClassInvalid, // from the official facilitator

	CodeInsufficientFunds:         ClassAccount,
	CodeAccountMissing:            ClassAccount,
	CodePayerTrustlineMissing:     ClassAccount,
	CodeRecipientTrustlineMissing: ClassAccount,
	CodeRecipientTrustlineFull:    ClassAccount,
	CodeTrustlineNotAuthorized:    ClassAccount,

	CodeArchivedState:         ClassRetryLater,
	CodeFeeExceedsMaximum:     ClassRetryLater,
	CodeChannelUnavailable:    ClassRetryLater,
	CodeSponsorUnavailable:    ClassRetryLater,
	CodeCallerBudgetExhausted: ClassRetryLater,
	CodePayerCooldown:         ClassRetryLater,
	CodePayerRateLimited:      ClassRetryLater,
	CodePayToRateLimited:      ClassRetryLater,
	CodeSigningFailed:         ClassRetryLater,
	CodeNotYetValid:           ClassRetryLater,
	CodeContractUnavailable:   ClassRetryLater,

	CodeChannelBusy:        ClassRetryLater,
	CodeChannelUnread:      ClassRetryLater,
	CodeReceiverCapReached: ClassRetryLater,

	CodeUnexpectedVerify: ClassServerError,
	CodeUnexpectedSettle: ClassServerError,

	CodePending:    ClassPending,
	CodeInProgress: ClassPending,

	CodeAlreadySettled:      ClassDuplicate,
	CodeIdempotencyConflict: ClassDuplicate,
	CodeAlreadyClaimed:      ClassDuplicate,

	CodeTransactionExpired: ClassFailed,
	CodeSubmissionFailed:   ClassFailed,
	CodeTransactionFailed:  ClassFailed,
}

// ClassOf returns a code's retry class. By x402's naming, any other code that starts
// with "invalid_" or "unsupported_" is ClassInvalid, whichever facilitator or scheme it is from.
//
// A transfer that fails on chain is given the code of its cause, such as
// insufficient_funds. The transaction hash in the answer then shows that it was sent.
func ClassOf(code string) RetryClass {
	if class, ok := retryClasses[code]; ok {
		return class
	}
	if strings.HasPrefix(code, "invalid_") || strings.HasPrefix(code, "unsupported_") {
		return ClassInvalid
	}
	return ClassUnknown
}
