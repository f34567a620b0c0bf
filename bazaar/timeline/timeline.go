package timeline

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// An Event is a version as a person reads it.
type Event struct {
	logformat.Version
	Title   string
	Changes []Change

	// before is the previous version, with the last content that was shown.
	before    logformat.Version
	hasBefore bool
}

// A Narrator turns consecutive versions into events. The zero value is ready.
type Narrator struct {
	previous logformat.Version
	started  bool
}

// Next returns the event for the version that follows the last one given.
func (n *Narrator) Next(v logformat.Version) Event {
	event := Event{Version: v, before: n.previous, hasBefore: n.started}
	if event.hasBefore {
		event.Changes = Diff(event.before, v)
	}
	if event.before.Content == nil {
		event.Changes = append(event.Changes, firstOtherOptions(v.Content)...)
	}
	event.Title = title(event.before, event)
	n.Skip(v)
	return event
}

// Skip is Next for a version whose event is not wanted.
func (n *Narrator) Skip(v logformat.Version) {
	// A change must show even if a withheld version stands between its two sides.
	if v.Content == nil {
		v.Content = n.previous.Content
	}
	n.previous, n.started = v, true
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

// ShowsFirstTerms reports whether this is the first version whose content is shown.
func (e Event) ShowsFirstTerms() bool { return e.Content != nil && e.before.Content == nil }

// ChangesPayee reports whether a buyer who relied on the earlier terms could now pay another account.
func (e Event) ChangesPayee() bool {
	if !e.hasBefore || e.before.Trust == "settled" && e.before.Content == nil {
		return false // No terms were shown before.
	}
	before, after := acceptsOf(e.before.Content), acceptsOf(e.Content)
	isNew := func(o option) bool {
		return !slices.ContainsFunc(before, func(b option) bool { return b.PayTo == o.PayTo })
	}
	return e.has(Owner) || e.has(Payee) ||
		e.has(Option) && len(before) > 0 && len(after) > 0 && (before[0].PayTo != after[0].PayTo || slices.ContainsFunc(after, isNew))
}

// ChangesPrice reports whether a buyer could now pay another amount. A payment option that comes, goes or moves to the front counts.
func (e Event) ChangesPrice() bool { return e.has(Price) || e.has(Option) }

func acceptsOf(content jsontext.Value) []option {
	var terms struct {
		Accepts []option `json:"accepts"`
	}
	decode(content, '{', &terms)
	return terms.Accepts
}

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
