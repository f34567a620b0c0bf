package bazaar

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	"github.com/souk402/souk/sdk/httpclient"
)

func answering(t *testing.T, body string, requested *string) Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		*requested = r.RequestURI
		fmt.Fprint(w, body)
	}))
	t.Cleanup(server.Close)
	return Client{URL: server.URL + "/base/"}
}

func TestEveryArgumentIsSentAndEscaped(t *testing.T) {
	var requested string
	client := answering(t, `{"items":[],"resources":[],"state":"pending","changes":[]}`, &requested)
	expect := func(want string) func(any, error) {
		return func(_ any, err error) {
			t.Helper()
			if err != nil || requested != want {
				t.Errorf("requested %s, want %s: %v", requested, want, err)
			}
		}
	}
	query := Query{Type: TypeMCP, Network: "n", Scheme: "s", PayTo: "p", Asset: "a", MaxPrice: "1", Extensions: []string{"x", "y"}, Limit: 5, Cursor: "c"}
	expect("/base/discovery/resources")(client.List(t.Context(), Query{}))
	expect("/base/discovery/search?asset=a&cursor=c&extensions=x%2Cy&limit=5&maxPrice=1&network=n&payTo=p&query=a%26b%23&scheme=s&type=mcp")(client.Search(t.Context(), "a&b#", query))
	expect("/base/discovery/resources/..%2Fx%3F")(client.Get(t.Context(), "../x?"))
	expect("/base/discovery/changes?cursor=c&limit=2")(client.Changes(t.Context(), "c", 2))
}

func TestAnAnswerThatIsNotABazaarsIsNoEmptyCatalog(t *testing.T) {
	for _, body := range []string{`<html>`, `{}`, `[]`, `null`, `{"items":7}`} {
		if _, err := answering(t, body, new(string)).List(t.Context(), Query{}); !errors.Is(err, httpclient.ErrUnexpectedAnswer) {
			t.Errorf("%s: got %v", body, err)
		}
	}
}

func TestSearchAsksAgainWhereWeakIsRefused(t *testing.T) {
	for _, knowsWeak := range []bool{true, false} {
		var asked []string
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if asked = append(asked, r.URL.RawQuery); r.URL.Query().Has("weak") && !knowsWeak {
				w.WriteHeader(http.StatusBadRequest)
			}
			_, _ = w.Write([]byte(`{"resources":[{}]}`))
		}))
		page, err := Client{URL: server.URL}.Search(t.Context(), "tides", Query{Weak: true})
		server.Close()
		want := []string{"query=tides&weak=true", "query=tides"}
		if knowsWeak {
			want = want[:1]
		}
		if err != nil || len(page.Resources) != 1 || !slices.Equal(asked, want) {
			t.Errorf("got %v, %v after asking %q", page.Resources, err, asked)
		}
	}
}
