package x402

import (
	"bytes"
	"errors"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Lenient reads and writes JSON as JavaScript does, where a name may repeat and
// a string may hold half an emoji. Raw values keep their escapes.
var Lenient = json.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true), jsontext.PreserveRawStrings(true))

// A Demand is a [PaymentRequired] as its seller wrote it. The catalog and the
// buyer both read one with [ReadDemand], so that what is listed can be paid.
type Demand struct {
	Version    int              `json:"x402Version"`
	Error      jsontext.Value   `json:"error"`
	Resource   jsontext.Value   `json:"resource"`
	Accepts    []jsontext.Value `json:"accepts"`
	Extensions jsontext.Value   `json:"extensions"`
}

// ReadDemand is as lenient with a demand's JSON as stock buyers are. Like them, it
// reads bytes that are not UTF-8, such as the Latin-1 that btoa writes, as U+FFFD.
func ReadDemand(data []byte) (*Demand, error) {
	var demand Demand
	if json.Unmarshal([]byte(string(bytes.Runes(data))), &demand, Lenient) != nil || demand.Accepts == nil {
		return nil, errors.New("not a JSON object with a numeric x402Version and an accepts array")
	}
	return &demand, nil
}

// An Option is a whole entry of accepts. Stock sellers refuse a payment that does not echo all of it.
type Option struct {
	Requirements
	// Unknown is an object of the members that the protocol does not define, or is empty.
	Unknown jsontext.Value `json:",embed"`
}

// Options returns the entries of accepts in order, without those whose fields
// have the wrong types. Another chain's entry must not spoil the rest.
func (d *Demand) Options() []Option {
	var options []Option
	for _, entry := range d.Accepts {
		var option Option
		if json.Unmarshal(entry, &option, Lenient) == nil {
			options = append(options, option)
		}
	}
	return options
}

// PaymentRequired returns as much of the demand as has the protocol's types.
func (d *Demand) PaymentRequired() PaymentRequired {
	typed := PaymentRequired{Version: d.Version, Extensions: d.Extensions, Source: d}
	// A payment needs neither of these, so a wrong type only leaves a field empty.
	_ = json.Unmarshal(d.Error, &typed.Error, Lenient)
	_ = json.Unmarshal(d.Resource, &typed.Resource, Lenient)
	for _, option := range d.Options() {
		typed.Accepts = append(typed.Accepts, option.Requirements)
	}
	return typed
}

// FeesSponsored reports whether an option promises that the payer pays no network fee.
func (r Requirements) FeesSponsored() bool {
	var extra struct {
		Sponsored bool `json:"areFeesSponsored"`
	}
	return json.Unmarshal(r.Extra, &extra, Lenient) == nil && extra.Sponsored
}
