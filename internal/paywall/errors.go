package paywall

import (
	"net/http"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/seller"
)

// Codes of the paywall's own refusals.
const (
	CodeAmbiguousRequest = "ambiguous_request"
	CodeMethodNotAllowed = "method_not_allowed"
	CodeUpstreamFailed   = "upstream_failed"
)

var (
	errNoRoute = &seller.Refusal{Status: http.StatusNotFound, Code: httpapi.CodeNotFound, Message: httpapi.ErrNoRoute.Reason}
	errMethod  = &seller.Refusal{
		Status: http.StatusMethodNotAllowed, Code: CodeMethodNotAllowed, Message: "This path takes only the methods in the Allow header.",
	}
	errAmbiguousPath = &seller.Refusal{
		Status: http.StatusBadRequest, Code: CodeAmbiguousRequest,
		Message: "This path could be read as another route's. Spell it as the API does, with no dot segment, empty segment or encoded slash.",
	}
	errMethodField = &seller.Refusal{
		Status: http.StatusBadRequest, Code: CodeAmbiguousRequest, Message: "A field named _method could change the route. Use the method itself.",
	}
	errEncodedFields = &seller.Refusal{
		Status: http.StatusBadRequest, Code: CodeAmbiguousRequest, Message: "This body could hide a field that changes the route. Send it uncompressed, in UTF-8.",
	}
	errUpstream = &seller.Refusal{
		Status: http.StatusBadGateway, Code: CodeUpstreamFailed, Message: "The API did not answer, and this attempt cost nothing.",
	}
)

// refuse answers in the same form as the middleware.
func refuse(w http.ResponseWriter, refusal *seller.Refusal) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(refusal.Status)
	_ = json.MarshalWrite(w, map[string]string{"error": refusal.Code, "message": refusal.Message}, json.Deterministic(true)) // It fails only if the caller has gone.
}
