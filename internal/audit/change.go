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
	// Affects holds "payee" and "price", as far as the version changed them, or may have.
	Affects []string          `json:"affects"`
	Changes []timeline.Change `json:"changes"`

	event timeline.Event
}

// A version is a verified record, with its content if that was served.
type version struct {
	logformat.Record
	body logformat.Body
}

// A narrator turns one listing's consecutive versions into changes. The zero value is ready.
type narrator struct {
	events timeline.Narrator
	// published is the digest of the content that buyers were last shown.
	published logformat.Hash
}

// skip is next for a version whose change is not wanted.
func (n *narrator) skip(v version) {
	n.events.Skip(v.Describe(v.body))
	if v.State == published {
		n.published = v.ContentDigest
	}
}

func (n *narrator) next(v version, index int64) Change {
	e := n.events.Next(v.Describe(v.body))
	var t terms
	_ = json.Unmarshal(e.Content, &t) // Withheld content names no resource.
	c := Change{
		Index: index, Listing: v.Listing, Version: v.Version, CreatedAt: e.CreatedAt, Resource: t.Resource,
		Title: e.Title, Cause: e.Cause, State: e.State, Owner: e.Owner, Changes: e.Changes, event: e,
	}
	// A block withholds what changed, but the digests show that something did. It may have been any term.
	revised := v.State == published && n.published != logformat.Hash{} && n.published != v.ContentDigest
	hidden := revised && (e.Content == nil || e.ShowsFirstTerms())
	if hidden || e.ChangesPayee() {
		c.Affects = append(c.Affects, "payee")
	}
	if hidden || e.ChangesPrice() {
		c.Affects = append(c.Affects, "price")
	}
	n.skip(v)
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

// wholeLog is the scope of an audit of every listing. Any other scope is a listing's id.
const wholeLog = "all"

// startAlerts finds where the alerts on each term begin. A term keeps its place until an audit asks about it,
// so that an audit with another FailOn, or none, cannot swallow a change that a scheduled one would report.
func (a *auditor) startAlerts(scope string) {
	a.alertFrom = map[string]int64{}
	for _, term := range []string{"payee", "price"} {
		key := scope + " " + term
		if _, ok := a.next.Unreported[key]; !ok {
			a.next.Unreported[key] = a.firstNew
		}
		if slices.Contains(a.FailOn, term) {
			a.alertFrom[term] = a.next.Unreported[key]
		}
	}
}

// endAlerts records that the entries before end have been reported on.
func (a *auditor) endAlerts(scope string, end int64) {
	for term := range a.alertFrom {
		a.next.Unreported[scope+" "+term] = end
	}
}

// noteAlert reports a version if it changes a term in Config.FailOn, and has not been reported for that term.
func (a *auditor) noteAlert(c *chain, v version, index int64) {
	var due []string
	for term, from := range a.alertFrom {
		if index >= from {
			due = append(due, term)
		}
	}
	switch {
	case len(a.alertFrom) == 0:
	case len(due) == 0:
		c.narrator.skip(v)
	default:
		if change := c.narrator.next(v, index); change.AffectsAny(due) {
			a.report.Alerts = append(a.report.Alerts, change)
		}
	}
}
