// Package httpapi is what all of Souk's HTTP routes share: the server and its
// limits, the error body, JSON in and out, request ids, and readiness.
package httpapi

import (
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/sdk/httpclient"
)

// Codes for faults of the request itself, on any route.
const (
	CodeBadRequest           = "bad_request"
	CodeUnauthorized         = "unauthorized"
	CodeForbidden            = "forbidden"
	CodeNotFound             = "not_found"
	CodePayloadTooLarge      = "payload_too_large"
	CodeUnsupportedMediaType = "unsupported_media_type"
	CodeRateLimited          = "rate_limited"
	CodeInternal             = "internal_error"
	CodeUnavailable          = "service_unavailable"
)

// An Error is a refusal that the caller may read. Servers and clients share the type.
type Error = httpclient.APIError

// BadRequest returns a 400 with the general code.
func BadRequest(reason string) *Error {
	return &Error{Status: http.StatusBadRequest, Code: CodeBadRequest, Reason: reason}
}

// Unauthorized returns a 401 with the general code.
func Unauthorized(reason string) *Error {
	return &Error{Status: http.StatusUnauthorized, Code: CodeUnauthorized, Reason: reason}
}

// Forbidden returns a 403 with the general code.
func Forbidden(reason string) *Error {
	return &Error{Status: http.StatusForbidden, Code: CodeForbidden, Reason: reason}
}

// ErrNoRoute answers a request that no route matches.
var ErrNoRoute = &Error{Status: http.StatusNotFound, Code: CodeNotFound, Reason: "No route has this method and path."}

type errorWriterKey struct{}

// WriteErrorsWith makes Fail answer through write, in place of JSON, for the rest of the request. Write must not call Fail.
func WriteErrorsWith(c *gin.Context, write func(*gin.Context, *Error)) {
	c.Set(errorWriterKey{}, write)
}

// Fail answers with err, as Explain gives it, and stops the request.
func Fail(c *gin.Context, err error) {
	refusal := Explain(c, err)
	value, _ := c.Get(errorWriterKey{})
	if write, ok := value.(func(*gin.Context, *Error)); ok {
		write(c, refusal)
	} else {
		JSON(c, refusal.Status, gin.H{"error": refusal})
	}
	c.Abort()
}

// Explain returns what the caller may read of err, and sets Retry-After. Anything
// but an *Error is our fault: it is logged, and its text is kept from the caller.
func Explain(c *gin.Context, err error) *Error {
	refusal, ok := errors.AsType[*Error](err)
	if !ok {
		if ctx := c.Request.Context(); ctx.Err() == nil {
			slog.ErrorContext(ctx, "request failed", "route", c.FullPath(), "error", err)
		}
		refusal = &Error{
			Status: http.StatusInternalServerError, Code: CodeInternal, Retryable: true,
			Reason: "The request failed on our side. Try again, or give the operator the X-Request-Id header.",
		}
	}
	if refusal.RetryAfter > 0 {
		c.Header("Retry-After", strconv.Itoa(int((refusal.RetryAfter+time.Second-1)/time.Second)))
	}
	return refusal
}

// FailWithProblem answers with err as an RFC 7807 problem document, which also carries the error's code.
func FailWithProblem(c *gin.Context, err error) {
	refusal := Explain(c, err)
	c.Header("Content-Type", "application/problem+json")
	JSON(c, refusal.Status, gin.H{
		"type": "about:blank", "title": http.StatusText(refusal.Status), "status": refusal.Status,
		"detail": refusal.Reason, "code": refusal.Code,
	})
}
