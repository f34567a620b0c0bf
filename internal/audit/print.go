package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/bazaar/timeline"
	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/internal/platform/terminal"
)

const (
	maxValueLength = 100
	indent         = "        "
)

// lines collects output. Nearly all of it comes from the service or a seller,
// so every line is made safe for a terminal.
type lines struct{ strings.Builder }

func (l *lines) add(format string, args ...any) {
	l.WriteString(terminal.Text(fmt.Sprintf(format, args...)) + "\n")
}

// String writes the report for a person: the timeline, what was proved, and what was found.
func (r *Report) String() string {
	var out lines
	r.writeTimeline(&out)
	r.writeSummary(&out)
	for _, change := range r.Alerts {
		out.add("")
		out.add("CHANGED: %s", strings.Join(change.Affects, " and "))
		out.WriteString(change.String())
	}
	for _, f := range r.Findings {
		out.add("")
		out.add("FAILED %s", strings.TrimSpace(string(f.Code)+" "+f.Listing))
		out.add("  %s", f.Detail)
	}
	if r.MoreFindings > 0 {
		out.add("… and %d more.", r.MoreFindings)
	}
	if r.Fork != nil {
		evidence, _ := json.Marshal(map[string]*Fork{"fork": r.Fork}) // It has been checked, so it is valid JSON.
		out.add("")
		out.add("Anyone can check the evidence offline. Save the next line to a file, and run `souk audit --check-fork FILE`.")
		out.WriteString(terminal.JSON(evidence) + "\n")
	}
	if r.Passed {
		out.add("")
		out.add("The history verifies.")
	}
	return out.String()
}

func (r *Report) writeTimeline(out *lines) {
	if len(r.Timeline) == 0 {
		return
	}
	out.add("Listing %s", r.Listing)
	var latest terms
	if json.Unmarshal(r.Timeline[len(r.Timeline)-1].Content, &latest) == nil {
		out.add("%s", latest.Resource)
	}
	out.add("")
	var narrator timeline.Narrator
	for _, v := range r.Timeline {
		out.event(narrator.Next(v))
	}
	out.add("")
}

func (l *lines) event(e timeline.Event) {
	l.add("%-7s %s  %s", fmt.Sprint("v", e.Version.Version), e.CreatedAt.Format(time.DateTime+" MST"), e.Title)
	if s := e.Evidence.Settlement; s != nil {
		l.add(indent+"Paid %s in transaction %s.", timeline.KnownPrice(s.Asset, s.Amount), s.Transaction)
	}
	for _, sentence := range e.Observations(func(address string) string { return address }) {
		l.add(indent+"%s", sentence)
	}
	var t terms
	if e.ShowsFirstTerms() && json.Unmarshal(e.Content, &t) == nil {
		for _, option := range t.Accepts {
			l.add(indent+"Costs %s, paid to %s.", timeline.OptionPrice(option), option.PayTo)
		}
	}
	writeChanges(l, e.Changes)
	switch {
	case e.ContentWithheld && e.Trust == "settled" && e.State != published:
		l.add(indent + "Its text came from a buyer, so it is not shown.")
	case e.ContentWithheld:
		l.add(indent + "The operator withholds its content.")
	}
}

func writeChanges(out *lines, changes []timeline.Change) {
	for _, change := range changes {
		from, to := change.Sides(timeline.KnownPrice)
		if change.Kind == timeline.Other {
			before, after := timeline.Excerpts(from, to, true)
			out.add(indent+"%s: %s → %s", change.Label(), brief(before), brief(after))
		} else {
			out.add("      ! %s: %s → %s", strings.ToUpper(change.Label()), orNone(from), orNone(to))
		}
	}
}

func orNone(value string) string { return cmp.Or(value, "(none)") }

func brief(side *timeline.Excerpt) string {
	if side == nil {
		return orNone("")
	}
	return side.Before + shorten.End(side.Changed, maxValueLength) + side.After
}

func (r *Report) writeSummary(out *lines) {
	if r.Checkpoint.Epoch == 0 {
		return
	}
	out.add("Key          %s", r.Key)
	out.add("Checkpoint   %s in epoch %d, root %s", count(r.Checkpoint.Size, "entry", "entries"), r.Checkpoint.Epoch, r.Checkpoint.Root)
	switch {
	case r.Earlier == "":
		out.add("Since        no earlier audit is remembered; the next one is checked against this key and checkpoint")
	case r.Extends > 0:
		out.add("Since        the log still begins with the %s seen before", count(r.Extends, "entry", "entries"))
	}
	if r.Other != nil && r.Other.Agrees {
		out.add("Compared     the log begins with the %s that the other observer saw", count(r.Other.Checkpoint.Size, "entry", "entries"))
	}
	for _, e := range r.Epochs {
		out.add("Epoch %-6d declared %s after %s: %s", e.Number, e.CreatedAt.Format(time.DateTime+" MST"), count(e.Kept, "entry", "entries"), shorten.End(e.Reason, maxValueLength))
	}
	if r.Listings == 0 {
		return
	}
	out.add("Proved       %s of %s; %d without their content", count(r.Versions, "version", "versions"), count(r.Listings, "listing", "listings"), r.Withheld)
	out.add("Settlements  %d confirmed on the network", r.Settlements.Confirmed)
	for _, reason := range slices.Sorted(maps.Keys(r.Settlements.Unchecked)) {
		out.add("             %d not checked: %s", r.Settlements.Unchecked[reason], reason)
	}
}

func count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprint(n, " ", many)
}
