package audit_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/audit"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var content = historytest.Content

// A fixture is a log of seven entries: a bystander's two versions, then the five
// of the listing under audit, which has two price changes and a transfer.
type fixture struct {
	*historytest.Site
	t      *testing.T
	id     uuid.UUID
	config audit.Config
}

func newFixture(t *testing.T) *fixture {
	s := &fixture{Site: historytest.Start(t), t: t}
	s.List(content("bystander", "1", 9))
	s.id = s.List(content("a", "100000", 1), content("a", "200000", 1), content("a", "300000", 1), content("a", "300000", 2))
	s.config = audit.Config{URL: s.URL, State: &audit.State{}}
	s.awaitDiscovery()
	return s
}

// awaitDiscovery waits until discovery holds the fixture's seven versions, and no others.
func (s *fixture) awaitDiscovery() {
	waitfor.True(s.t, "discovery to catch up", func() bool {
		found, err := s.Catalog.Search(s.t.Context(), discovery.SearchRequest{Query: "sells"})
		return err == nil && found.Souk.Revision == 7
	})
}

func (s *fixture) one() *audit.Report {
	s.t.Helper()
	report, err := audit.Listing(s.t.Context(), s.config, s.id)
	s.Must(err)
	return report
}

func (s *fixture) all() *audit.Report {
	s.t.Helper()
	report, err := audit.All(s.t.Context(), s.config)
	s.Must(err)
	return report
}

// expect fails unless a report has exactly these kinds of finding.
func (s *fixture) expect(report *audit.Report, want ...audit.Code) {
	s.t.Helper()
	var got []audit.Code
	for _, finding := range report.Findings {
		got = append(got, finding.Code)
	}
	slices.Sort(got)
	if !slices.Equal(slices.Compact(got), slices.Sorted(slices.Values(want))) || report.Passed != (len(want) == 0) {
		s.t.Errorf("want %v, got %+v", want, report.Findings)
	}
}

func (s *fixture) tamper(sql string) {
	s.t.Helper()
	s.Exec(strings.ReplaceAll(sql, "$id", "'"+s.id.String()+"'"))
}

func replaceIn(column, old, with string) string {
	return column + ` = convert_to(replace(convert_from(` + column + `, 'UTF8'), '` + old + `', '` + with + `'), 'UTF8')`
}

// rollBack makes the catalog's row agree with version 4.
var rollBack = `UPDATE listings SET version = 4, owner = '` + historytest.Account(1) + `', changed = pg_current_xact_id() WHERE id = $id;`

func TestTamperingInPostgresIsNamedOnAFirstAudit(t *testing.T) {
	t.Parallel()
	type codes = []audit.Code
	for name, tt := range map[string]struct {
		sql      string
		one, all codes
	}{
		"edit a record": {
			sql: `UPDATE listing_versions SET ` + replaceIn("record", historytest.Account(1), historytest.Account(3)) + ` WHERE listing_id = $id AND version = 3`,
			one: codes{audit.CodeVersionEdited},
		},
		"garble a record": {
			sql: `UPDATE listing_versions SET record = '\xff00' WHERE listing_id = $id AND version = 3`,
			one: codes{audit.CodeVersionEdited}, all: codes{audit.CodeVersionDeleted},
		},
		"edit a record and its leaf hash": {
			sql: `UPDATE listing_versions SET ` + replaceIn("record", `"status":402`, `"status":403`) + ` WHERE listing_id = $id AND version = 5;
				UPDATE log_hashes SET hash = (SELECT sha256('\x00'::bytea || record) FROM listing_versions WHERE version = 5) WHERE level = 0 AND position = 6`,
			one: codes{audit.CodeVersionEdited}, all: codes{audit.CodeLogDamaged},
		},
		"edit a past price": {
			sql: `UPDATE listing_versions SET ` + replaceIn("content", "200000", "100000") + ` WHERE listing_id = $id`,
			one: codes{audit.CodeContentEdited},
		},
		"erase published content": {
			sql: `UPDATE listing_versions SET content = NULL WHERE listing_id = $id AND version = 3`,
			one: codes{audit.CodeContentErased},
		},
		"delete a version": {
			sql: `DELETE FROM listing_versions WHERE listing_id = $id AND version = 3`,
			one: codes{audit.CodeVersionDeleted},
		},
		"delete a version and its entry": {
			sql: `DELETE FROM listing_versions WHERE listing_id = $id AND version = 1; DELETE FROM log_entries WHERE index = 2`,
			one: codes{audit.CodeVersionDeleted},
		},
		"reorder versions": {
			sql: `UPDATE listing_versions v SET record = o.record, content = o.content FROM listing_versions o
				WHERE v.listing_id = $id AND o.listing_id = $id AND v.version IN (3, 4) AND o.version = 7 - v.version`,
			one: codes{audit.CodeVersionsReordered},
		},
		"truncate a history": {
			sql: rollBack + `DELETE FROM listing_versions WHERE listing_id = $id AND version = 5`,
			one: codes{audit.CodeHistoryTruncated}, all: codes{audit.CodeVersionDeleted},
		},
		"show an old version": {
			sql: rollBack,
			one: codes{audit.CodeListingDiffers},
		},
		"change the owner without a version": {
			sql: `UPDATE listings SET owner = '` + historytest.Account(3) + `', changed = pg_current_xact_id() WHERE id = $id`,
			one: codes{audit.CodeListingDiffers},
		},
		"delete part of the tree": {
			sql: `DELETE FROM log_hashes WHERE level = 0 AND position = 3`,
			one: codes{audit.CodeLogDamaged}, all: codes{audit.CodeLogDamaged, audit.CodeVersionEdited},
		},
		"edit the checkpoint": {
			sql: `UPDATE log_head SET checkpoint = replace(checkpoint, e'\n7\n', e'\n6\n')`,
			one: codes{audit.CodeLogDamaged},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newFixture(t)
			s.tamper(tt.sql)
			// Once discovery has listed a later change, it has read the tampered rows too.
			s.tamper(`UPDATE listings SET state = 'quarantined', changed = pg_current_xact_id() WHERE id <> $id`)
			s.AwaitListed(1)
			s.tamper(`UPDATE listings SET state = 'published', changed = pg_current_xact_id() WHERE id <> $id`)
			s.AwaitListed(2)
			s.expect(s.one(), tt.one...)
			if tt.all == nil {
				tt.all = tt.one
			}
			s.expect(s.all(), tt.all...)
			if s.config.State.Key != "" {
				t.Error("a failed audit was remembered")
			}
		})
	}
}

