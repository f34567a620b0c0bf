package timeline

import (
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// An Event is a version as a person reads it.
type Event struct {
	logformat.Version
	Title   string
	Changes []Change
}

// A Narrator turns consecutive versions into events. The zero value is ready.
type Narrator struct {
	previous *logformat.Version
}

// Next returns the event for the version that follows the last one given.
func (n *Narrator) Next(v logformat.Version) Event {
	event := Event{Version: v}
	var before logformat.Version
	if n.previous != nil {
		before = *n.previous
		event.Changes = Diff(before, v)
	}
	if before.Content == nil {
		event.Changes = append(event.Changes, firstOtherOptions(v.Content)...)
	}
	event.Title = title(before, event)
	// A change must show even if a withheld version stands between its two sides.
	if v.Content == nil {
		v.Content = before.Content
	}
	n.previous = &v
	return event
}

func title(before logformat.Version, e Event) string {
	switch {
	case e.Cause == "settlement" && e.State == "published":
		return "Listed by a settled payment"
	case e.Cause == "settlement":
		return "Proposed by a settled payment"
	case e.Cause == "quarantine":
		return "Withdrawn"
	case e.Cause == "ownership_transfer":
		return "Moved to a new owner"
	case e.Cause == "domain_verification" && e.Trust == "domain_verified":
		return "Claimed by its domain"
	case e.Cause == "domain_verification":
		return "No longer claimed by its domain"
	case e.Trust == "settled":
		return "Described by its owner"
	case before.Trust == "settled":
		return "Confirmed by its origin"
	case before.State == "quarantined":
		return "Listed again"
	case e.has(Payee):
		return "Payee changed"
	case e.has(Price):
		return "Price changed"
	}
	return "Updated from its origin"
}

func (e Event) has(kind Kind) bool {
	return slices.ContainsFunc(e.Changes, func(c Change) bool { return c.Kind == kind })
}

// MovesMoney reports whether the event changes what is paid, or to whom.
func (e Event) MovesMoney() bool {
	return e.has(Price) || e.has(Payee) || e.has(Owner) || e.has(Option)
}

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

// OptionPrice is KnownPrice for a payment option, whose amount may be a ceiling.
func OptionPrice(option x402.Requirements) string {
	return x402.PriceText(option.Scheme, KnownPrice(option.Asset, option.Amount))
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
