package rules

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// maxOptions bounds what one 402 can make us store and look up: in accepts, and again in otherOptions.
const maxOptions = 32

var isScheme = regexp.MustCompile(`^[a-z][a-z0-9_-]{0,31}$`).MatchString

// readOptions returns the entries of accepts that name a Stellar payee on one network, in order.
func readOptions(accepts []jsontext.Value, network string) (options []x402.Requirements) {
	for _, entry := range accepts {
		if option, ok := readOption(entry); ok && option.Network == network {
			options = append(options, option)
		}
	}
	return options
}

// cleanOptions returns the distinct options as they are published.
func cleanOptions(options []x402.Requirements) (distinct []x402.Requirements, extraKept bool) {
	extraKept = true
	for _, written := range options {
		option, whole := cleanOption(written)
		extraKept = extraKept && (whole || !wellFormed(option))
		if !slices.ContainsFunc(distinct, func(kept x402.Requirements) bool { return sameOption(kept, option) }) {
			distinct = append(distinct, option)
		}
	}
	return distinct, extraKept
}

// readOption reports false unless the entry has a scheme, a token and a payee. An amount or a timeout
// that breaks its rule is left zero: stock buyers still pay some of those, such as "0x10" and 60.5.
func readOption(entry jsontext.Value) (x402.Requirements, bool) {
	// Canonical JSON would round anything larger.
	const maxExactInteger = 1<<53 - 1
	var fields struct {
		x402.Requirements
		RawAmount  jsontext.Value `json:"amount"`
		RawTimeout jsontext.Value `json:"maxTimeoutSeconds"`
	}
	if json.Unmarshal(entry, &fields, x402.Lenient) != nil {
		return x402.Requirements{}, false
	}
	option := fields.Requirements
	if _, err := stellar.ParseAmount(textOf(fields.RawAmount)); err == nil {
		option.Amount = textOf(fields.RawAmount)
	}
	var timeout int
	if json.Unmarshal(fields.RawTimeout, &timeout) == nil && timeout > 0 && timeout <= maxExactInteger {
		option.MaxTimeoutSeconds = timeout
	}
	asset, assetErr := stellar.ParseAddress(option.Asset)
	_, payToErr := stellar.ParseAddress(option.PayTo)
	return option, assetErr == nil && asset.IsContract() && payToErr == nil && isScheme(option.Scheme)
}

// wellFormed reports whether an option that readOption returned can be listed.
func wellFormed(option x402.Requirements) bool {
	return option.Amount != "" && option.MaxTimeoutSeconds != 0
}

// listable returns the first maxOptions that are well-formed.
func listable(named []x402.Requirements) []x402.Requirements {
	options := slices.DeleteFunc(slices.Clone(named), func(option x402.Requirements) bool { return !wellFormed(option) })
	return options[:min(len(options), maxOptions)]
}

// sameOption compares two options that cleanOption returned.
func sameOption(a, b x402.Requirements) bool {
	return a.Scheme == b.Scheme && a.Network == b.Network && a.Asset == b.Asset && a.PayTo == b.PayTo &&
		a.Amount == b.Amount && a.MaxTimeoutSeconds == b.MaxTimeoutSeconds && bytes.Equal(a.Extra, b.Extra)
}

// OwnerOf returns the account that a payment to payTo credits: for a muxed address, its base account.
func OwnerOf(payTo string) (string, error) {
	address, err := stellar.ParseAddress(payTo)
	if _, muxed := address.MuxedID(); muxed {
		return address.Base().String(), nil
	}
	return payTo, err
}

func pays(option x402.Requirements, owner string) bool {
	paid, _ := OwnerOf(option.PayTo)
	return paid == owner
}

// Owners returns the accounts that the offer pays, in the order of its options. It may be called on nil.
func (o *Offer) Owners() (owners []string) {
	if o == nil {
		return nil
	}
	for _, option := range o.Content.Accepts {
		if owner, _ := OwnerOf(option.PayTo); !slices.Contains(owners, owner) {
			owners = append(owners, owner)
		}
	}
	return owners
}

// ContentFor returns the content of the listing if the given account owns it.
func (o *Offer) ContentFor(owner string) Content {
	content := o.Content
	content.Accepts = slices.DeleteFunc(slices.Clone(content.Accepts), func(option x402.Requirements) bool { return !pays(option, owner) })
	for position, option := range o.named {
		if !pays(option, owner) && len(content.OtherOptions) < maxOptions {
			content.OtherOptions = append(content.OtherOptions, OtherOption{Requirements: option, Position: position})
		}
	}
	return content
}
