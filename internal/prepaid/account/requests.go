package account

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
)

// Codes that both protocols and the account routes share.
const (
	CodeInsufficientFunds = "insufficient_funds"
	CodeFrozen            = "prepaid_frozen"
	CodeInvalid           = "validation_error"
	CodeLimitReached      = "prepaid_limit_reached"
)

// ErrFrozen answers an attempt to spend or withdraw a balance that may be wrong.
var ErrFrozen = &httpapi.Error{
	Status: http.StatusServiceUnavailable, Code: CodeFrozen, Retryable: true,
	Reason: "Balances are frozen until the operator has reconciled the ledger with the treasury.",
}

// InsufficientFunds returns the refusal for a balance that does not cover an amount.
func InsufficientFunds(book prepaidapi.Book, available, required int64) *httpapi.Error {
	return &httpapi.Error{
		Status: http.StatusPaymentRequired, Code: CodeInsufficientFunds,
		Reason: fmt.Sprintf("Insufficient balance: %s is available and %s is required.", book.Format(available), book.Format(required)),
	}
}

// OverLimit returns the 429 for an account that has reached one of its limits. The wait is 0 if it is not known.
func OverLimit(wait time.Duration, format string, args ...any) *httpapi.Error {
	return &httpapi.Error{
		Status: http.StatusTooManyRequests, Code: CodeLimitReached, Retryable: true, RetryAfter: wait, Reason: fmt.Sprintf(format, args...),
	}
}

// NotFound returns a 404.
func NotFound(reason string) *httpapi.Error {
	return &httpapi.Error{Status: http.StatusNotFound, Code: httpapi.CodeNotFound, Reason: reason}
}

// Invalid returns a 422, with which both protocols answer a request that does not validate.
func Invalid(format string, args ...any) *httpapi.Error {
	return &httpapi.Error{Status: http.StatusUnprocessableEntity, Code: CodeInvalid, Reason: fmt.Sprintf(format, args...)}
}

// Limit reads a list's limit parameter, which is 50 by default and at most 200.
func Limit(c *gin.Context) (int, error) {
	limit, err := strconv.Atoi(c.DefaultQuery("limit", "50"))
	if err != nil || limit < 1 || limit > 200 {
		return 0, Invalid("limit must be a whole number from 1 to 200.")
	}
	return limit, nil
}

// Read decodes a request into v and returns its bytes. As both protocols ask, broken JSON
// is a 400 and a member of the wrong type a 422.
func Read(c *gin.Context, v any, opts ...json.Options) ([]byte, error) {
	body, err := httpapi.ReadBody(c)
	if err != nil {
		return nil, err
	}
	if err = json.Unmarshal(body, v, opts...); err == nil {
		return body, nil
	}
	refusal := httpapi.BadJSON(err)
	if _, mistyped := errors.AsType[*json.SemanticError](err); mistyped {
		return nil, Invalid("%s", refusal.Reason)
	}
	return nil, refusal
}

// ChainUnavailable logs an RPC's failure and returns what the caller is told of it.
func ChainUnavailable(ctx context.Context, err error) error {
	jobs.Failed(ctx, "prepaid_rpc", err)
	return &httpapi.Error{
		Status: http.StatusServiceUnavailable, Code: httpapi.CodeUnavailable, Retryable: true,
		Reason: "The Stellar network cannot be read just now. Nothing was changed; try again.",
	}
}
