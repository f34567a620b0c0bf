package audit_test

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"golang.org/x/text/encoding/unicode"

	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/internal/audit"
)

// observe audits the checkpoint as a new observer, who holds the log to another's report if there is one.
func (s *fixture) observe(other *audit.Report) *audit.Report {
	s.t.Helper()
	config := audit.Config{URL: s.URL, State: &audit.State{}}
	if other != nil {
		report, err := json.Marshal(other)
		s.Must(err)
		// This is how Windows PowerShell saves a command's output.
		report, err = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(append(report, "\r\n"...))
		s.Must(err)
		config.Other, err = audit.ReadObservation(report)
		s.Must(err)
	}
	report, err := audit.Head(s.t.Context(), config)
	s.Must(err)
	return report
}

func TestTwoObserversAgreeOrProveAForkAtEverySize(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	restore, common := s.backUp(), s.observe(nil)
	var theirs []*audit.Report
	for range 9 { // sizes 8 to 16
		s.Revise(s.id, content("a", "400000", 2))
		theirs = append(theirs, s.observe(nil))
	}
	for _, report := range theirs {
		if got := s.observe(report); !got.Passed || !got.Other.Agrees || got.Fork != nil {
			t.Errorf("one log at %d entries and at 16: %s", report.Checkpoint.Size, got)
		}
	}

	restore()
	s.NewWorker()
	for range 10 {
		s.Revise(s.id, content("a", "500000", 2))
		s.expect(s.observe(common))
		for _, report := range theirs {
			got := s.observe(report)
			if report.Checkpoint.Size > got.Checkpoint.Size {
				s.expect(got, audit.CodeLogTruncated)
				continue
			}
			s.expect(got, audit.CodeLogForked)
			// The printed line is all that a third party needs.
			_, line, _ := strings.Cut(got.String(), "--check-fork FILE`.\n")
			evidence, err := audit.ReadObservation([]byte(line))
			s.Must(err)
			if shorter, longer, err := evidence.Fork.Check(); err != nil || shorter != report.Checkpoint || longer != got.Checkpoint {
				t.Errorf("%d against %d entries: %v", report.Checkpoint.Size, got.Checkpoint.Size, err)
			}
		}
	}

	// Declaring an epoch afterwards does not excuse it.
	_, err := history.StartEpoch(t.Context(), s.Pool, s.Keys, "Too late.")
	s.Must(err)
	genuine := s.observe(theirs[2]).Fork
	if genuine == nil {
		t.Fatal("no evidence across epochs")
	}
	for name, forge := range map[string]func(*audit.Fork){
		"a checkpoint of the same log": func(f *audit.Fork) { f.Shorter = common.Signed },
		"one checkpoint twice":         func(f *audit.Fork) { f.Shorter, f.Proof = f.Longer, nil; f.Root = s.observe(nil).Checkpoint.Root },
		"an invented root":             func(f *audit.Fork) { f.Root[0]++ },
		"an unsigned size":             func(f *audit.Fork) { f.Shorter = strings.Replace(f.Shorter, "\n10\n", "\n11\n", 1) },
		"no declarations":              func(f *audit.Fork) { f.Epochs = nil },
	} {
		forged := *genuine
		forge(&forged)
		if _, _, err := forged.Check(); err == nil {
			t.Errorf("%s passes for a fork", name)
		}
	}
}

func TestADeclaredRestoreIsNoFork(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	restore := s.backUp()
	s.Revise(s.id, content("a", "400000", 2))
	before := s.observe(nil)
	restore()
	s.Revise(s.id, content("a", "500000", 2))
	report := s.observe(before)
	if s.expect(report, audit.CodeEntriesLost); report.Fork != nil {
		t.Error("a declared loss is called a fork")
	}
}

func FuzzForkEvidence(f *testing.F) {
	f.Add(`{"fork":{"key":"k","shorter":"a","longer":"b","proof":[],"epochs":[{"index":-1,"declaration":{}}]}}`)
	f.Fuzz(func(t *testing.T, report string) {
		if o, err := audit.ReadObservation([]byte(report)); err == nil && o.Fork != nil {
			if _, _, err := o.Fork.Check(); err == nil {
				t.Error("unsigned text proves a fork")
			}
		}
	})
}
