package historyapi_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/discovery/historyapi/historytest"
)

// A mirror follows the feed as docs/discovery.md says to.
type mirror struct {
	site     *historytest.Site
	cursor   string
	listings map[string]string
}

func summary(version int, owner, trust string, content bazaar.Content) string {
	encoded, _ := logformat.Canonical(content)
	return fmt.Sprint(version, owner, trust, string(encoded))
}

func (m *mirror) poll() (status int, more bool) {
	var feed struct {
		Changes []struct {
			Action, ID, Owner, Trust string
			Version                  int
			Content                  bazaar.Content
		}
		Cursor string
		More   bool
	}
	var raw jsontext.Value
	if status := m.site.Get("/discovery/changes?limit=3"+m.cursor, &raw); status != http.StatusOK {
		return status, false
	}
	m.site.Must(json.Unmarshal(raw, &feed, json.MatchCaseInsensitiveNames(true)))
	for _, change := range feed.Changes {
		if delete(m.listings, change.ID); change.Action == "put" {
			m.listings[change.ID] = summary(change.Version, change.Owner, change.Trust, change.Content)
		}
	}
	m.cursor = "&cursor=" + feed.Cursor
	return http.StatusOK, feed.More
}

func (m *mirror) catchUp() {
	for more := true; more; {
		_, more = m.poll()
	}
}

func TestAMirrorOfTheFeedIsExact(t *testing.T) {
	t.Parallel()
	ctx, site := t.Context(), historytest.Start(t)
	var ids []uuid.UUID
	for i := range 8 {
		ids = append(ids, site.List(content(fmt.Sprint(i), "1", 1)))
	}
	var writers errgroup.Group
	for i, id := range ids {
		writers.Go(func() (err error) {
			random := rand.New(rand.NewPCG(1, uint64(i)))
			for step := 0; step < 12 && err == nil; step++ {
				if random.IntN(4) == 0 {
					err = bazaartest.Quarantine(ctx, site.Pool, id)
				} else {
					err = bazaartest.Revise(ctx, site.Pool, id, content(fmt.Sprint(i), fmt.Sprint(1+random.IntN(9)), byte(random.IntN(2))))
				}
			}
			return err
		})
	}
	done := make(chan error, 1)
	go func() { done <- writers.Wait() }()
	live := &mirror{site: site, listings: map[string]string{}}
	for len(done) == 0 {
		site.Must(site.Sequencer.Drain(ctx))
		live.poll()
	}
	site.Must(<-done)
	site.Revise(ids[0], content("0", "1", 1))
	site.Revise(ids[1], content("1", "1", 1))
	live.catchUp()
	site.Block(ids[0])
	_, err := history.StartEpoch(ctx, site.Pool, site.Keys, "Nothing was lost.")
	site.Must(err)
	site.Must(bazaartest.Quarantine(ctx, site.Pool, ids[2]))
	site.Must(site.Sequencer.Drain(ctx))

	want := map[string]string{}
	for _, id := range ids {
		listing, err := bazaar.Get(ctx, site.Pool, id)
		if site.Must(err); listing.State == bazaar.Published {
			want[id.String()] = summary(listing.Version, listing.Owner, string(listing.Trust), listing.Content)
		}
	}
	for name, m := range map[string]*mirror{"followed throughout": live, "started last": {site: site, listings: map[string]string{}}} {
		if m.catchUp(); !maps.Equal(m.listings, want) {
			t.Errorf("the mirror that %s has %v, want %v", name, m.listings, want)
		}
	}
}

func TestACursorFromAnotherHistoryIsRefused(t *testing.T) {
	t.Parallel()
	before, after := historytest.Start(t), historytest.Start(t)
	before.List(content("a", "1", 1))
	after.List(content("a", "1", 1), content("a", "2", 1))
	m := &mirror{site: before, listings: map[string]string{}}
	m.catchUp()
	m.site = after
	if status, _ := m.poll(); status != http.StatusConflict {
		t.Errorf("got status %d", status)
	}
}

func TestTheFeedStopsAtADamagedEntry(t *testing.T) {
	t.Parallel()
	site := historytest.Start(t)
	site.List(content("a", "1", 1))
	site.Exec(`DELETE FROM listing_versions WHERE version = 1`)
	var r refusal
	if site.Get("/discovery/changes", &r); r.Error.Code != "discovery_log_damaged" {
		t.Errorf("got %+v", r.Error)
	}
}
