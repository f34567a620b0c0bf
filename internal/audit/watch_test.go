package audit_test

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/audit"
	"github.com/souk402/souk/sdk/stellar"
)

func summarize(changes []audit.Change) string {
	var said []string
	for _, c := range changes {
		said = append(said, fmt.Sprintf("v%d%v", c.Version, c.Affects))
	}
	return strings.Join(said, " ")
}

func TestAlertsAreTheChangesNotYetReported(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.config.FailOn = []string{"payee", "price"}
	expect := func(report *audit.Report, want string) {
		t.Helper()
		if s.expect(report); summarize(report.Alerts) != want {
			t.Errorf("got alerts %q, want %q", summarize(report.Alerts), want)
		}
	}
	expect(s.one(), "")

	reworded, shared, muxed := content("a", "300000", 2), content("a", "300000", 2), content("a", "300000", 2)
	reworded.Description = "Other words"
	shared.OtherOptions = []bazaar.OtherOption{{Requirements: content("a", "1", 3).Accepts[0]}}
	muxed.Accepts = append(muxed.Accepts, muxed.Accepts[0])
	muxed.Accepts[1].PayTo = stellar.MuxedAddress([32]byte{2}, 7).String()
	// The price comes back, so only reading every version shows that it moved.
	s.Revise(s.id, content("a", "900000", 2), reworded, content("a", "300000", 2), muxed, content("a", "300000", 2), shared)
	s.List(content("new", "1", 4))
	const all = "v6[price] v7[price] v9[payee price] v10[price] v11[payee]"
	expect(s.one(), all)
	expect(s.one(), "")
	// The audits of one listing have hidden nothing from the audit of them all.
	expect(s.all(), all)
	expect(s.all(), "")

	s.config.FailOn = []string{"payee"}
	s.Revise(s.id, content("a", "5", 3), content("a", "6", 3))
	expect(s.all(), "v12[payee price]")

	// An audit that does not ask about a term leaves its changes to the next one that does.
	s.config.FailOn = nil
	expect(s.one(), "")
	expect(s.all(), "")
	s.config.FailOn = []string{"price"}
	for _, want := range []string{"v12[payee price] v13[price]", ""} {
		expect(s.one(), want)
		expect(s.all(), want)
	}
}

// catchUp polls with a new watcher, as after a restart, until it is idle.
func (s *fixture) catchUp(subjects ...string) (changes []audit.Change, last *audit.Report) {
	s.t.Helper()
	parsed, err := audit.ParseSubjects(subjects)
	s.Must(err)
	for watcher := audit.NewWatcher(s.config, parsed); ; {
		report, more, idle, err := watcher.Poll(s.t.Context())
		if s.Must(err); idle || !report.Passed {
			return changes, report
		}
		changes = append(changes, more...)
	}
}

func TestABlockHidesNoChangeOfPrice(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct{ steps, want string }{
		{"block look lift reprice look", "v7[price]"},
		{"block look lift relist look", ""},
		{"reprice look block look lift relist look", "v6[price]"},
		{"reprice block look lift relist look", "v6[payee price]"},
		{"reprice block look lift reprice look", "v6[payee price] v8[price]"},
		{"withdraw look reprice block look", "v7[payee price]"},
		{"withdraw look relist block look", ""},
	} {
		t.Run(tt.steps, func(t *testing.T) {
			t.Parallel()
			s := newFixture(t)
			everything, _ := audit.ParseSubjects(nil)
			running := audit.NewWatcher(audit.Config{URL: s.URL, State: &audit.State{}}, everything)
			restarted := audit.Config{URL: s.URL, State: &audit.State{}}
			s.config.FailOn = []string{"price"}
			told := map[string][]audit.Change{}
			look := func() {
				for name, report := range map[string]*audit.Report{"an audit of the listing": s.one(), "an audit of all": s.all()} {
					s.expect(report)
					told[name] = append(told[name], report.Alerts...)
				}
				for name, watcher := range map[string]*audit.Watcher{"a watcher": running, "a restarted watcher": audit.NewWatcher(restarted, everything)} {
					report, changes, _, err := watcher.Poll(t.Context())
					s.Must(err)
					s.expect(report)
					told[name] = append(told[name], slices.DeleteFunc(changes, func(c audit.Change) bool { return c.Affects == nil })...)
				}
			}
			look()

			price := "300000"
			for step := range strings.FieldsSeq(tt.steps) {
				switch step {
				case "look":
					look()
				case "block":
					s.Block(s.id)
				case "lift":
					s.Unblock(s.id)
				case "withdraw":
					s.Must(bazaartest.Quarantine(t.Context(), s.Pool, s.id))
					s.Revise(s.id)
				case "reprice":
					price += "0"
					fallthrough
				case "relist":
					s.Revise(s.id, content("a", price, 2))
				}
			}
			for name, changes := range told {
				if got := summarize(changes); got != tt.want {
					t.Errorf("%s reported %q, want %q", name, got, tt.want)
				}
			}
		})
	}
}

