package pages_test

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/discovery/historyapi/historytest"
	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/sdk/stellar"
)

// startLoading serves the pages of a service that accepts XLM too, and whose model never finishes loading.
func startLoading(t *testing.T, contents ...bazaar.Content) *site {
	t.Parallel()
	assets := discovery.Assets{stellar.Testnet.ID: {stellar.Testnet.DefaultAsset(), {Contract: stellar.ContractAddress([32]byte{1}).String(), Symbol: "XLM", Decimals: 7}}}
	s := &site{t: t, Site: historytest.StartWith(t, discovery.Config{Assets: assets, LoadModel: func(ctx context.Context) (*embedding.Model, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}})}
	pages.Routes(s.Router, pages.Config{Catalog: s.Catalog, Assets: assets})
	_, err := bazaartest.Seed(t.Context(), s.Pool, contents)
	s.Must(err)
	s.AwaitListed(len(contents))
	return s
}

// submits returns the query string that a browser would send for the page's form, without its empty fields.
func (p page) submits() string {
	values := url.Values{}
	has := func(n *html.Node, name string) bool {
		return slices.ContainsFunc(n.Attr, func(a html.Attribute) bool { return a.Key == name })
	}
	for n := range p.root.Descendants() {
		switch value := attribute(n, "value"); {
		case value == "" || attribute(n, "type") == "hidden":
		case n.Data == "input":
			values.Add(attribute(n, "name"), value)
		case n.Data == "option" && has(n, "selected"):
			values.Add(attribute(n.Parent, "name"), value)
		}
	}
	query, _ := url.QueryUnescape(values.Encode())
	return query
}

func (p page) link(text string) string {
	p.t.Helper()
	for n := range p.root.Descendants() {
		if n.Data == "a" && textOf(n) == text {
			return attribute(n, "href")
		}
	}
	p.t.Fatalf("no link says %q in: %s", text, textOf(p.root))
	return ""
}

func TestTheCatalogSaysWhatSearchDid(t *testing.T) {
	s := startLoading(t, content("geocoder", "500000", 1))
	s.open("/?q=dollars+to+euros", 200).says("Nothing matches", "Results may be missing", "until its model has loaded", "Search again")
	s.open("/?q=geocoder+under+0.01", 200).says("“under 0.01” set no price limit")
	overridden := s.open("/?q=geocoder+under+a+cent&maxPrice=0.1", 200)
	overridden.says("Sells geocoder", "up to 0.1 USD", "Your words ask for “up to 0.01 USD”")
	s.open(overridden.link("Follow my words"), 200).says("Nothing matches", "Filters: up to 0.01 USD")
}

func TestWeakMatchesAreSetApart(t *testing.T) {
	s := startLoading(t, content("harbour", "100000", 1), content("geocoder", "100000", 2))
	mixed := s.open("/?q=sells+harbour+charts", 200)
	mixed.says("Best matches", "Sells harbour", "Weak matches, which may be unrelated")
	if weak := textOf(mixed.where("id", "weak")[0]); !strings.Contains(weak, "geocoder") || strings.Contains(weak, "harbour") {
		t.Errorf("the weak matches are: %s", weak)
	}
	none := s.open("/?q=harbour+pilot+wanted+for+a+night+crossing", 200)
	if none.says("There is no close match", "best in English", "Sells harbour"); strings.Contains(textOf(none.root), "Best matches") {
		t.Error("weak matches are called the best")
	}
}

func TestTheFormShowsEveryFilter(t *testing.T) {
	s := startLoading(t, content("a", "100000", 1))
	for query, want := range map[string]string{
		"asset=EURC": "", "type=api": "", "network=stellar:pubnet": "", "asset=" + stellar.Testnet.USDC: "", "payTo=" + historytest.Account(9): "",
		"asset=xlm&maxPrice=1":      "asset=XLM&maxPrice=1",
		"network=testnet&type=HTTP": "network=stellar:testnet&type=http",
		"maxPrice=.01":              "maxPrice=0.01", "maxPrice=0,01": "maxPrice=0.01", "maxPrice=$0.01": "maxPrice=0.01",
		"asset=usdc&maxPrice=1¢": "asset=USDC&maxPrice=0.01",
		"maxPrice=2+xlm":         "asset=XLM&maxPrice=2",
	} {
		if got := s.open("/?"+query, 200).submits(); got != cmp.Or(want, query) {
			t.Errorf("%s is sent again as %s, want %s", query, got, want)
		}
	}
	s.open("/?maxPrice=$0.01", 200).says("Sells a", "up to 0.01 USD")
	s.open("/?asset=xlm&maxPrice=1", 200).says("Nothing matches", "up to 1 XLM")
	s.open("/?asset=EURC", 200).says("“EURC” is not one of this service’s choices for Asset")
	s.open("/?asset=XLM&maxPrice=$1", 400).says("“Up to” is in dollars, but the asset is XLM")
}

func TestPagesSayWhereTheyAreAndWhereTheRankingStops(t *testing.T) {
	var contents []bazaar.Content
	for i := range search.MaxResults + 5 {
		c := content(fmt.Sprint("poem/", i), "1", byte(i))
		c.Resource = fmt.Sprintf("https://shop%d.example/poem", i)
		contents = append(contents, c)
	}
	s := startLoading(t, contents...)
	for _, tt := range []struct{ first, position, last string }{
		{"/", "21–40 of 205", "201–205 of 205"},
		{"/?q=poem", "21–40", "The ranking stops at the best 200"},
	} {
		p, seen := s.open(tt.first, 200), map[string]bool{}
		second := s.open(p.link("Next"), 200)
		second.says(tt.position)
		s.open(second.link("Previous"), 200).says(" 1–20")
		for {
			for _, address := range p.where("class", "url") {
				if seen[textOf(address)] {
					t.Errorf("%s repeats %s", tt.first, textOf(address))
				}
				seen[textOf(address)] = true
			}
			if p.where("rel", "next") == nil {
				break
			}
			p = s.open(p.link("Next"), 200)
		}
		p.says(tt.last)
	}
	s.open("/?page=99999999", 200).says("The results end before this page")
}
