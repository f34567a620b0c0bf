package discovery

import (
	"net/http"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
)

func TestEveryReplicaFollowsEachChange(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	replicas := []replica{c.replica(), c.replica()}
	expect := func(listed, weather, stocks string) {
		t.Helper()
		for _, r := range replicas {
			r.catchUp()
			got := [3]string{names(r.list("").Items), names(r.search("weather").Resources), names(r.search("stocks").Resources)}
			if want := [3]string{listed, weather, stocks}; got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		}
	}
	ids := c.seed(sale("a", "Weather"), sale("b", "Translation"))
	expect("a b", "a", "")
	c.revise(ids[0], sale("a", "Stocks"))
	expect("a b", "", "a")
	c.withdraw(ids[0])
	expect("b", "", "")
	c.revise(ids[0], sale("a", "Weather"))
	expect("a b", "a", "")

	must(c.pool.Exec(t.Context(), `UPDATE listings SET settlements = 9, changed = pg_current_xact_id()`))
	waitfor.True(t, "a count that no notification announced", func() bool { return replicas[0].list("").Items[0].Souk.Settlements == 9 })
}

func TestTextThatMovesToAnotherFieldRanksAsOnANewReplica(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	named := sale("b", "", option(testnet, stellar.Testnet.USDC, seller(2), "1"))
	named.ServiceName = "Weather"
	c.seed(sale("a", "Weather"))
	id := c.seed(named)[0]
	running := c.replica()
	if got := names(running.search("weather").Resources); got != "b a" {
		t.Fatalf("a name does not outweigh a description: %q", got)
	}
	c.revise(id, sale("b", "Weather", named.Accepts...))
	for _, r := range []replica{running, c.replica()} {
		if r.catchUp(); names(r.search("weather").Resources) != "a b" {
			t.Errorf("got %q", names(r.search("weather").Resources))
		}
	}
}

func TestARestoreTakesLaterListingsAway(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	c.seed(sale("kept", "Weather"))
	must(c.pool.Exec(t.Context(), `CREATE TABLE saved AS TABLE listings; CREATE TABLE saved_versions AS TABLE listing_versions`))
	c.seed(sale("lost", "Weather"))
	r := c.replica()
	must(c.pool.Exec(t.Context(), `TRUNCATE listings CASCADE; INSERT INTO listings TABLE saved; INSERT INTO listing_versions TABLE saved_versions`))
	r.catchUp()
	if listed, found := names(r.list("").Items), names(r.search("weather").Resources); listed != "kept" || found != "kept" {
		t.Errorf("listed %q and found %q", listed, found)
	}
}

func TestAReplicaOutlastsACrashOfPostgres(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	server := must(embedded.Start(ctx, t.TempDir(), embedded.Durable))
	t.Cleanup(server.Close)
	c := catalog{t, pgtest.Open(t, server.URL())}
	must(0, postgres.Migrate(ctx, c.pool))
	ids := c.seed(sale("a", "Weather"), sale("b", "Weather"))
	r := c.semanticReplica(tinyModel(t))

	must(0, server.Crash())
	waitfor.True(t, "Postgres to recover", func() bool {
		c.pool.Reset()
		return bazaartest.Quarantine(ctx, c.pool, ids[0]) == nil
	})
	c.seed(sale("c", "Weather"))
	waitfor.True(t, "the changes since the crash", func() bool { return sortedNames(r.search("umbrella").Resources) == "b c" })
}

func TestNothingIsAnsweredFromPartOfTheCatalog(t *testing.T) {
	t.Parallel()
	r := newCatalog(t).idleReplica(nil)
	a := r.get("/discovery/resources")
	if got := a.refusal(); got.Status != http.StatusServiceUnavailable || got.Code != CodeCatalogUnavailable || !got.Retryable || r.Ready(t.Context()).OK {
		t.Errorf("before loading: got %+v", got)
	}
	r.start().awaitReadiness("lexical: embeddings_off")
}

func TestAnOutageLeavesTheLastStateReadable(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	id := c.seed(sale("a", "Weather"))[0]
	r := c.replica()
	must(c.pool.Exec(t.Context(), `ALTER TABLE listing_versions RENAME TO away`))
	if got := r.get("/discovery/resources/" + id.String()).refusal(); got.Code != CodeCatalogUnavailable {
		t.Errorf("one listing: got %+v", got)
	}
	waitfor.True(t, "a stale replica to be unready", func() bool {
		r.syncedAt.Store(time.Now().Add(-2 * staleAfter).UnixNano())
		return !r.Ready(t.Context()).OK
	})
	if got := names(r.search("weather").Resources); got != "a" {
		t.Errorf("found %q", got)
	}
	must(c.pool.Exec(t.Context(), `ALTER TABLE away RENAME TO listing_versions`))
	c.withdraw(id)
	r.catchUp()
	r.awaitReadiness("lexical: embeddings_off")
	if got := r.get("/discovery/resources/" + uuid.NewString()).refusal(); got.Code != bazaar.CodeListingNotFound || r.list("").Pagination.Total != 0 {
		t.Errorf("after the outage: got %+v", got)
	}
}
