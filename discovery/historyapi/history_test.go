package historyapi_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"golang.org/x/mod/sumdb/tlog"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/timeline"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
)

func TestMain(m *testing.M) { pgtest.Main(m) }

var content = historytest.Content

type refusal struct {
	Error httpapi.Error `json:"error"`
}

func get(site *historytest.Site, path string) string {
	return site.Request(httptest.NewRequest(http.MethodGet, path, nil)).Body.String()
}

func TestVersionsArePagedByCountAndBySize(t *testing.T) {
	t.Parallel()
	site := historytest.Start(t)
	large := content("a", "1", 1)
	large.Description = strings.Repeat("x", 100<<10)
	id := site.List(content("a", "1", 1), slices.Repeat([]bazaar.Content{large}, 48)...)
	for _, limit := range []int{7, 5000} {
		next, pages := 1, 0
		for after := 0; pages == 0 || after != 0; pages++ {
			var page logformat.Versions
			path := fmt.Sprintf("/discovery/resources/%s/versions?after=%d&limit=%d", id, after, limit)
			if site.Get(path, &page); len(get(site, path)) > 7<<19 || page.Pagination.Latest != 50 {
				t.Fatalf("%s is too large or gives %+v", path, page.Pagination)
			}
			for _, v := range page.Versions {
				if v.Version != next || (v.Transaction != "") != (next == 1) {
					t.Fatalf("got version %d with transaction %q, want version %d", v.Version, v.Transaction, next)
				}
				next++
			}
			after = page.Pagination.Next
		}
		if next != 51 || pages < 3 {
			t.Errorf("limit %d gave %d versions in %d pages", limit, next-1, pages)
		}
	}
}

func TestDiffBetweenAnyTwoVersions(t *testing.T) {
	t.Parallel()
	site := historytest.Start(t)
	id := site.List(content("a", "1", 1), content("a", "2", 1), content("a", "2", 2))
	for query, want := range map[string]string{
		"":             "/owner /content/accepts/0/payTo",
		"?to=3":        "/content/accepts/0/amount",
		"?from=4&to=2": "/owner /content/accepts/0/amount /content/accepts/0/payTo",
		"?from=3&to=3": "",
		"?from=1&to=3": "/state /trust withheld",
	} {
		var diff struct {
			Changes  []timeline.Change `json:"changes"`
			Withheld bool              `json:"contentWithheld"`
		}
		site.Get(fmt.Sprintf("/discovery/resources/%s/diff%s", id, query), &diff)
		var got []string
		for _, change := range diff.Changes {
			got = append(got, string(change.Field))
		}
		if diff.Withheld {
			got = append(got, "withheld")
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%q: got %q, want %q", query, got, want)
		}
	}
}

func TestWithheldTextIsOnNoRoute(t *testing.T) {
	t.Parallel()
	site := historytest.Start(t)
	pending, err := bazaartest.SeedListings(t.Context(), site.Pool, bazaartest.Listing{Content: content("secret-echo", "1", 1), State: bazaar.Pending})
	site.Must(err)
	blocked := site.List(content("secret-abuse", "1", 1), content("secret-abuse-too", "1", 1))
	paths := []string{"/discovery/changes", "/discovery/log/entries"}
	for _, id := range []uuid.UUID{pending[0], blocked} {
		paths = append(paths, fmt.Sprintf("/discovery/resources/%s/versions", id), fmt.Sprintf("/discovery/resources/%s/diff", id))
	}
	if before := get(site, paths[5]); !strings.Contains(before, "secret-abuse") {
		t.Fatalf("before the block the difference is %s", before)
	}
	site.Block(blocked)
	for _, path := range append(paths, paths[5]+"?from=2&to=3") {
		if body := get(site, path); strings.Contains(body, "secret") || !strings.Contains(body, `"contentWithheld":true`) {
			t.Errorf("%s gives %s", path, body)
		}
	}
}

func TestEveryProofVerifies(t *testing.T) {
	t.Parallel()
	site := historytest.Start(t)
	var heads []logformat.Head
	for id := site.List(content("a", "1", 1)); len(heads) < 8; site.Revise(id, content("a", "2", 1)) {
		var head logformat.Head
		site.Get("/discovery/log", &head)
		if opened, err := logformat.OpenCheckpoint(get(site, "/discovery/log/checkpoint"), head.Key); err != nil || opened != head.Checkpoint {
			t.Fatalf("the note holds %v, %v; the JSON says %v", opened, err, head.Checkpoint)
		}
		heads = append(heads, head)
	}
	var log logformat.Entries
	site.Get("/discovery/log/entries", &log)
	prove := func(format string, args ...any) []tlog.Hash {
		var proof logformat.Proof
		site.Get(fmt.Sprintf(format, args...), &proof)
		return logformat.Hashes[tlog.Hash](proof.Hashes)
	}
	for i, head := range heads {
		root := tlog.Hash(head.Root)
		for _, entry := range log.Entries[:head.Size] {
			proof := prove("/discovery/log/inclusion?index=%d&size=%d", entry.Index, head.Size)
			site.Must(tlog.CheckRecord(proof, head.Size, root, entry.Index, tlog.RecordHash(entry.Record)))
		}
		for _, old := range heads[:i+1] {
			proof := prove("/discovery/log/consistency?from=%d&to=%d", old.Size, head.Size)
			site.Must(tlog.CheckTree(proof, head.Size, root, old.Size, tlog.Hash(old.Root)))
		}
	}
}

func TestBadRequestsGetCodedErrors(t *testing.T) {
	t.Parallel()
	site := historytest.Start(t)
	listing := "/discovery/resources/" + site.List(content("a", "1", 1)).String()
	for want, paths := range map[string][]string{
		"400 discovery_invalid_parameter": {
			listing + "/versions?limit=0", listing + "/versions?after=-1", listing + "/versions?after=", listing + "/versions?afer=1",
			listing + "/versions?after=1&after=2", listing + "/versions?after=%zz", listing + "/diff?from=0", listing + "/diff?to=1e3",
			"/discovery/log?x=1", "/discovery/log/checkpoint?x", "/discovery/log/inclusion?index=0", "/discovery/log/consistency?from=0&to=1",
			"/discovery/log/entries?start=99999999999999999999", "/discovery/changes?cursor=7", "/discovery/changes?cursor=",
		},
		"404 discovery_listing_not_found": {
			"/discovery/resources/x/versions", "/discovery/resources/" + uuid.NewString() + "/diff",
			"/discovery/resources/" + strings.ToUpper(listing[21:]) + "/versions",
		},
		"404 discovery_version_not_found": {listing + "/diff?from=3", listing + "/diff?to=9007199254740991"},
		"404 discovery_beyond_log": {
			listing + "/versions?treeSize=3", "/discovery/log/inclusion?index=2&size=2", "/discovery/log/inclusion?index=0&size=3",
			"/discovery/log/consistency?from=2&to=1", "/discovery/log/consistency?from=1&to=9007199254740991",
		},
		"409 discovery_cursor_diverged": {"/discovery/changes?cursor=3-" + strings.Repeat("0", 32), "/discovery/changes?cursor=1-" + strings.Repeat("0", 32)},
		"200 ":                          {listing + "/versions?after=9007199254740991", "/discovery/log/entries?start=9007199254740991"},
	} {
		for _, path := range paths {
			var r refusal
			if status := site.Get(path, &r); fmt.Sprint(status, " ", r.Error.Code) != want {
				t.Errorf("%s: got %d %+v, want %s", path, status, r.Error, want)
			}
		}
	}
}
