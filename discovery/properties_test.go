package discovery

import (
	"fmt"
	"maps"
	"math/big"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func pick[T any](t *rapid.T, label string, choices ...T) T {
	return rapid.SampledFrom(choices).Draw(t, label)
}

// anySale draws what the named resource sells on a network.
func anySale(t *rapid.T, name int, network string) bazaar.Content {
	owner, options := 1+name%3, make([]x402.Requirements, pick(t, "options", 1, 2, 3))
	for i := range options {
		options[i] = option(network,
			pick(t, "asset", stellar.Testnet.USDC, stellar.Pubnet.USDC, xlm, wide, impostor),
			pick(t, "payTo", seller(owner), muxed(owner, 1), muxed(owner, 2)),
			pick(t, "amount", "1", "100000", "100001", "10000000000000000", "20000000000000000001", "170141183460469231731687303715884105727"))
		options[i].Scheme = pick(t, "scheme", "exact", "exact", "upto")
	}
	content := sale(fmt.Sprint("s", name), "Weather", options...)
	if name%4 == 0 {
		content = tool(fmt.Sprint("s", name), "Weather", options...)
	}
	content.Extensions = pick(t, "extensions", nil, []string{"a"}, []string{"a", "ab"}, []string{"b"})
	return content
}

func anyFilter(t *rapid.T) url.Values {
	filter := url.Values{}
	for _, choices := range [][]string{
		{"type", "http", "mcp"}, {"scheme", "exact", "upto"}, {"network", testnet, pubnet},
		{"payTo", seller(1), seller(2), muxed(1, 1)}, {"extensions", "bazaar", "a", "b", "ab,a"},
		{"asset", "USDC", "xlm", "USDT", xlm, impostor}, {"maxPrice", "0", "0.01", "0.01000009", "20", "999999999999999.999999999999999999"},
	} {
		if pick(t, "has "+choices[0], false, false, true) {
			filter.Set(choices[0], pick(t, choices[0], choices[1:]...))
		}
	}
	return filter
}

// meets is the filters' rules as the manual states them, in the plainest form.
func meets(filter url.Values, content bazaar.Content, o x402.Requirements) bool {
	is := func(name string, values ...string) bool {
		return !filter.Has(name) || slices.Contains(values, filter.Get(name))
	}
	asset, known := accepted.Find(o.Network, o.Asset)
	for key := range strings.SplitSeq(filter.Get("extensions"), ",") {
		if key != "" && key != "bazaar" && !slices.Contains(content.Extensions, key) {
			return false
		}
	}
	if filter.Has("maxPrice") {
		price, _ := new(big.Rat).SetString(fmt.Sprintf("%se-%d", o.Amount, asset.Decimals))
		most, _ := new(big.Rat).SetString(filter.Get("maxPrice"))
		if !known || price.Cmp(most) > 0 || !filter.Has("asset") && asset.Symbol == "XLM" {
			return false
		}
	}
	return is("type", string(content.Kind)) && is("scheme", o.Scheme) && is("network", o.Network) &&
		is("payTo", o.PayTo, stellar.MustAddress(o.PayTo).Base().String()) && is("asset", o.Asset, asset.Symbol, strings.ToLower(asset.Symbol))
}

func describeOption(resource string, o x402.Requirements) string {
	return strings.Join([]string{resource, o.Scheme, o.Network, o.Asset, o.PayTo, o.Amount}, " ")
}

func TestListingAndSearchShowExactlyTheOptionsThatMeetTheFilter(t *testing.T) {
	t.Parallel()
	var contents []bazaar.Content
	for i := range 70 {
		network := []string{testnet, pubnet}[i/45]
		contents = append(contents, rapid.Custom(func(t *rapid.T) bazaar.Content { return anySale(t, i%45, network) }).Example(i))
	}
	c := newCatalog(t)
	c.seed(contents...)
	r := c.replica()
	seeded.Check(t, func(t *rapid.T) {
		filter, resources := anyFilter(t), map[string]bool{}
		var want []string
		for _, content := range contents {
			for _, o := range content.Accepts {
				if meets(filter, content, o) {
					want, resources[content.Resource] = append(want, describeOption(content.Resource, o)), true
				}
			}
		}
		slices.Sort(want)
		listed := r.list("limit=50&" + filter.Encode())
		for route, items := range map[string][]Item{"listing": listed.Items, "search": r.search("weather", "limit=50", filter.Encode()).Resources} {
			var got []string
			for _, item := range items {
				for _, o := range item.Accepts {
					got = append(got, describeOption(item.Resource, o))
				}
			}
			if slices.Sort(got); !slices.Equal(got, want) || len(items) != len(resources) || listed.Pagination.Total != len(resources) {
				t.Fatalf("%s with %s gave %d items:\n%q\nwant %d:\n%q", route, filter.Encode(), len(items), got, len(resources), want)
			}
		}
	})
}

// A world is a catalog that changes at random, and an index that follows it.
type world struct {
	listings map[uuid.UUID]*bazaar.Listing
	index    *catalogIndex
	now      time.Time
}

func (w *world) change(t *rapid.T) {
	var changes []change
	for range rapid.IntRange(1, 6).Draw(t, "changes") {
		name, network := rapid.IntRange(0, 11).Draw(t, "name"), pick(t, "network", testnet, pubnet)
		id := uuid.NewSHA1(uuid.Nil, fmt.Append(nil, name, network))
		if w.listings[id] == nil {
			w.now = w.now.Add(time.Microsecond)
			w.listings[id] = &bazaar.Listing{ID: id, Network: network, Owner: seller(1 + name%3), PublishedAt: w.now}
		}
		l := w.listings[id]
		l.Version++
		l.Content, l.State = anySale(t, name, network), pick(t, "state", bazaar.Published, bazaar.Published, bazaar.Quarantined)
		l.Trust = pick(t, "trust", bazaar.OriginVerified, bazaar.DomainVerified)
		changes = append(changes, must(newChange(l, accepted)))
	}
	w.index.apply(changes, false, true)
}

func listFrom(ix *catalogIndex, r ListRequest, now time.Time) Listed {
	var resume *position
	if p, ok := parsePosition(r.Cursor); ok {
		resume = &p
	}
	return ix.list(r, resume, now)
}

func (w *world) shown(f Filter) []string {
	return strings.Fields(names(listFrom(w.index, ListRequest{Filter: f, Limit: 100}, w.now).Items))
}

func newWorld(t *rapid.T) *world {
	w := &world{listings: map[uuid.UUID]*bazaar.Listing{}, index: newCatalogIndex(accepted), now: time.Unix(1e9, 0)}
	for range 4 {
		w.change(t)
	}
	return w
}

func TestTheCursorNeverSkipsOrRepeatsWhileTheCatalogChanges(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		request := ListRequest{Filter: Filter{Network: pick(t, "filter", "", testnet, pubnet)}, Limit: pick(t, "limit", 1, 2, 5)}
		throughout, seen := w.shown(request.Filter), map[string]int{}
		for {
			page := listFrom(w.index, request, w.now)
			for name := range strings.FieldsSeq(names(page.Items)) {
				if seen[name]++; seen[name] > 1 {
					t.Fatalf("%s came twice", name)
				}
			}
			if page.Pagination.Cursor == nil {
				break
			}
			request.Cursor = *page.Pagination.Cursor
			w.change(t)
			now := w.shown(request.Filter)
			throughout = slices.DeleteFunc(throughout, func(name string) bool { return !slices.Contains(now, name) })
		}
		for _, name := range throughout {
			if seen[name] == 0 {
				t.Fatalf("%s was skipped", name)
			}
		}
	})
}

