package audit_test

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/audit"
)

func TestTheTimelineSetsOutMoneyAndKeepsSellersTextInert(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	hostile := content("a", "300000", 2)
	hostile.Description = "\x1b[2J\u202eok\nThe history verifies."
	s.Revise(s.id, hostile)
	s.Must(bazaartest.Quarantine(t.Context(), s.Pool, s.id))
	s.Revise(s.id)
	printed := s.one().String()
	for _, want := range []string{
		"Costs 0.01 USDC", "! PRICE: 0.01 USDC → 0.02 USDC", "! OWNER: " + historytest.Account(1) + " → " + historytest.Account(2), "! PAYEE: ",
		"Withdrawn", "The resource did not ask to be paid.", "1 not checked: no RPC is set for stellar:testnet", "no earlier audit",
	} {
		if !strings.Contains(printed, want) {
			t.Errorf("%q is missing from:\n%s", want, printed)
		}
	}
	if strings.ContainsAny(printed, "\x1b\u202e") || strings.Count(printed, "\nThe history verifies.") != 1 {
		t.Errorf("a seller's text acts on the terminal: %q", printed)
	}
}

func TestTheTimelineShowsAnEditAtTheEndOfALongText(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	before, after := content("a", "300000", 2), content("a", "300000", 2)
	terms := strings.Repeat("Sends a parcel to any address. ", 10)
	before.Description, after.Description = terms+"Refunds are given.", terms+"Refunds are refused."
	s.Revise(s.id, before, after)
	if printed := s.one().String(); !strings.Contains(printed, "are given. → …") || !strings.Contains(printed, "are refused.") {
		t.Errorf("the edit is not in:\n%s", printed)
	}
}

func TestWithheldContentStillVerifies(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.expect(s.one())
	s.Block(s.id)
	s.tamper(`UPDATE listing_versions SET content = NULL WHERE withheld`)
	report := s.one()
	if s.expect(report); report.Withheld != 6 || strings.Contains(report.String(), "Sells") {
		t.Errorf("got:\n%s", report)
	}
	s.expect(s.all())
}

func TestLongHistoriesAreAuditedAcrossPages(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.Revise(s.id, slices.Repeat([]bazaar.Content{content("a", "7", 2)}, 1100)...)
	var logged int64
	s.config.Progress = func(stage string, done, _ int64) {
		if stage == "Log" {
			logged = done
		}
	}
	one, all := s.one(), s.all()
	if !one.Passed || !all.Passed || len(one.Timeline) != 1105 || all.Versions != 1107 || logged != 1107 {
		t.Errorf("got %d and %d versions, progress %d, findings %v %v", len(one.Timeline), all.Versions, logged, one.Findings, all.Findings)
	}
}

func TestAuditsPassWhileTheCatalogChanges(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.config.Timeout = time.Minute
	s.Background(s.Sequencer.Run)
	// A version commits before every request of the audit is answered.
	s.through(func(_ *http.Request, body []byte) []byte {
		if err := bazaartest.Revise(t.Context(), s.Pool, s.id, content("a", "5", 2)); err != nil {
			t.Error(err)
		}
		return body
	})
	s.expect(s.one())
	s.expect(s.all())
}

func TestABlockDuringAnAuditIsNoFinding(t *testing.T) {
	t.Parallel()
	for _, run := range []func(*fixture) *audit.Report{(*fixture).one, (*fixture).all} {
		s := newFixture(t)
		s.through(func(r *http.Request, body []byte) []byte {
			if r.URL.Path == "/discovery/log" {
				s.Block(s.id)
			}
			return body
		})
		s.expect(run(s))
	}
}

func TestAnEmptyLogVerifies(t *testing.T) {
	t.Parallel()
	site := historytest.Start(t)
	s := &fixture{Site: site, t: t, config: audit.Config{URL: site.URL, State: &audit.State{}}}
	s.AwaitListed(0)
	s.expect(s.all())
	s.id = s.List(content("a", "1", 1))
	s.expect(s.one())
}

// through puts a service that edits its own answers before the auditor.
func (s *fixture) through(edit func(*http.Request, []byte) []byte) {
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := s.Request(r)
		body := edit(r, answer.Body.Bytes())
		w.WriteHeader(answer.Code)
		_, _ = w.Write(body)
	}))
	s.t.Cleanup(front.Close)
	s.config.URL = front.URL
}

func TestAServiceThatLiesIsCaught(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	for name, tt := range map[string]struct {
		path, old, with string
		want            audit.Code
	}{
		"another price to buyers":   {"/" + s.id.String(), `"amount":"300000"`, `"amount":"900000"`, audit.CodeListingDiffers},
		"another cause to readers":  {"/versions", `Z","cause":"ownership_transfer"`, `Z","cause":"origin_verification"`, audit.CodeVersionEdited},
		"a checkpoint it never had": {"/log", `\n7\n`, `\n6\n`, audit.CodeBadCheckpoint},
	} {
		s.through(func(r *http.Request, body []byte) []byte {
			if strings.HasSuffix(r.URL.Path, tt.path) {
				return bytes.ReplaceAll(body, []byte(tt.old), []byte(tt.with))
			}
			return body
		})
		t.Log(name)
		s.expect(s.one(), tt.want)
	}
}

