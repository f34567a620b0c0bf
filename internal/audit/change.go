package audit

import (
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/timeline"
)

// A Change is a verified version that the auditor had not seen.
type Change struct {
	// Index is its place in the log.
	Index     int64     `json:"index"`
	Listing   string    `json:"listing"`
	Version   int       `json:"version"`
	CreatedAt time.Time `json:"createdAt"`
	// Resource is empty if the version's content is withheld.
	Resource string `json:"resource,omitzero"`
	Title    string `json:"title"`
	Cause    string `json:"cause"`
	State    string `json:"state"`
	Owner    string `json:"owner"`
	// Affects holds "payee" and "price", as far as the version changed them.
	Affects []string          `json:"affects"`
	Changes []timeline.Change `json:"changes"`

	event timeline.Event
}

func newChange(listing string, index int64, e timeline.Event) Change {
	var t terms
	_ = json.Unmarshal(e.Content, &t) // Withheld content names no resource.
	c := Change{
		Index: index, Listing: listing, Version: e.Version.Version, CreatedAt: e.CreatedAt, Resource: t.Resource,
		Title: e.Title, Cause: e.Cause, State: e.State, Owner: e.Owner, Changes: e.Changes, event: e,
	}
	if e.ChangesPayee() {
		c.Affects = append(c.Affects, "payee")
	}
	if e.ChangesPrice() {
		c.Affects = append(c.Affects, "price")
	}
	return c
}

// AffectsAny reports whether the version changed any of these: "payee" or "price".
func (c Change) AffectsAny(terms []string) bool {
	return slices.ContainsFunc(c.Affects, func(affected string) bool { return slices.Contains(terms, affected) })
}

// String writes the change for a person.
func (c Change) String() string {
	var out lines
	out.add("%s", strings.TrimSpace("Listing "+c.Listing+" "+c.Resource))
	out.event(c.event)
	return out.String()
}

// noteAlert reports a version that was logged since the last audit, if it changes something in Config.FailOn.
func (a *auditor) noteAlert(c *chain, v logformat.Version, index int64) {
	switch {
	case len(a.FailOn) == 0:
	case index < a.firstNew:
		c.narrator.Skip(v)
	default:
		if change := newChange(c.id, index, c.narrator.Next(v)); change.AffectsAny(a.FailOn) {
			a.report.Alerts = append(a.report.Alerts, change)
		}
	}
}
