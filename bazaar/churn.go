package bazaar

import (
	"bytes"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/bazaar/timeline"
)

// CodeKeepsChanging warns that a listing lags behind text or an example that its origin changes all the time.
const CodeKeepsChanging Code = "origin_keeps_changing"

const (
	// A field may change freeEdits times in a row. Its next change waits firstWait, and each one
	// after that twice as long, so an example with a timestamp makes under twenty versions in five years.
	freeEdits = 3
	firstWait = time.Hour
	// maxDoublings keeps the wait within what a Duration holds.
	maxDoublings = 20
	// A listing whose origin has not changed for quietPeriod starts afresh. It is longer than a day, or today's date would always pass.
	quietPeriod = 2 * day
)

// minorFields are the parts of a listing's content that only describe it. A change to any other part never waits.
var minorFields = []jsontext.Pointer{
	"/content/description", "/content/serviceName", "/content/tags", "/content/iconUrl", "/content/exampleUrl",
	"/content/bazaar/info/input/pathParams", "/content/bazaar/info/input/queryParams", "/content/bazaar/info/input/headers",
	"/content/bazaar/info/input/body", "/content/bazaar/info/input/example", "/content/bazaar/info/output/example",
}

// churn counts the versions in which each minor field has changed since the listing was last quiet.
type churn map[jsontext.Pointer]int

// wait is how long after the latest version a change to these fields is published. The calmest of them decides.
func (c churn) wait(fields []jsontext.Pointer) time.Duration {
	edits := freeEdits + maxDoublings
	for _, field := range fields {
		edits = min(edits, c[field])
	}
	if edits < freeEdits {
		return 0
	}
	return firstWait << (edits - freeEdits)
}

// minorChanges lists the minor fields in which two snapshots differ, and reports whether nothing else does.
func minorChanges(from, to snapshot) (fields []jsontext.Pointer, only bool) {
	describe := func(s snapshot) logformat.Version {
		return logformat.Version{Owner: s.owner, State: string(s.state), Trust: string(s.trust), Body: logformat.Body{Content: s.content}}
	}
	// Diff does not report a new order among the later payment options, so they are compared whole.
	var before, after struct {
		Accepts jsontext.Value `json:"accepts"`
	}
	only = json.Unmarshal(from.content, &before) == nil && json.Unmarshal(to.content, &after) == nil && bytes.Equal(before.Accepts, after.Accepts)
	changed := map[jsontext.Pointer]bool{}
	for _, change := range timeline.Diff(describe(from), describe(to)) {
		if i := slices.IndexFunc(minorFields, func(field jsontext.Pointer) bool { return field.Contains(change.Field) }); i >= 0 {
			changed[minorFields[i]] = true
		} else {
			only = false
		}
	}
	return slices.Sorted(maps.Keys(changed)), only && len(changed) > 0
}

// needsVersion decides whether what the origin now says becomes a version, and keeps count of its minor changes.
// Versions are kept for good, so an origin that puts the time in an example must not make one at every check.
func (e *entry) needsVersion(next snapshot, now time.Time) bool {
	age := now.Sub(e.updatedAt)
	if next.equal(e.snapshot) {
		if age >= quietPeriod {
			e.churn = nil
		}
		return false
	}
	if !e.verified() {
		return true
	}
	fields, only := minorChanges(e.snapshot, next)
	if wait := e.churn.wait(fields); only && wait > 0 && age < wait {
		names := make([]string, len(fields))
		for i, field := range fields {
			names[i] = timeline.Change{Field: field, Kind: timeline.Other}.Label()
		}
		e.check.Warnings = append(e.check.Warnings, *rules.NewProblem(CodeKeepsChanging, "Use fixed values in examples and descriptions.",
			"The 402's %s keeps changing, so the listing shows an earlier one until %s.", strings.Join(names, " and "), e.updatedAt.Add(wait).UTC().Format(time.RFC3339)))
		return false
	}
	for _, field := range fields {
		if e.churn == nil {
			e.churn = churn{}
		}
		e.churn[field]++
	}
	return true
}
