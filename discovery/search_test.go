package discovery

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/platform/embedding/embeddingtest"
	"github.com/souk402/souk/sdk/stellar"
)

func sortedNames(items []Item) string {
	return strings.Join(slices.Sorted(strings.FieldsSeq(names(items))), " ")
}

func TestConstraintsAreHardFilters(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	c.seed(
		sale("cent", "Weather"),
		sale("dime", "Weather", option(testnet, stellar.Testnet.USDC, seller(2), "1000000")),
		sale("lumen", "Weather", option(testnet, xlm, seller(3), "10000000")),
		sale("fake", "Weather", option(testnet, impostor, seller(4), "1")),
		sale("real", "Weather", option(pubnet, stellar.Pubnet.USDC, seller(5), "100000")),
		tool("tool", "Weather", option(testnet, stellar.Testnet.USDC, seller(6), "100001")),
		sale("other", "Stock prices"),
	)
	r := c.replica()
	for _, tt := range []struct{ text, parameter, want string }{
		{"weather", "", "cent dime fake lumen real tool; lexical []"},
		{"wether under 1¢", "", "cent real; lexical [maxPrice=0.01 USD]"},
		{"weather not on mainnet under $0.02", "", "cent tool; lexical [network=stellar:testnet maxPrice=0.02 USD]"},
		{"weather at most 2 XLM", "", "lumen; lexical [asset=XLM maxPrice=2 XLM]"},
		{"weather at most 2 XLM", "asset=USDC", "; lexical [maxPrice=2 XLM]"},
		{"weather paid in usdc, mcp", "", "tool; lexical [type=mcp asset=USDC]"},
		{"weather on testnet", "network=stellar:pubnet", "real; lexical []"},
		{"weather under 1¢", "maxPrice=0.1", "cent dime real tool; lexical []"},
		{"weather", "asset=" + impostor, "fake; lexical []"},
		{"weather", "asset=" + impostor + "&maxPrice=100", "; lexical []"},
		{"mcp tools", "", "tool; filter [type=mcp]"},
		{"submarine repairs", "", "; lexical []"},
	} {
		found := r.search(tt.text, tt.parameter)
		if got := fmt.Sprintf("%s; %s %v", sortedNames(found.Resources), found.Souk.Method, found.Souk.Recognised); got != tt.want {
			t.Errorf("%q with %q: got %q, want %q", tt.text, tt.parameter, got, tt.want)
		}
		if found.PartialResults != (found.Souk.Method == Lexical) || found.Pagination != (SearchPagination{Limit: len(found.Resources)}) {
			t.Errorf("%q: got %+v", tt.text, found.Souk)
		}
	}
}

func TestWordsThatFilterNothingAreReported(t *testing.T) {
	t.Parallel()
	r := newCatalog(t).replica()
	for _, tt := range []struct{ text, parameter, want string }{
		{"weather under a cent", "maxPrice=0.1", "[{maxPrice 0.01 USD overridden}]"},
		{"weather under a cent", "maxPrice=0.010", "[]"},
		{"weather on testnet, mcp", "network=stellar:pubnet&type=http", "[{network stellar:testnet overridden} {type mcp overridden}]"},
		{"weather paid in XLM", "asset=xlm", "[]"},
		{"weather under 0.01", "", "[{maxPrice under 0.01 no_currency}]"},
	} {
		if got := fmt.Sprint(r.search(tt.text, tt.parameter).Souk.Ignored); got != tt.want {
			t.Errorf("%q with %q: got %s, want %s", tt.text, tt.parameter, got, tt.want)
		}
	}
}

func TestTiesGoToTrustThenAgeAndNeverToPayments(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	from := func(name string, n int) bazaar.Content {
		return sale(name, "Weather", option(testnet, stellar.Testnet.USDC, seller(n), "1"))
	}
	c.seedListings(
		bazaartest.Listing{Content: from("old", 1)},
		bazaartest.Listing{Content: from("busy", 2), Settlements: 1_000_000},
		bazaartest.Listing{Content: from("claimed", 3), Trust: bazaar.DomainVerified},
		bazaartest.Listing{Content: sale("old", "Weather", option(pubnet, stellar.Pubnet.USDC, seller(1), "1"))},
	)
	r := c.replica()
	for _, text := range []string{"weather on testnet", "on testnet"} {
		if got := names(r.search(text).Resources); got != "claimed old busy" {
			t.Errorf("%q: got %q", text, got)
		}
	}
	if got := sortedNames(r.search("weather").Resources); got != "busy claimed old" {
		t.Errorf("a resource on two networks: got %q", got)
	}
}