func TestAVersionKeptOutOfTheLogIsNamed(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.Must(bazaartest.Revise(t.Context(), s.Pool, s.id, content("a", "1", 3)))
	_, err := bazaartest.Seed(t.Context(), s.Pool, []bazaar.Content{content("planted", "1", 3)})
	s.Must(err)
	s.tamper(`DELETE FROM log_backlog`)
	s.AwaitListed(3)
	s.expect(s.one(), audit.CodeNotLogged)
	if report := s.all(); len(report.Findings) != 2 {
		t.Errorf("want both listings named, got:\n%s", report)
	} else {
		s.expect(report, audit.CodeNotLogged)
	}
}

func TestALoggedVersionWithTheWrongPredecessorIsNamed(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.tamper(`INSERT INTO listing_versions (listing_id, version, record, content, withheld)
		SELECT listing_id, 6, convert_to(replace(convert_from(record, 'UTF8'), '"version":5', '"version":6'), 'UTF8'), content, withheld
		FROM listing_versions WHERE version = 5;
		UPDATE listings SET version = 6 WHERE id = $id`)
	s.Revise(s.id)
	s.expect(s.one(), audit.CodeChainBroken)
	s.expect(s.all(), audit.CodeChainBroken)
}

func TestAHistoryCutWithoutATraceIsNamedByAnAuditorWhoSawIt(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.expect(s.one())
	s.tamper(rollBack + `DELETE FROM listing_versions WHERE version = 5; DELETE FROM log_entries WHERE version = 5`)
	s.expect(s.one(), audit.CodeHistoryTruncated)
	s.tamper(`DELETE FROM listing_versions WHERE listing_id = $id; DELETE FROM log_entries WHERE listing_id = $id; DELETE FROM listings WHERE id = $id`)
	s.expect(s.one(), audit.CodeHistoryTruncated)
}

func TestAVersionLoggedAgainWithOtherTermsIsNamedByAnAuditorWhoSawIt(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.expect(s.one())
	s.tamper(rollBack + `DELETE FROM listing_versions WHERE version = 5; DELETE FROM log_entries WHERE version = 5`)
	s.Revise(s.id, content("a", "1", 3))
	s.expect(s.one(), audit.CodeVersionEdited)
}

// backUp returns a function that puts a new fixture's database back as it is now.
func (s *fixture) backUp() (restore func()) {
	tables := []string{"listings", "listing_versions", "log_head", "log_entries", "log_hashes"}
	for _, table := range tables {
		s.Exec(`CREATE TABLE saved_` + table + ` AS TABLE ` + table)
	}
	return func() {
		var sql string
		for _, table := range tables {
			sql = `DELETE FROM ` + table + `;` + sql + `INSERT INTO ` + table + ` TABLE saved_` + table + `;`
		}
		s.Exec(sql + `DELETE FROM log_backlog; UPDATE listings SET changed = pg_current_xact_id()`)
		s.awaitDiscovery()
	}
}

