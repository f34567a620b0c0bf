package history_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/google/uuid"
	"golang.org/x/mod/sumdb/tlog"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var item = historytest.Content("item", "1", 1)

func headOf(t *testing.T, site *historytest.Site) logformat.Head {
	t.Helper()
	head, err := history.NewReader(site.Pool).Head(t.Context())
	site.Must(err)
	return head
}

func TestReplicasLogEachVersionOnceAndInOrder(t *testing.T) {
	t.Parallel()
	const writers, revisions = 4, 10
	ctx, site := t.Context(), historytest.Start(t)
	for range 3 {
		site.Background(site.Sequencer.Run)
	}
	var group errgroup.Group
	for w := range writers {
		group.Go(func() error {
			content := historytest.Content(fmt.Sprint(w), "1", 1)
			ids, err := bazaartest.Seed(ctx, site.Pool, []bazaar.Content{content})
			for i := 0; i < revisions && err == nil; i++ {
				err = errors.Join(bazaartest.Revise(ctx, site.Pool, ids[0], content), site.Sequencer.Drain(ctx))
			}
			return err
		})
	}
	site.Must(group.Wait())

	log, head := history.NewReader(site.Pool), headOf(t, site)
	entries, err := log.Entries(ctx, 0, head.Size)
	site.Must(err)
	if len(entries) != writers*(2+revisions) {
		t.Fatalf("the log has %d entries", len(entries))
	}
	latest := map[string]int{}
	for _, entry := range entries {
		record, err := logformat.ParseRecord(entry.Record)
		site.Must(err)
		if latest[record.Listing]++; record.Version != latest[record.Listing] {
			t.Fatalf("entry %d is version %d, want %d", entry.Index, record.Version, latest[record.Listing])
		}
		proofs, err := log.ProveInclusion(ctx, head.Size, entry.Index)
		site.Must(err)
		site.Must(tlog.CheckRecord(logformat.Hashes[tlog.Hash](proofs[0]), head.Size, tlog.Hash(head.Root), entry.Index, tlog.RecordHash(entry.Record)))
	}
}

func TestAVersionDoesNotWaitForTheLog(t *testing.T) {
	t.Parallel()
	ctx, site := t.Context(), historytest.Start(t)
	site.Background(site.Sequencer.Run)
	stalled, err := site.Pool.Begin(ctx)
	site.Must(err)
	_, err = stalled.Exec(ctx, `SELECT FROM log_head FOR UPDATE`)
	site.Must(err)
	_, err = bazaartest.Seed(ctx, site.Pool, []bazaar.Content{item})
	site.Must(err)
	site.Must(stalled.Rollback(ctx))
	waitfor.True(t, "the versions to be logged", func() bool { return headOf(t, site).Size == 2 })
}

func TestAVersionThatCommitsLateIsStillLogged(t *testing.T) {
	t.Parallel()
	ctx, site := t.Context(), historytest.Start(t)
	id := site.List(item)
	late, err := site.Pool.Begin(ctx)
	site.Must(err)
	_, err = late.Exec(ctx, `INSERT INTO listing_versions (listing_id, version, record, withheld) VALUES ($1, 3, '{}', true)`, id)
	site.Must(err)
	site.List(historytest.Content("overtakes", "1", 1))
	site.Must(late.Commit(ctx))
	site.Must(site.Sequencer.Drain(ctx))
	versions, _, err := history.NewReader(site.Pool).Versions(ctx, id, 3, 3)
	if err != nil || versions[0].Log == nil || versions[0].Log.Index != 4 {
		t.Errorf("got %+v, %v; want it at entry 4", versions, err)
	}
}

