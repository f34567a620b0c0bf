package a2a

import (
	"cmp"
	"errors"
	"maps"
	"math/big"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/x402"
)

// What a card means when it leaves a member out.
const (
	defaultCurrency = "AVT"
	PerRequest      = "per_request"
)

// A Card is an agent card, or an object within one. Members stay raw, so that a card
// passes through whole whichever version of A2A it follows.
type Card map[string]jsontext.Value

// as returns raw as a T, or the zero value if it is absent or of another type.
func as[T any](raw jsontext.Value) T {
	var value, zero T
	if json.Unmarshal(raw, &value) != nil {
		return zero
	}
	return value
}

func (c Card) set(name string, value any) {
	// Callers pass only strings, booleans and JSON that was read before.
	c[name], _ = json.Marshal(value, json.Deterministic(true), jsontext.AllowInvalidUTF8(true))
}

var decimalPattern = regexp.MustCompile(`^[0-9]{1,40}(\.[0-9]{1,40})?$`)

// ParseRate reads a decimal number greater than zero, with no sign and no exponent.
func ParseRate(text string) (*big.Rat, bool) {
	if !decimalPattern.MatchString(text) {
		return nil, false
	}
	rate, ok := new(big.Rat).SetString(text)
	return rate, ok && rate.Sign() > 0
}

func isRate(text string) bool {
	_, ok := ParseRate(text)
	return ok
}

func isPayment(extension Card) bool { return as[string](extension["uri"]) == ExtensionURI }

// paymentExtension returns the card's payment extension, or nil. The official SDKs can write one only under capabilities.
func (c Card) paymentExtension() Card {
	extensions := append(as[[]Card](c["extensions"]), as[[]Card](as[Card](c["capabilities"])["extensions"])...)
	if i := slices.IndexFunc(extensions, isPayment); i >= 0 {
		return extensions[i]
	}
	return nil
}

// A Price is what one call costs. The zero value is free.
type Price struct {
	Rate     string // a decimal number greater than zero
	Currency string
	Model    string
	Required bool // the service refuses unpaid calls
}

// PerCall reports whether the rate is that of one call, the only unit that Souk can count.
func (p Price) PerCall() bool { return p.Model == PerRequest || p.Model == "per_call" }

// DID returns whom to pay. The extension gives it no place on the card, so Souk uses a top-level did.
func (c Card) DID() string { return as[string](c["did"]) }

// errNoRate is returned for a paid card whose effective price is not a usable number.
var errNoRate = errors.New("the agent card asks for payment but states no usable base_rate")

// Price returns the card's effective price.
func (c Card) Price() (Price, error) {
	extension := c.paymentExtension()
	params := as[Card](extension["params"])
	price := params.statedPrice()
	price.Required = extension["required"].Kind() != 'f'

	legacy, statesRate := c.legacyPrice()
	if !legacy.Required && !isRate(price.Rate) {
		return Price{}, nil
	}
	if statesRate || legacy.Required {
		legacy.Required = legacy.Required || price.Required
		price = legacy
	}
	if !isRate(price.Rate) {
		return Price{}, errNoRate
	}
	return price, nil
}

// statedPrice reads the members that the legacy block and the extension's params share.
func (c Card) statedPrice() Price {
	return Price{
		Rate:     x402.PlainText(c["base_rate"]), // as written, whether as a string or a number
		Currency: strings.ToUpper(cmp.Or(as[string](c["currency"]), defaultCurrency)),
		Model:    cmp.Or(as[string](c["pricing_model"]), as[string](c["model"]), PerRequest),
	}
}

func (c Card) legacyPrice() (price Price, statesRate bool) {
	block := as[Card](c["pricing"])
	price = block.statedPrice()
	price.Required = as[bool](block["payment_required"])
	return price, block["base_rate"] != nil && block["base_rate"].Kind() != 'n'
}

// Derived returns the card with a payment extension derived from its legacy pricing block.
// It never replaces an extension that the author wrote, and never invents a price.
func (c Card) Derived() Card {
	legacy, _ := c.legacyPrice()
	if !isRate(legacy.Rate) || c.paymentExtension() != nil {
		return c
	}
	return c.withExtension(c.pricedExtension(legacy))
}

