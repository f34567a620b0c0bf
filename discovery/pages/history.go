package pages

import (
	"bytes"
	"context"
	"slices"
	"strconv"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/timeline"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/terminal"
)

const (
	versionsPerPage = 10
	// maxChangesShown limits the changes listed for one version. Past it, the page links to the full diff.
	maxChangesShown = 8
)

type historyPage struct {
	Events []event
	// Older and Newer are the latest versions of the pages on either side, or zero.
	Older, Newer int
}

type event struct {
	timeline.Event
	Paid     string
	Observed []string
	Shown    []change
	Omitted  int
}

type change struct {
	Label string
	// From is nil if the field was added, and To if it was removed.
	From, To              *timeline.Excerpt
	MovesMoney, Addresses bool
}

// history reads the page of versions that ends with last, newest first. It
// costs the same however long the history is.
func (s *site) history(ctx context.Context, listing discovery.ListingFacts, last int) (historyPage, error) {
	page := historyPage{Older: max(last-versionsPerPage, 0)}
	if last < listing.Version {
		page.Newer = min(last+versionsPerPage, listing.Version)
	}
	events, err := s.events(ctx, listing.ID, page.Older, last)
	for _, e := range slices.Backward(events) {
		page.Events = append(page.Events, newEvent(e, s.pricesOn(listing.Network)))
	}
	return page, err
}

// events reads the versions after one and up to another, oldest first.
func (s *site) events(ctx context.Context, listing uuid.UUID, after, last int) (events []timeline.Event, _ error) {
	var narrator timeline.Narrator
	// The version before them is read too, for the first one's differences.
	for next := max(after, 1); next <= last; {
		versions, through, err := s.History.Versions(ctx, listing, next, last)
		if err != nil {
			return nil, err
		}
		for _, v := range versions {
			if e := narrator.Next(v); v.Version > after {
				events = append(events, e)
			}
		}
		next = through + 1
	}
	return events, nil
}

func newEvent(narrated timeline.Event, price func(asset, amount string) string) event {
	e := event{Event: narrated, Observed: narrated.Observations(func(address string) string { return "`" + shortAddress(address) + "`" })}
	if paid := narrated.Evidence.Settlement; paid != nil {
		e.Paid = price(paid.Asset, paid.Amount)
	}
	var others []change
	for _, c := range narrated.Changes {
		shown := showChange(c, price)
		switch {
		case c.Kind == timeline.Payee && len(e.Shown) > 0 && narrated.Changes[0].Kind == timeline.Owner &&
			bytes.Equal(narrated.Changes[0].From, c.From) && bytes.Equal(narrated.Changes[0].To, c.To):
			e.Shown[0].Label = "owner and payee"
		case shown.MovesMoney:
			e.Shown = append(e.Shown, shown)
		case len(others) < maxChangesShown:
			others = append(others, shown)
		default:
			e.Omitted++
		}
	}
	e.Shown = append(e.Shown, others...)
	return e
}

func showChange(c timeline.Change, price func(asset, amount string) string) change {
	shown := change{Label: c.Label(), MovesMoney: c.Kind != timeline.Other, Addresses: c.Kind == timeline.Owner || c.Kind == timeline.Payee}
	from, to := c.Sides(price)
	switch {
	case c.Field == "/state" || c.Field == "/trust":
		from, to = displayName(from), displayName(to)
	case terminal.Text(from) == terminal.Text(to):
		// Only a type, a kind of space or a control character differs, which escaped JSON shows.
		from, to = escaped(node(c.From)), escaped(node(c.To))
	}
	shown.From, shown.To = timeline.Excerpts(from, to, !shown.MovesMoney)
	return shown
}

func escaped(value node) string {
	if value.kind() == '"' {
		return strconv.QuoteToASCII(value.String())
	}
	return string(value)
}
