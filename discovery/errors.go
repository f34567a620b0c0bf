package discovery

import (
	"fmt"
	"net/http"
	"time"

	"github.com/souk402/souk/internal/platform/httpapi"
)

// The codes of discovery's refusals.
const (
	CodeInvalidParameter   = "discovery_invalid_parameter"
	CodeOverloaded         = "discovery_overloaded"
	CodeCatalogUnavailable = "discovery_catalog_unavailable"
	CodeQueryRequired      = "search_query_required"
	CodeQueryTooLong       = "search_query_too_long"
	CodeInvalidCursor      = "search_invalid_cursor"
	CodeCursorExpired      = "search_cursor_expired"
)

var (
	errOverloaded  = unavailable(CodeOverloaded, "Too many searches are waiting. Try again shortly.")
	errUnavailable = unavailable(CodeCatalogUnavailable, "The catalog cannot be read at the moment. Try again shortly.")

	errQueryRequired = badRequest(CodeQueryRequired, "The query is blank. Say what you are looking for.")
	errQueryTooLong  = badRequest(CodeQueryTooLong, fmt.Sprintf("The query is longer than %d characters.", maxQueryLength))
	errInvalidCursor = badRequest(CodeInvalidCursor, "The cursor was altered, or belongs to another query or other filters.")
	errCursorExpired = badRequest(CodeCursorExpired, "The cursor has expired. Search again without it.")
)

func unavailable(code, reason string) *httpapi.Error {
	return &httpapi.Error{Status: http.StatusServiceUnavailable, Code: code, Reason: reason, Retryable: true, RetryAfter: time.Second}
}

func badRequest(code, reason string) *httpapi.Error {
	return &httpapi.Error{Status: http.StatusBadRequest, Code: code, Reason: reason}
}

// InvalidParameter refuses a parameter for breaking a rule. The rule continues a sentence, as in "must be a number".
// The value is never quoted: it may be a secret pasted by mistake.
func InvalidParameter(name, rule string) error {
	return badRequest(CodeInvalidParameter, fmt.Sprintf("The parameter %.64q %s.", name, rule))
}