// Declared returns the card with its payment extension in the top-level array, where registries read it.
func (c Card) Declared() Card {
	extension := c.paymentExtension()
	if extension == nil || slices.ContainsFunc(as[[]Card](c["extensions"]), isPayment) {
		return c
	}
	return c.withExtension(extension)
}

// Priced returns the card with this as its only price. The extension is also put under
// capabilities, the one place where the official SDKs look.
func (c Card) Priced(price Price) Card {
	extension := c.pricedExtension(price)
	card := c.withExtension(extension)
	card.set("capabilities", as[Card](c["capabilities"]).withExtension(extension))
	delete(card, "pricing")
	return card
}

// pricedExtension returns a payment extension with this price. Of one that
// the author wrote it changes nothing else, and so not whether it is required.
func (c Card) pricedExtension(price Price) Card {
	extension, params := c.paymentExtension(), Card{}
	if extension == nil {
		extension = Card{}
		extension.set("uri", ExtensionURI)
		extension.set("required", price.Required)
	}
	maps.Copy(params, as[Card](extension["params"]))
	params.set("base_rate", price.Rate)
	params.set("currency", price.Currency)
	params.set("pricing_model", price.Model)
	extension.set("params", params)
	return extension
}

func (c Card) withExtension(extension Card) Card {
	card := Card{}
	maps.Copy(card, c)
	card.set("extensions", append(slices.DeleteFunc(as[[]Card](c["extensions"]), isPayment), extension))
	return card
}

// An Endpoint is where an agent takes JSON-RPC.
type Endpoint struct {
	URL     string
	Version string // of A2A
	Tenant  string
}

// Legacy reports whether the endpoint speaks the method names from before A2A 1.0.
func (e Endpoint) Legacy() bool { return strings.HasPrefix(e.Version, "0.") }

// ExtensionsHeader returns the header in which a request names the extensions that it uses.
func (e Endpoint) ExtensionsHeader() string {
	if e.Legacy() {
		return "X-A2A-Extensions"
	}
	return "A2A-Extensions"
}

const bindingJSONRPC = "JSONRPC"

// Endpoints returns the card's JSON-RPC endpoints, the preferred one first.
func (c Card) Endpoints() []Endpoint {
	var endpoints []Endpoint
	add := func(entry Card, binding, version string) {
		if url := as[string](entry["url"]); url != "" && binding == bindingJSONRPC {
			endpoints = append(endpoints, Endpoint{URL: url, Version: version, Tenant: as[string](entry["tenant"])})
		}
	}
	for _, entry := range as[[]Card](c["supportedInterfaces"]) {
		add(entry, as[string](entry["protocolBinding"]), cmp.Or(as[string](entry["protocolVersion"]), "1.0"))
	}
	add(c, cmp.Or(as[string](c["preferredTransport"]), bindingJSONRPC), "0.3")
	for _, entry := range as[[]Card](c["additionalInterfaces"]) {
		add(entry, as[string](entry["transport"]), "0.3")
	}
	return endpoints
}

// Proxied returns the card as a paid proxy at url serves it: with only the agent's first
// JSON-RPC endpoint, no extended card, and none of the signatures that these changes break.
func (c Card) Proxied(url, did string) Card {
	card := maps.Clone(c)
	card.set("did", did)
	if interfaces := as[[]Card](c["supportedInterfaces"]); interfaces != nil {
		endpoints := c.Endpoints()
		interfaces = slices.DeleteFunc(interfaces, func(entry Card) bool {
			return len(endpoints) == 0 || as[string](entry["protocolBinding"]) != bindingJSONRPC || as[string](entry["url"]) != endpoints[0].URL
		})
		for _, entry := range interfaces {
			entry.set("url", url)
		}
		card.set("supportedInterfaces", interfaces)
	}
	if _, ok := c["url"]; ok {
		card.set("url", url)
		card.set("preferredTransport", bindingJSONRPC)
	}
	if capabilities := as[Card](c["capabilities"]); capabilities != nil {
		delete(capabilities, "extendedAgentCard")
		card.set("capabilities", capabilities)
	}
	for _, name := range []string{"additionalInterfaces", "supportsAuthenticatedExtendedCard", "signatures"} {
		delete(card, name)
	}
	return card
}