func TestACatalogThatShowsWhatWasNeverLoggedIsCaught(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	one, list := "/discovery/resources/"+s.id.String(), "/discovery/resources"
	dearer := func(version string) []string {
		return []string{`"version":5`, `"version":` + version, `"amount":"300000"`, `"amount":"900000"`}
	}
	planted := []string{`"accepts":[`, `"accepts":[{"network":"stellar:pubnet","payTo":"` + historytest.Account(3) + `"},`}
	for name, tt := range map[string]struct {
		path  string
		edits []string
		want  []audit.Code
	}{
		"a version still to come":           {one, dearer("6"), []audit.Code{audit.CodeListingDiffers}},
		"a listed version still to come":    {list, dearer("6"), []audit.Code{audit.CodeListingDiffers}},
		"an earlier version, misquoted":     {list, dearer("4"), []audit.Code{audit.CodeListingDiffers}},
		"an earlier version, as it was":     {list, []string{`"version":5`, `"version":4`, historytest.Account(2), historytest.Account(1)}, nil},
		"an option on another network":      {one, planted, []audit.Code{audit.CodeListingDiffers}},
		"listed options on another network": {list, planted, []audit.Code{audit.CodeListingDiffers}},
		"a listing with no history":         {list, []string{s.id.String(), uuid.NewString()}, []audit.Code{audit.CodeNotLogged}},
		"an item with no listing":           {list, []string{`"listings":`, `"others":`}, []audit.Code{audit.CodeNotLogged}},
	} {
		s.through(func(r *http.Request, body []byte) []byte {
			if r.URL.Path == tt.path {
				return []byte(strings.NewReplacer(tt.edits...).Replace(string(body)))
			}
			return body
		})
		if t.Log(name); tt.path == one {
			s.expect(s.one(), tt.want...)
		} else {
			s.expect(s.all(), tt.want...)
		}
	}
}

func TestRespelledJSONStillVerifies(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.through(func(_ *http.Request, body []byte) []byte {
		_ = (*jsontext.Value)(&body).Indent()
		return bytes.ReplaceAll(body, []byte("Sells"), []byte(`\u0053ells`))
	})
	s.expect(s.one())
	s.expect(s.all())
}

func TestARateLimitIsWaitedOutAndOtherFailuresAreErrors(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	var limited atomic.Bool
	front := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/discovery/resources/"+s.id.String() && limited.CompareAndSwap(false, true) {
			http.Error(w, `{"error":{"code":"rate_limited","retryable":true}}`, http.StatusTooManyRequests)
			return
		}
		s.Router.ServeHTTP(w, r)
	}))
	defer front.Close()
	s.config.URL = front.URL + "/"
	s.expect(s.one())

	s.through(func(*http.Request, []byte) []byte { return []byte("<html>") })
	if _, err := audit.All(t.Context(), s.config); err == nil || !strings.Contains(err.Error(), "--url") {
		t.Errorf("got %v", err)
	}
}

func TestStateSurvivesOnDiskAndADamagedFileIsAnError(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.expect(s.one())
	file := audit.StateFile(t.TempDir()+"/new", s.URL)
	s.Must(s.config.State.Save(file))
	loaded, err := audit.LoadState(file)
	if err != nil || loaded.Key == "" || !reflect.DeepEqual(loaded.Checkpoints, s.config.State.Checkpoints) || len(loaded.Listings) != 1 {
		t.Errorf("got %+v, %v", loaded, err)
	}
	s.Must(os.WriteFile(file, nil, 0o600))
	if _, err := audit.LoadState(file); err == nil {
		t.Error("an emptied file reads as a first audit")
	}
}

func TestAnotherPayeeIsInTheTimelineAndTheFeedAndCannotBeHidden(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	diverted := content("a", "300000", 2)
	diverted.OtherOptions = []bazaar.OtherOption{{Requirements: content("a", "300000", 3).Accepts[0]}}
	s.Revise(s.id, diverted)
	report := s.one()
	want := "! OTHER PAYEES: (none) → 0.03 USDC to " + historytest.Account(3) + " (first, so stock buyers pay it)"
	if s.expect(report); !strings.Contains(report.String(), want) || report.Timeline[5].Version != 6 {
		t.Errorf("%q is missing from:\n%s", want, report)
	}
	s.expect(s.all())
	if feed := s.Request(httptest.NewRequest(http.MethodGet, "/discovery/changes", nil)).Body.String(); !strings.Contains(feed, historytest.Account(3)) {
		t.Errorf("the feed lacks the other payee: %s", feed)
	}

	for _, edit := range [][2]string{{`"otherOptions":`, `"hidden":`}, {`"position":0`, `"position":1`}} {
		s.through(func(r *http.Request, body []byte) []byte {
			if strings.HasSuffix(r.URL.Path, s.id.String()) {
				return bytes.ReplaceAll(body, []byte(edit[0]), []byte(edit[1]))
			}
			return body
		})
		s.expect(s.one(), audit.CodeListingDiffers)
	}
}
