package facilitator

import (
	"math"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/x402"
)

// The wire types are looser than x402's. A request only has to show its shape
// here: a term of the wrong type reads as absent, and gets the code of its rule.
type wireRequest struct {
	Version *float64 `json:"x402Version"`
	Payload struct {
		Version    *float64         `json:"x402Version"`
		Accepted   wireRequirements `json:"accepted"`
		Payload    jsontext.Value   `json:"payload"`
		Resource   jsontext.Value   `json:"resource"`
		Extensions jsontext.Value   `json:"extensions"`
	} `json:"paymentPayload"`
	Requirements wireRequirements `json:"paymentRequirements"`
}

type wireRequirements struct {
	Scheme            *string        `json:"scheme"`
	Network           *string        `json:"network"`
	Asset             any            `json:"asset"`
	PayTo             any            `json:"payTo"`
	Amount            any            `json:"amount"`
	MaxTimeoutSeconds any            `json:"maxTimeoutSeconds"`
	Extra             jsontext.Value `json:"extra"`
}

// parseRequest returns errors that are fit for httpapi.Fail.
func parseRequest(body []byte) (*x402.Request, error) {
	var wire wireRequest
	if err := json.Unmarshal(body, &wire, x402.Lenient); err != nil {
		return nil, httpapi.BadJSON(err)
	}
	payload := &wire.Payload
	switch {
	case !isWhole(wire.Version) || !isWhole(payload.Version):
		return nil, httpapi.BadRequest("x402Version and paymentPayload.x402Version must be integers.")
	case !wire.Requirements.isShaped() || !payload.Accepted.isShaped():
		return nil, httpapi.BadRequest("paymentRequirements and paymentPayload.accepted must each have a scheme and a network.")
	case payload.Payload.Kind() != '{':
		return nil, httpapi.BadRequest("paymentPayload.payload must be an object.")
	}
	return &x402.Request{
		Version: asInt(*wire.Version),
		Payload: x402.Payload{
			Version: asInt(*payload.Version), Accepted: payload.Accepted.requirements(),
			Payload: payload.Payload, Resource: payload.Resource, Extensions: payload.Extensions,
		},
		Requirements: wire.Requirements.requirements(),
	}, nil
}

func (w *wireRequirements) isShaped() bool { return w.Scheme != nil && w.Network != nil }

func (w *wireRequirements) requirements() x402.Requirements {
	return x402.Requirements{
		Scheme: *w.Scheme, Network: *w.Network, Asset: asString(w.Asset), PayTo: asString(w.PayTo), Amount: asString(w.Amount),
		MaxTimeoutSeconds: asInt(w.MaxTimeoutSeconds), Extra: w.Extra,
	}
}

func isWhole(n *float64) bool { return n != nil && *n == math.Trunc(*n) }

func asInt(value any) int {
	if n, ok := value.(float64); ok && isWhole(&n) {
		return int(max(min(n, math.MaxInt32), math.MinInt32))
	}
	return 0
}

func asString(value any) string {
	text, _ := value.(string)
	return text
}