func TestATruncatedAndThenForkedLogIsNamed(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	restore := s.backUp()
	s.Revise(s.id, content("a", "400000", 2))
	s.expect(s.all())

	restore()
	s.NewWorker()
	s.expect(s.one(), audit.CodeLogTruncated)
	for range 2 { // at the size that was seen, and past it
		s.Revise(s.id, content("a", "500000", 2))
		report := s.one()
		if s.expect(report, audit.CodeLogForked); report.Earlier == "" || report.Earlier == report.Signed {
			t.Error("the report lacks the two checkpoints that prove the fork")
		}
	}
	// An epoch declared afterwards does not make it pass.
	_, err := history.StartEpoch(t.Context(), s.Pool, s.Keys, "Too late.")
	s.Must(err)
	s.config.AcceptEpoch = 2
	s.expect(s.one(), audit.CodeLogForked)
}

func TestAWorkerDeclaresARollbackAndSignsNoFork(t *testing.T) {
	t.Parallel()
	for _, restarts := range []bool{false, true} {
		s := newFixture(t)
		restore := s.backUp()
		s.Revise(s.id, content("a", "400000", 2))
		s.expect(s.one())

		if restore(); restarts {
			var err error
			s.Sequencer, err = history.NewSequencer(t.Context(), s.Pool, s.Keys)
			s.Must(err)
		}
		s.Revise(s.id, content("a", "500000", 2))
		s.Revise(s.id, content("a", "600000", 2))
		report := s.one()
		if s.expect(report, audit.CodeEntriesLost); len(report.Epochs) != 1 || report.Epochs[0].Kept != 7 {
			t.Errorf("the epochs are %+v", report.Epochs)
		}
	}
}

func TestARollbackIsDeclaredByAnyWorkerAndWithNothingToSign(t *testing.T) {
	t.Parallel()
	for _, sells := range []bool{true, false} {
		s := newFixture(t)
		idle := s.Sequencer
		s.NewWorker()
		restore := s.backUp()
		s.Revise(s.id, content("a", "400000", 2))
		s.Must(idle.Drain(t.Context()))
		s.expect(s.one())

		if restore(); sells {
			s.Must(bazaartest.Revise(t.Context(), s.Pool, s.id, content("a", "500000", 2)))
		}
		s.Must(idle.Drain(t.Context()))
		s.expect(s.one(), audit.CodeEntriesLost)
	}
}

func TestADeclaredRestoreIsReportedAndMustBeAcceptedOnce(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.expect(s.one())
	unharmed := *s.config.State
	restore := s.backUp()
	s.Revise(s.id, content("a", "400000", 2))
	s.expect(s.one())

	restore()
	_, err := history.StartEpoch(t.Context(), s.Pool, s.Keys, "The disk failed.")
	s.Must(err)
	s.expect(s.one(), audit.CodeEntriesLost)
	s.config.AcceptEpoch = 2
	report := s.one()
	if s.expect(report); report.Extends != 7 || !strings.Contains(report.String(), "after 7 entries: The disk failed.") {
		t.Errorf("got:\n%s", report)
	}
	s.config.AcceptEpoch = 0
	s.expect(s.all())

	s.config.State = &unharmed
	if report := s.one(); !report.Passed || len(report.Epochs) != 1 {
		t.Errorf("an auditor who lost nothing got:\n%s", report)
	}

	// The same backup again: epoch 2 is declared anew, and is not the one accepted.
	s.Revise(s.id, content("a", "600000", 2))
	s.expect(s.one())
	restore()
	_, err = history.StartEpoch(t.Context(), s.Pool, s.Keys, "It failed again.")
	s.Must(err)
	s.expect(s.one(), audit.CodeEntriesLost)
}

func TestANewKeyIsBelievedOnlyWhenGiven(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	s.expect(s.one())
	_, err := history.ReplaceKey(t.Context(), s.Pool, history.Keyring{Dir: t.TempDir()})
	s.Must(err)
	s.expect(s.one(), audit.CodeKeyChanged)

	head, err := history.NewReader(s.Pool).Head(t.Context())
	s.Must(err)
	s.config.Key = head.Key
	if report := s.one(); !report.Passed || report.Extends != 7 {
		t.Errorf("got:\n%s", report)
	}
	s.config.Key = ""
	s.expect(s.all())
}
