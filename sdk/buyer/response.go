package buyer

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/x402"
)

// A Response has been read to its end. An MCP tool's response is mapped to HTTP: its
// demand is a 402, its receipt a header, and its result the body.
type Response struct {
	Status int
	Header http.Header
	// Trailer has the receipt of a metered stream, which is settled after its last byte.
	Trailer http.Header
	// Body is empty if it went to the request's Output.
	Body []byte

	// toolFailed marks a tool's own error, which MCP sends with status 200.
	toolFailed bool
	// inResult marks a demand that came in MCP's own messages, and not in a header.
	inResult bool
}

// OK reports whether the seller served the request.
func (r *Response) OK() bool { return r.Status/100 == 2 && !r.toolFailed }

// Challenge reads the demand for payment in a 402.
func (r *Response) Challenge() (none x402.PaymentRequired, err error) {
	header := r.Header.Get(x402.HeaderPaymentRequired)
	if header == "" {
		return none, errors.New("the 402 has no PAYMENT-REQUIRED header, so it is not x402 version 2")
	}
	data, err := x402.DecodeBase64(header)
	if err != nil {
		return none, errors.New("the PAYMENT-REQUIRED header is not base64")
	}
	demand, err := x402.ReadDemand(data)
	if err != nil {
		return none, fmt.Errorf("the demand for payment is %w", err)
	}
	if demand.Version != x402.Version {
		return none, fmt.Errorf("the seller speaks x402 version %d, not %d", demand.Version, x402.Version)
	}
	return demand.PaymentRequired(), nil
}

// Settlement returns what the seller claims became of a payment, if anything.
func (r *Response) Settlement() (claim x402.SettleResponse) {
	receipt := cmp.Or(r.Trailer.Get(x402.HeaderPaymentResponse), r.Header.Get(x402.HeaderPaymentResponse))
	_ = x402.DecodeHeader(receipt, &claim, x402.Lenient) // the header is optional
	return claim
}

// Refusal returns the seller's reason for a 402: from its receipt, its demand or its body.
func (r *Response) Refusal() string {
	demand, _ := x402.DecodeBase64(r.Header.Get(x402.HeaderPaymentRequired)) // the header is optional
	reason := cmp.Or(r.Settlement().ErrorReason, reasonIn(demand))
	if reason == "" && r.Status == http.StatusPaymentRequired {
		return cmp.Or(reasonIn(r.Body), string(r.Explanation()))
	}
	return reason
}

// Explanation returns the body of a 402, unless it is the empty object that stock middleware sends.
func (r *Response) Explanation() []byte {
	if text := bytes.TrimSpace(r.Body); string(text) != "{}" {
		return text
	}
	return nil
}

// reasonIn returns the reason in a JSON object: a demand, or a facilitator's verdict that a seller passed on.
func reasonIn(object []byte) string {
	var members map[string]jsontext.Value
	_ = json.Unmarshal(object, &members, x402.Lenient) // anything else has no members
	for _, name := range []string{"errorReason", "invalidReason", "error"} {
		if value := members[name]; value.Kind() == '"' && x402.PlainText(value) != "" {
			return x402.PlainText(value)
		}
	}
	return ""
}

// pending reports whether the seller says that the payment has been sent and may yet land.
func (r *Response) pending() bool { return x402.ClassOf(r.Refusal()) == x402.ClassPending }

// outage reports whether the seller or its facilitator could not look at the payment.
func (r *Response) outage() bool {
	reason := r.Refusal()
	return r.Status == http.StatusTooManyRequests || r.Status == http.StatusServiceUnavailable ||
		x402.ClassOf(reason) == x402.ClassServerError || isFacilitatorLost(reason)
}

// lostSettlement reports whether the seller may have asked for a settlement and heard no verdict.
func (r *Response) lostSettlement() bool {
	return r.Status == http.StatusBadGateway || r.Status == http.StatusGatewayTimeout || isFacilitatorLost(r.Settlement().ErrorReason)
}

// isFacilitatorLost recognises the messages that @x402/core puts in a 402, in place of a
// code, when its call fails or is answered by something other than a facilitator.
func isFacilitatorLost(reason string) bool {
	return reason == "fetch failed" || reason == "terminated" || strings.HasPrefix(reason, "Facilitator ")
}
