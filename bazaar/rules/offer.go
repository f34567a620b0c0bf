package rules

import (
	"context"
	"strings"

	"github.com/souk402/souk/sdk/x402"
)

// Why an origin's payment demand does not support a listing. The demand is also held to every bazaar_ rule.
const (
	CodeDemandMalformed  Code = "origin_demand_malformed"
	CodeExtensionMissing Code = "origin_extension_missing"
	CodeResourceMismatch Code = "origin_resource_mismatch"
	CodeNoPaymentOption  Code = "origin_no_payment_option"
	CodeOwnerNotNamed    Code = "origin_owner_not_named"
)

// An Offer is what a resource's own payment demand says it sells on one network.
type Offer struct {
	// Content has every well-formed option on the network, whoever it pays.
	Content Content
	// Example is the request that the resource itself declares as valid.
	Example Example
	Dropped []string
	// Terms are the well-formed options as a facilitator would get them, with all of their extra.
	Terms []x402.Requirements
	// DeclaredURL is the demand's resource.url, which a buyer copies into its payment. For a tool, it may differ from the server's URL.
	DeclaredURL string

	// named has every entry that names a payee on the network, even one that is not listable.
	named []x402.Requirements
}

// A Subject is the request that a payment demand answered.
type Subject struct {
	Network string
	// URL is the canonical URL that was requested.
	URL  string
	Kind Kind
	// Operation is the method, or the tool's name.
	Operation string
}

// ReadOffer validates the JSON of a payment demand by the same rules as a payment's metadata. It returns
// a *Problem for a broken rule. Any other error means that validation did not finish, and may be retried.
func (v *Validator) ReadOffer(ctx context.Context, subject Subject, demand []byte) (*Offer, error) {
	fields, err := x402.ReadDemand(demand)
	if err != nil {
		return nil, NewProblem(CodeDemandMalformed, "Let stock x402 middleware write it.",
			"The payment demand is not a JSON object with a numeric x402Version and an accepts array.")
	}
	if fields.Version != x402.Version {
		return nil, unsupportedVersion(fields.Version)
	}
	m, ok := readMetadata(fields.Resource, fields.Extensions)
	if !ok {
		return nil, NewProblem(CodeExtensionMissing, "To be listed, declare the bazaar extension on the route. In Node, that is declareDiscoveryExtension from @x402/extensions/bazaar.",
			"The payment demand declares no bazaar extension.")
	}
	declaredURL := m.url
	if subject.Kind == MCP {
		// Stock servers name every tool mcp://tool/NAME, so use the URL at which this one answered.
		m.url = subject.URL
	}
	d, err := v.validate(ctx, subject.Network, m)
	if err != nil {
		return nil, err
	}
	if p := subject.mismatch(d); p != nil {
		return nil, p
	}

	written := readOptions(fields.Accepts, subject.Network)
	offer := &Offer{Content: d.content, Example: d.example, Terms: listable(written), DeclaredURL: declaredURL}
	var extraKept bool
	offer.named, extraKept = cleanOptions(written)
	if offer.Content.Accepts = listable(offer.named); len(offer.Content.Accepts) == 0 {
		return nil, NewProblem(CodeNoPaymentOption,
			"An option needs a C… asset, a G…, C… or M… payTo, a positive amount as a string of digits, and a positive whole maxTimeoutSeconds.",
			"None of the %d entries in accepts is a well-formed option on %s.", len(fields.Accepts), subject.Network)
	}
	offer.Dropped = d.droppedFields(extraKept)
	return offer, nil
}

func (s Subject) mismatch(d *declaration) *Problem {
	declared := d.location.String()
	switch {
	case d.content.Kind != s.Kind || d.content.Operation() != s.Operation:
		fix := "Declare what the route serves."
		if HasBody(s.Operation) && !HasBody(d.content.Method) {
			fix = `Give declareDiscoveryExtension a bodyType, such as "json": without one it declares GET.`
		}
		return NewProblem(CodeResourceMismatch, fix, "Asked about %s %s, the resource declared %s %s.", s.Kind, s.Operation, d.content.Kind, d.content.Operation())
	case declared == s.URL:
		return nil
	case strings.Replace(declared, "http://", "https://", 1) == s.URL:
		return NewProblem(CodeResourceMismatch, ProxyFix, "The resource is served over HTTPS, but its 402 calls it %s.", declared)
	default:
		return NewProblem(CodeResourceMismatch, "Make resource.url the public URL. Behind a proxy, pass on the Host header and the whole path.",
			"Asked at %s, the resource called itself %s.", s.URL, declared)
	}
}