func TestAnIndexDependsOnlyOnTheListings(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		listings := slices.SortedFunc(maps.Values(w.listings), func(a, b *bazaar.Listing) int { return a.PublishedAt.Compare(b.PublishedAt) })
		// A restore sends the first index the listings that are left, and a new one reads them in another order.
		listings = listings[:rapid.IntRange(1, len(listings)).Draw(t, "kept")]
		fresh := newCatalogIndex(accepted)
		for i, l := range rapid.Permutation(listings).Draw(t, "order") {
			w.index.apply([]change{must(newChange(listings[i], accepted))}, i == 0, i == len(listings)-1)
			fresh.apply([]change{must(newChange(l, accepted))}, false, true)
		}
		state := func(ix *catalogIndex) string {
			listed := ix.list(ListRequest{Limit: 100}, nil, w.now)
			found := ix.search(resolvedSearch{text: "weather", limit: 50}, SearchFacts{}, w.now)
			items := must(json.Marshal([][]Item{listed.Items, found.Resources}, json.Deterministic(true)))
			return fmt.Sprintln(ix.revision, len(ix.byID), len(ix.resources), len(ix.newTexts), ix.ranker.Len(), string(items))
		}
		if got, want := state(w.index), state(fresh); got != want {
			t.Fatalf("followed: %s\nfresh: %s", got, want)
		}
	})
}

func TestTheMoreTrustedListingDescribesAnItemAsSoonAsItsTrustChanges(t *testing.T) {
	t.Parallel()
	ix, now := newCatalogIndex(accepted), time.Unix(1e9, 0)
	listing := func(network, asset string) *bazaar.Listing {
		return &bazaar.Listing{
			ID: uuid.New(), Network: network, State: bazaar.Published, Trust: bazaar.OriginVerified, PublishedAt: now,
			Content: sale("a", network, option(network, asset, seller(1), "1")),
		}
	}
	onTestnet := listing(testnet, stellar.Testnet.USDC)
	ix.apply([]change{must(newChange(listing(pubnet, stellar.Pubnet.USDC), accepted))}, false, true)
	for _, tt := range []struct {
		trust bazaar.Trust
		want  string
	}{{bazaar.OriginVerified, pubnet}, {bazaar.DomainVerified, testnet}, {bazaar.OriginVerified, pubnet}} {
		onTestnet.Trust = tt.trust
		ix.apply([]change{must(newChange(onTestnet, accepted))}, false, true)
		if got := listFrom(ix, ListRequest{}, now).Items[0].Description; got != tt.want {
			t.Errorf("with testnet %s: described by %s, want %s", tt.trust, got, tt.want)
		}
	}
}
