package seller

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	defaultTimeoutSeconds = 300
	minTimeoutSeconds     = 10
	maxTimeoutSeconds     = 3600
)

// An Option is one way to pay for a route or a tool.
type Option struct {
	Scheme string         // "exact", which is the default, "upto" or "batch-settlement"
	Price  string         // the default is the route's or tool's; it is a ceiling under any scheme but exact
	PayTo  string         // the default is the seller's
	Extra  map[string]any // laid over the extra that the facilitator gives for the scheme
}

// An offer is a route or a tool as it is sold.
type offer struct {
	seller         *Seller
	options        []Option // with their defaults filled in
	timeoutSeconds int
	resource       x402.Resource  // with no URL
	extensions     jsontext.Value // nil if unlisted

	cached atomic.Pointer[terms]
}

// terms are an offer under one answer of /supported.
type terms struct {
	supported *x402.Supported
	accepts   []x402.Requirements
	// members is the JSON of all that every demand has in common, without the braces.
	members []byte
}

func (s *Seller) newOffer(price string, options []Option, timeoutSeconds int, resource x402.Resource, extensions jsontext.Value) (*offer, error) {
	resource.ServiceName, resource.IconURL = s.config.Name, s.config.IconURL
	o := &offer{
		seller: s, options: slices.Clone(options), timeoutSeconds: cmp.Or(timeoutSeconds, defaultTimeoutSeconds),
		resource: resource, extensions: extensions,
	}
	if o.timeoutSeconds < minTimeoutSeconds || o.timeoutSeconds > maxTimeoutSeconds {
		return nil, fmt.Errorf("the timeout must be from %d to %d seconds", minTimeoutSeconds, maxTimeoutSeconds)
	}
	if len(options) == 0 {
		o.options = []Option{{}}
	}
	for i := range o.options {
		option := &o.options[i]
		option.Scheme, option.Price, option.PayTo = cmp.Or(option.Scheme, x402.SchemeExact), cmp.Or(option.Price, price), cmp.Or(option.PayTo, s.config.PayTo)
	}
	first, err := o.newTerms(s.currentSupported())
	o.cached.Store(first)
	return o, err
}

// terms follows the facilitator. If that stops serving an option, the earlier terms stand, and it is for the facilitator to refuse them.
func (o *offer) terms() *terms {
	current, supported := o.cached.Load(), o.seller.currentSupported()
	if current.supported == supported {
		return current
	}
	next, err := o.newTerms(supported)
	if err != nil {
		o.seller.config.Logger.Warn("the seller keeps its earlier terms", "error", err)
		next = &terms{supported: supported, accepts: current.accepts, members: current.members}
	}
	o.cached.Store(next)
	return next
}

func (o *offer) newTerms(supported *x402.Supported) (*terms, error) {
	t := &terms{supported: supported}
	for _, option := range o.options {
		requirements, err := o.requirements(option, supported)
		if err != nil {
			return nil, err
		}
		t.accepts = append(t.accepts, requirements)
	}
	var err error
	t.members, err = o.members(t.accepts)
	return t, err
}

func (o *offer) members(accepts []x402.Requirements) ([]byte, error) {
	object, err := json.Marshal(struct {
		Version    int                 `json:"x402Version"`
		Accepts    []x402.Requirements `json:"accepts"`
		Extensions jsontext.Value      `json:"extensions,omitzero"`
	}{x402.Version, accepts, o.extensions})
	if err != nil {
		return nil, err
	}
	return object[1 : len(object)-1], nil
}

func (o *offer) requirements(option Option, supported *x402.Supported) (none x402.Requirements, _ error) {
	config := &o.seller.config
	amount, err := stellar.ParseUnits(option.Price, config.Asset.Decimals)
	if err != nil {
		return none, fmt.Errorf("the price: %w", err)
	}
	if amount.Sign() == 0 {
		return none, errors.New("the price must be above zero")
	}
	payTo, err := stellar.ParseAddress(option.PayTo)
	if err != nil {
		return none, fmt.Errorf("the account to pay: %w", err)
	}
	if _, ok := schemes[option.Scheme]; !ok {
		return none, fmt.Errorf("the scheme %q is not one of %q", option.Scheme, slices.Sorted(maps.Keys(schemes)))
	}
	i := slices.IndexFunc(supported.Kinds, func(kind x402.Kind) bool {
		return kind.Version == x402.Version && kind.Scheme == option.Scheme && kind.Network == config.Network.ID
	})
	if i < 0 {
		return none, fmt.Errorf("the facilitator does not settle %s on %s", option.Scheme, config.Network)
	}
	extra := supported.Kinds[i].Extra
	if option.Scheme == x402.SchemeBatch {
		if extra, err = channelExtra(supported.Kinds[i], config.Asset.Contract, payTo, amount); err != nil {
			return none, err
		}
	}
	extra, err = overlay(extra, option.Extra)
	return x402.Requirements{
		Scheme: option.Scheme, Network: config.Network.ID, Asset: config.Asset.Contract, PayTo: option.PayTo,
		Amount: amount.String(), MaxTimeoutSeconds: o.timeoutSeconds, Extra: extra,
	}, err
}

// overlay lays members over the extra that a facilitator gave.
func overlay(base jsontext.Value, members object) (jsontext.Value, error) {
	var given map[string]jsontext.Value
	_ = json.Unmarshal(base, &given) // It is optional.
	extra := object{}
	for name, value := range given {
		extra[name] = value
	}
	// The fee ceiling is no term of a sale, and a change to it would make a new version of every listing.
	delete(extra, "maxTransactionFeeStroops")
	maps.Copy(extra, members)
	return json.Marshal(extra, json.Deterministic(true))
}

// resourceAt returns the JSON that describes the offer at a URL.
func (o *offer) resourceAt(url string) jsontext.Value {
	resource := o.resource
	resource.URL = url
	encoded, _ := json.Marshal(&resource, x402.Lenient) // Strings always encode.
	return encoded
}

// demand returns an [x402.PaymentRequired] as JSON. Most requests end here, so only what varies is encoded.
func (o *offer) demand(url, code string, corrected *x402.Requirements) []byte {
	t := o.terms()
	members := t.members
	if corrected != nil {
		if i := t.find(*corrected, false); i >= 0 {
			members, _ = o.members(slices.Replace(slices.Clone(t.accepts), i, i+1, *corrected)) // The terms have encoded before.
		}
	}
	reason, _ := jsontext.AppendQuote(nil, code) // It replaces what is not UTF-8.
	return slices.Concat([]byte(`{`), members, []byte(`,"error":`), reason, []byte(`,"resource":`), o.resourceAt(url), []byte(`}`))
}

// find returns the index of the option that a buyer accepted, or -1.
func (t *terms) find(accepted x402.Requirements, atAnyPrice bool) int {
	return slices.IndexFunc(t.accepts, func(option x402.Requirements) bool {
		return option.Scheme == accepted.Scheme && option.Network == accepted.Network &&
			option.Asset == accepted.Asset && option.PayTo == accepted.PayTo && (atAnyPrice || option.Amount == accepted.Amount)
	})
}