func TestAWatcherFollowsItsSubjects(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.catchUp()
	start := *s.config.State
	elsewhere := content("b", "1", 5)
	elsewhere.Resource = "https://xn--bcher-kva.example:8443/b"
	other := s.List(elsewhere)
	s.Revise(s.id, content("a", "300000", 3), content("a", "7", 3))
	s.Block(other)
	for _, tt := range []struct{ subjects, want string }{
		{"", "v1[] v2[] v6[payee] v7[price] v3[]"},
		{"http://souk.example/listings/" + strings.ToUpper(s.id.String()), "v6[payee] v7[price]"},
		{historytest.Account(2), "v6[payee] v7[price]"}, // the owner that lost it
		{historytest.Account(9), ""},
		{"Shop.Example.com", "v6[payee] v7[price]"},
		{"bücher.example", "v2[] v3[]"}, // though the block withholds its content
		{"https://bücher.example:8443/ " + historytest.Account(3), "v2[] v6[payee] v7[price] v3[]"},
		{"bücher.example:8080 example.com", ""},
	} {
		s.config.State = new(start)
		changes, report := s.catchUp(strings.Fields(tt.subjects)...)
		if s.expect(report); summarize(changes) != tt.want {
			t.Errorf("%q: got %q, want %q", tt.subjects, summarize(changes), tt.want)
		}
	}
	for _, name := range []string{"", "weather", historytest.Account(2)[:55], s.id.String()[:35], "example.com/route"} {
		if _, err := audit.ParseSubjects([]string{name}); err == nil {
			t.Errorf("%q is taken for a subject", name)
		}
	}
}

func TestAWatcherMissesNothingAndCostsOneRequestWhenIdle(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	_, err := history.StartEpoch(t.Context(), s.Pool, s.Keys, "A drill.")
	s.Must(err)
	var requests atomic.Int64
	s.through(func(_ *http.Request, body []byte) []byte { requests.Add(1); return body })
	s.catchUp(s.id.String())
	latest := 5
	for _, count := range []int{1, 2, 3, 1100} {
		s.Revise(s.id, slices.Repeat([]bazaar.Content{content("a", "7", 2)}, count)...)
		changes, report := s.catchUp(s.id.String())
		if s.expect(report); len(changes) != count || changes[0].Version != latest+1 || changes[count-1].Version != latest+count {
			t.Fatalf("after %d more versions: %s", count, summarize(changes))
		}
		latest += count
	}
	requests.Store(0)
	if changes, _ := s.catchUp(s.id.String()); len(changes) > 0 || requests.Load() != 1 {
		t.Errorf("an idle poll made %d requests, and found %v", requests.Load(), changes)
	}
}

func TestAWatcherCatchesAServiceThatHidesAChange(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.catchUp()
	start := *s.config.State
	s.Revise(s.id, content("a", "900000", 2))
	for name, tt := range map[string]struct {
		path, old, with string
		want            audit.Code
	}{
		"another host":                {"/entries", "shop.example.com", "else.example.com", audit.CodeContentEdited},
		"another listing":             {"/entries", s.id.String()[:8], "00000000", audit.CodeVersionEdited},
		"no content":                  {"/entries", `"content":`, `"contentWithheld":true,"x":`, audit.CodeContentErased},
		"the earlier price rewritten": {"/versions", "300000", "900000", audit.CodeContentEdited},
		"the earlier price withheld":  {"/versions", `"content":`, `"contentWithheld":true,"x":`, audit.CodeContentErased},
		"another predecessor":         {"/versions", "ownership_transfer", "origin_verification", audit.CodeChainBroken},
		"another leaf":                {"/entries", `"hash":`, `"x":`, audit.CodeLogDamaged},
	} {
		s.through(func(r *http.Request, body []byte) []byte {
			if strings.HasSuffix(r.URL.Path, tt.path) {
				return bytes.ReplaceAll(body, []byte(tt.old), []byte(tt.with))
			}
			return body
		})
		t.Log(name)
		s.config.State = new(start)
		_, report := s.catchUp("shop.example.com")
		if s.expect(report, tt.want); *s.config.State.Read != 7 {
			t.Error("the watcher moved past an entry that failed")
		}
	}
}

func TestAWatcherRereadsWhatARestoreReplaced(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	restore := s.backUp()
	s.catchUp(s.id.String())
	s.Revise(s.id, content("a", "1", 2), content("a", "2", 2), content("a", "3", 2))
	s.catchUp(s.id.String())
	restore()
	s.Revise(s.id, content("a", "300000", 3))
	_, report := s.catchUp(s.id.String())
	s.expect(report, audit.CodeEntriesLost)
	s.config.AcceptEpoch = 2
	changes, report := s.catchUp(s.id.String())
	if s.expect(report); summarize(changes) != "v6[payee]" {
		t.Errorf("got %s", summarize(changes))
	}
}
