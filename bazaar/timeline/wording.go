package timeline

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// Sentences tells the event in plain text, with the changes that move money first. The price function writes an amount of an asset.
func (e Event) Sentences(price func(asset, amount string) string) []string {
	var said, others []string
	if paid := e.Evidence.Settlement; paid != nil {
		said = append(said, fmt.Sprintf("Paid %s in transaction %s.", price(paid.Asset, paid.Amount), paid.Transaction))
	}
	for _, change := range e.Changes {
		if change.Kind == Other {
			others = append(others, change.Label())
			continue
		}
		from, to := change.Sides(price)
		said = append(said, fmt.Sprintf("The %s went from %s to %s.", change.Label(), cmp.Or(from, "none"), cmp.Or(to, "none")))
	}
	if len(others) > 0 {
		said = append(said, "Changed: "+shorten.End(strings.Join(others, ", "), maxFieldsLength)+".")
	}
	return append(said, e.Observations(func(address string) string { return address })...)
}

const maxFieldsLength = 500

// Observations puts the evidence of an origin or a domain into sentences.
// The address function writes an account.
func (e Event) Observations(address func(string) string) []string {
	var said []string
	if e.Evidence.Reason != "" {
		said = append(said, e.Evidence.Reason)
	}
	switch origin := e.Evidence.Origin; {
	case origin == nil:
	case len(origin.PayTo) > 0:
		var payees []string
		for _, payee := range origin.PayTo {
			payees = append(payees, address(payee))
		}
		said = append(said, "The origin asked for payment to "+strings.Join(payees, ", ")+".")
	case origin.Status != 0:
		said = append(said, fmt.Sprintf("The origin answered HTTP %d.", origin.Status))
	}
	switch domain := e.Evidence.Domain; {
	case domain == nil:
	case domain.ClaimsOwner:
		said = append(said, "The host's stellar.toml lists the owner.")
	default:
		said = append(said, "The host's stellar.toml does not list the owner.")
	}
	return said
}

// Label names a change's field for a person.
func (c Change) Label() string {
	switch {
	case c.Field == otherOptionsField:
		return "other payees"
	case c.Kind == Option && c.From != nil && c.To != nil:
		return "first payment option"
	case c.Kind == Option:
		return "payment option"
	case c.Kind == Other:
		return strings.ReplaceAll(strings.TrimPrefix(string(c.Field), "/content")[1:], "/", ".")
	default:
		return string(c.Kind)
	}
}

// Sides writes a change's two values for a person; a side that is absent is
// empty. The price function writes an amount of an asset.
func (c Change) Sides(price func(asset, amount string) string) (from, to string) {
	write := func(value jsontext.Value) string {
		text := string(value)
		decode(value, '"', &text)
		switch {
		case value != nil && c.Kind == Price:
			return x402.PriceText(c.Scheme, price(c.Asset, text))
		case value != nil && c.Kind == Option:
			return readOption(value).write(price)
		case c.Field == otherOptionsField:
			return writeOtherOptions(value, price)
		}
		return text
	}
	if from, to = write(c.From), write(c.To); from == to {
		return string(c.From), string(c.To) // They differ in something that the short form leaves out.
	}
	return from, to
}

// OptionPrice is KnownPrice for a payment option, whose amount may be a ceiling, and which may be instant.
func OptionPrice(option x402.Requirements) string {
	return x402.PriceText(option.Scheme, KnownPrice(option.Asset, option.Amount)) + x402.InstantNote(option.Scheme)
}

// KnownPrice formats an amount for a client. It names only USDC, because a client cannot trust the symbols that a service reports.
func KnownPrice(asset, amount string) string {
	units, err := stellar.ParseAmount(amount)
	for _, network := range []stellar.Network{stellar.Testnet, stellar.Pubnet} {
		if err == nil && asset == network.USDC {
			return network.DefaultAsset().Format(units)
		}
	}
	return amount + " base units of " + asset
}
