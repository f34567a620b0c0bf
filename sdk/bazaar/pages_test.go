package bazaar

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/souk402/souk/sdk/httpclient"
)

// pages is a Bazaar that answers each of these queries, and refuses any other.
type pages map[string]string

func (p pages) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	page, ok := p[r.URL.RawQuery]
	if !ok {
		w.WriteHeader(http.StatusConflict)
		page = `{"error":{"code":"` + CodeCursorDiverged + `"}}`
	}
	_, _ = w.WriteString(page)
	return w.Result(), nil
}

func (p pages) client() Client {
	return Client{URL: "http://127.0.0.1", HTTP: &http.Client{Transport: p}}
}

func listPage(resources, pagination string) string {
	var items []string
	for _, resource := range resources {
		items = append(items, `{"resource":"`+string(resource)+`"}`)
	}
	return `{"items":[` + strings.Join(items, ",") + `],"pagination":{` + pagination + `}}`
}

func TestAllReadsEveryPageOnce(t *testing.T) {
	for name, tt := range map[string]struct {
		query Query
		pages pages
		want  string // with ! for an error
	}{
		"by cursor": {Query{Type: TypeMCP}, pages{
			"type=mcp": listPage("ab", `"cursor":"x","total":9`), "cursor=x&type=mcp": listPage("", `"cursor":"y"`), "cursor=y&type=mcp": listPage("c", `"cursor":null,"total":9`),
		}, "abc"},
		"by offset":                  {Query{}, pages{"": listPage("ab", `"total":5`), "offset=2": listPage("cd", `"total":5`), "offset=4": listPage("e", `"total":5`)}, "abcde"},
		"from an offset":             {Query{Offset: 2}, pages{"offset=2": listPage("c", `"total":4`), "offset=3": listPage("d", `"total":4`)}, "cd"},
		"from an offset to a cursor": {Query{Offset: 2}, pages{"offset=2": listPage("c", `"cursor":"x"`), "cursor=x": listPage("d", "")}, "cd"},
		"a total that is too high":   {Query{}, pages{"": listPage("a", `"total":9`), "offset=1": listPage("", `"total":9`)}, "a"},
		"a page that fails":          {Query{}, pages{"": listPage("a", `"cursor":"x"`)}, "a!"},
		"a cursor that is stuck":     {Query{}, pages{"": listPage("a", `"cursor":"x"`), "cursor=x": listPage("", `"cursor":"x"`)}, "a!"},
	} {
		var got strings.Builder
		for item, err := range tt.pages.client().All(t.Context(), tt.query) {
			if got.WriteString(item.Resource); err != nil {
				got.WriteString("!")
			}
		}
		if got.String() != tt.want {
			t.Errorf("%s: got %q, want %q", name, got.String(), tt.want)
		}
		for _, err := range tt.pages.client().All(t.Context(), tt.query) {
			if err != nil {
				t.Error(err)
			}
			break // Go panics if the iterator goes on.
		}
	}
}

func TestFollowWaitsOnlyOnceItHasCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		feed := pages{
			"cursor=0": `{"changes":[{"id":"a"}],"cursor":"1","more":true}`,
			"cursor=1": `{"changes":[{"id":"b"}],"cursor":"2"}`,
			"cursor=2": `{"changes":[],"cursor":"3"}`,
			"cursor=3": `{"changes":[{"id":"c"}],"cursor":"4"}`,
			"cursor=4": `{"changes":[],"cursor":"4"}`,
		}.client()
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour+time.Second)
		defer cancel()
		var got []string
		started := time.Now()
		err := feed.Follow(ctx, "0", time.Minute, func(page ChangePage) error {
			got = append(got, page.Changes[0].ID+" "+time.Since(started).String())
			return nil
		})
		if !errors.Is(err, context.DeadlineExceeded) || !slices.Equal(got, []string{"a 0s", "b 0s", "c 2m0s"}) {
			t.Errorf("got %q, %v", got, err)
		}

		full := errors.New("the disk is full")
		if err := feed.Follow(t.Context(), "0", time.Minute, func(ChangePage) error { return full }); !errors.Is(err, full) {
			t.Errorf("a page that cannot be applied: got %v", err)
		}
		if refusal, ok := errors.AsType[*httpclient.APIError](feed.Follow(t.Context(), "9", time.Minute, nil)); !ok || refusal.Code != CodeCursorDiverged {
			t.Errorf("a diverged cursor: got %v", refusal)
		}
	})
}

func TestOneSellersOddityDoesNotSpoilAPage(t *testing.T) {
	page, err := pages{"": `{"items":[
		{"resource":"a","lastUpdated":1767225600,"accepts":[{"network":"eip155:8453","amount":1000},{"network":"stellar:testnet","amount":"7"}]},
		{"resource":"b","description":"cut short \ud83d","tags":"news","extensions":{"bazaar":true}},
		{"resource":"c","lastUpdated":"2026-01-01T00:00:00Z","tags":["news"]}
	]}`}.client().List(t.Context(), Query{})
	if err != nil || len(page.Items) != 3 {
		t.Fatalf("got %+v, %v", page.Items, err)
	}
	if a := page.Items[0]; !a.LastUpdated.IsZero() || len(a.Accepts) != 2 || a.Accepts[0].Network != "" || a.Accepts[1].Amount != "7" {
		t.Errorf("got %+v", a)
	}
	if b := page.Items[1]; b.Description != "cut short \uFFFD" || b.Tags != nil {
		t.Errorf("got %+v", b)
	}
	if c := page.Items[2]; c.LastUpdated.Year() != 2026 || len(c.Tags) != 1 {
		t.Errorf("got %+v", c)
	}
}