func TestTheKeyNeedsNoSetUpAndIsNeverInTheDatabase(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for name, replica := range map[string]func() history.Keyring{
		"replicas share a secret": func() history.Keyring { return history.Keyring{Shared: []string{"sponsor"}, Dir: t.TempDir()} },
		"replicas share a folder": func() history.Keyring { return history.Keyring{Dir: dir} },
	} {
		t.Run(name, func(t *testing.T) {
			ctx, pool := t.Context(), pgtest.Pool(t)
			logWith := func(keys history.Keyring) error {
				sequencer, err := history.NewSequencer(ctx, pool, keys)
				if err != nil {
					t.Errorf("the replica does not start: %v", err)
					return err
				}
				_, err = bazaartest.Seed(ctx, pool, []bazaar.Content{historytest.Content(uuid.NewString(), "1", 1)})
				return errors.Join(err, sequencer.Drain(ctx))
			}
			var replicas errgroup.Group
			for range 4 {
				replicas.Go(func() error { return logWith(replica()) })
			}
			if err := replicas.Wait(); err != nil {
				t.Fatal(err)
			}
			if _, refused := errors.AsType[history.KeyError](logWith(history.Keyring{Shared: []string{"guess"}, Dir: t.TempDir()})); !refused {
				t.Error("the database alone was enough to sign")
			}
			secret, err := history.ExportKey(ctx, pool, replica())
			if err = errors.Join(err, logWith(history.Keyring{Secret: strings.ToUpper(secret), Dir: t.TempDir()})); err != nil {
				t.Fatal(err)
			}
			if head, err := history.NewReader(pool).Head(ctx); err != nil || head.Size != 12 || head.Epoch != 1 {
				t.Errorf("the head is %+v, %v", head.Checkpoint, err)
			}
		})
	}
}

func TestOnlyTheLogsPresentKeyIsAccepted(t *testing.T) {
	t.Parallel()
	site := historytest.Start(t)
	next := history.Keyring{Shared: []string{"sponsor"}, Dir: t.TempDir()}
	_, err := history.ReplaceKey(t.Context(), site.Pool, next)
	site.Must(err)
	for _, secret := range []string{historytest.Secret, "hunter2"} {
		_, err := history.NewSequencer(t.Context(), site.Pool, history.Keyring{Secret: secret})
		if _, refused := errors.AsType[history.KeyError](err); !refused || strings.Contains(err.Error(), secret) {
			t.Errorf("%s gives %v", secret, err)
		}
	}
	site.Sequencer, err = history.NewSequencer(t.Context(), site.Pool, next)
	site.Must(err)
	if site.List(item); headOf(t, site).Size != 3 {
		t.Errorf("the head is %+v", headOf(t, site))
	}
}

func TestARewrittenTreeIsNotSigned(t *testing.T) {
	t.Parallel()
	site := historytest.Start(t)
	id := site.List(item)
	site.Exec(`UPDATE log_hashes SET hash = sha256(hash)`)
	site.Must(bazaartest.Quarantine(t.Context(), site.Pool, id))
	if err := site.Sequencer.Drain(t.Context()); !errors.Is(err, history.ErrDamaged) || headOf(t, site).Size != 2 {
		t.Errorf("got %v", err)
	}
}

func TestARestoredDumpStartsOneEpochBeforeAnythingElseIsSigned(t *testing.T) {
	t.Parallel()
	for name, doctor := range map[string]bool{"declared by the operator": true, "noticed by the sequencer": false} {
		t.Run(name, func(t *testing.T) {
			site := historytest.Start(t)
			id := site.List(item)
			// What restoring a dump does to each table.
			site.Exec(`CREATE TABLE restored (LIKE log_head INCLUDING ALL); INSERT INTO restored TABLE log_head;
				DROP TABLE log_head; ALTER TABLE restored RENAME TO log_head`)
			if doctor {
				_, err := history.StartEpoch(t.Context(), site.Pool, site.Keys, "Restored.")
				site.Must(err)
			}
			site.Revise(id, item)
			if head := headOf(t, site); head.Epoch != 2 || head.Size != 4 || len(head.Epochs) != 1 || head.Epochs[0].Index != 2 {
				t.Errorf("got %+v", head)
			}
		})
	}
}

func TestAnUnknownListingHasNoVersions(t *testing.T) {
	t.Parallel()
	if _, err := history.NewReader(pgtest.Pool(t)).Latest(t.Context(), uuid.New()); !errors.Is(err, bazaar.ErrNotFound) {
		t.Errorf("got %v", err)
	}
}
