package timeline

import (
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/logformat"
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