func TestBadSearchesAreRefused(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	c.seed(sale("a", "Weather"), sale("b", "Weather"))
	r := c.replica()
	cursor := *r.search("weather", "limit=1").Pagination.Cursor
	for path, want := range map[string]string{
		"/discovery/search":                                                   CodeInvalidParameter,
		searchPath(""):                                                        CodeQueryRequired,
		searchPath(" \u00a0\n"):                                               CodeQueryRequired,
		searchPath(strings.Repeat("é", 501)):                                  CodeQueryTooLong,
		searchPath(strings.Repeat("a", 2001)):                                 CodeInvalidParameter,
		searchPath("caf\xe9"):                                                 CodeInvalidParameter,
		searchPath("weather", "offset=1"):                                     CodeInvalidParameter,
		searchPath("weather", "cursor="+strings.Repeat("A", 513)):             CodeInvalidParameter,
		searchPath("weather", "cursor=B"+cursor[1:]):                          CodeInvalidCursor,
		searchPath("rain", "cursor="+cursor):                                  CodeInvalidCursor,
		searchPath("weather", "type=http", "cursor="+cursor):                  CodeInvalidCursor,
		searchPath("weather", "cursor="+*r.list("limit=1").Pagination.Cursor): CodeInvalidCursor,
	} {
		if got := r.get(path).refusal(); got.Status != http.StatusBadRequest || got.Code != want {
			t.Errorf("%.80s: got %+v, want %s", path, got, want)
		}
	}
	r.search("  " + strings.Repeat("é", 500) + "  ")
	r.search("\x00 ?! \u202e")
}

func TestSearchCursorsExpire(t *testing.T) {
	t.Parallel()
	now := time.Now()
	cursor := searchProgress{}.cursor("scope", now)
	if _, err := parseProgress("scope", cursor, now.Add(15*time.Minute)); err != nil {
		t.Errorf("in time: %v", err)
	}
	if _, err := parseProgress("scope", cursor, now.Add(17*time.Minute)); !errors.Is(err, errCursorExpired) {
		t.Errorf("too late: %v", err)
	}
}

func weatherSales(n int) []bazaar.Content {
	contents := make([]bazaar.Content, n)
	for i := range contents {
		contents[i] = sale(fmt.Sprint("s", i), fmt.Sprint("Weather station ", i), option(testnet, stellar.Testnet.USDC, seller(i), "1"))
	}
	return contents
}

func TestSearchCursorsWorkOnAnyReplicaToTheFullDepth(t *testing.T) {
	t.Parallel()
	c, all := newCatalog(t), search.MaxResults+30
	c.seed(weatherSales(all)...)
	replicas := []replica{c.replica(), c.replica()}
	for text, want := range map[string]int{"weather": search.MaxResults, "on testnet": all} {
		seen, found := map[string]bool{}, replicas[0].search(text, "limit=999")
		for page := 1; ; page++ {
			for _, item := range found.Resources {
				if seen[item.Resource] {
					t.Fatalf("%q repeats %s", text, item.Resource)
				}
				seen[item.Resource] = true
			}
			if found.Pagination.Cursor == nil {
				break
			}
			found = replicas[page%2].search(text, "limit=37", "cursor="+*found.Pagination.Cursor)
		}
		if len(seen) != want || found.Souk.Truncated != (want < all) {
			t.Errorf("%q gave %d results, want %d; truncated is %v", text, len(seen), want, found.Souk.Truncated)
		}
	}
}

func TestSearchPagesSurviveChangesInRank(t *testing.T) {
	t.Parallel()
	c, contents := newCatalog(t), weatherSales(6)
	ids := c.seed(contents...)
	r := c.replica()
	first := r.search("weather", "limit=3")
	if got := names(first.Resources); got != "s0 s1 s2" {
		t.Fatalf("first page: %q", got)
	}
	c.withdraw(ids[0])
	contents[1].Description = "Weather, but described at such length that it now ranks below every one of the others"
	c.revise(ids[1], contents[1])
	r.catchUp()
	second := r.search("weather", "cursor="+*first.Pagination.Cursor)
	if got := names(second.Resources); got != "s3 s4 s5" || second.Souk.Revision != first.Souk.Revision+2 {
		t.Errorf("second page: %q at revision %d after %d", got, second.Souk.Revision, first.Souk.Revision)
	}
}

func TestResultsSayHowWellTheyMatch(t *testing.T) {
	t.Parallel()
	c := newCatalog(t)
	c.seed(sale("sky", "Weather forecast"), sale("market", "Stock prices", option(testnet, stellar.Testnet.USDC, seller(2), "100000")))
	r := c.semanticReplica(embeddingtest.Tiny(t, "weather forecast umbrella", "stock prices", "pizza"))
	for _, tt := range []struct{ text, parameters, want string }{
		{"umbrella", "", "[sky strong]"},
		{"umbrella", "weak=false", "[sky strong]"},
		{"umbrella", "weak=true", "[sky strong market weak]"},
		{"pizza", "", "[]"},
		{"pizza", "weak=true", "[sky weak market weak]"},
		{"xqzt vbnm", "weak=true", "[]"},
		{"umbrella", "weak=true&type=mcp", "[]"},
		{"under 1 cent", "weak=true", "[sky strong market strong]"},
	} {
		got := []string{}
		// Pages of one also show that a cursor goes from the strong results on to the weak.
		for found := r.search(tt.text, tt.parameters, "limit=1"); len(found.Resources) > 0; {
			got = append(got, names(found.Resources), string(found.Resources[0].Souk.Match))
			if found.Pagination.Cursor == nil {
				break
			}
			found = r.search(tt.text, tt.parameters, "limit=1", "cursor="+*found.Pagination.Cursor)
		}
		if fmt.Sprint(got) != tt.want {
			t.Errorf("%q with %q: got %v, want %s", tt.text, tt.parameters, got, tt.want)
		}
	}
	if refusal := r.get(searchPath("umbrella", "weak=yes")).refusal(); refusal.Code != CodeInvalidParameter {
		t.Errorf("weak=yes: got %+v", refusal)
	}
}
