package pages

import (
	"cmp"
	"context"
	"hash/crc32"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/stellar"
)

const (
	itemsPerPage = 20
	tileColours  = 6
)

var catalogTemplate = parse("catalog.html")

type catalogPage struct {
	Query  string
	Filter discovery.Filter
	// Networks and Assets are the choices that the filters offer.
	Networks, Assets []string

	Cards      []card
	Total      int
	Recognised []string
	Problem    string
	// First and Next link to other pages of the same results.
	First, Next string
	// Unfiltered links to the same search without its filters, if it has any.
	Unfiltered string
	BaseURL    string
}

// A card is an item as the catalog and its own page introduce it.
type card struct {
	discovery.Item
	Name, Initial string
	Colour        uint32
	// Host stands apart from the rest of the URL: it is the one part that a seller cannot invent.
	Scheme, Host, Path string
	Prices             []string
}

func (s *site) catalog(c *gin.Context) error {
	field := func(name string) string { return strings.TrimSpace(c.Query(name)) }
	page := catalogPage{
		Query: field("q"),
		Filter: discovery.Filter{
			Type: field("type"), Network: field("network"), Asset: field("asset"), MaxPrice: field("maxPrice"), PayTo: field("payTo"),
		},
		Networks: slices.Sorted(maps.Keys(s.Assets)),
		Assets:   s.Assets.Symbols(),
		BaseURL:  baseURL(c),
	}
	cursor, err := s.fill(c.Request.Context(), &page, field("cursor"))
	status, problem, err := inForm(err)
	if err != nil {
		return err
	}
	page.Problem = problem
	page.link(field("cursor") != "", cursor)
	render(c, status, catalogTemplate, frame{Title: cmp.Or(page.Query, "Catalog"), Section: "catalog", Page: page})
	return nil
}

func (s *site) fill(ctx context.Context, page *catalogPage, cursor string) (next *string, _ error) {
	if page.Query == "" {
		listed, err := s.Catalog.List(ctx, discovery.ListRequest{Filter: page.Filter, Limit: itemsPerPage, Cursor: cursor})
		page.Cards, page.Total = s.cards(listed.Items...), listed.Pagination.Total
		return listed.Pagination.Cursor, err
	}
	found, err := s.Catalog.Search(ctx, discovery.SearchRequest{Filter: page.Filter, Query: page.Query, Limit: itemsPerPage, Cursor: cursor})
	page.Cards, page.Recognised = s.cards(found.Resources...), found.Souk.Recognised
	return found.Pagination.Cursor, err
}

func (p *catalogPage) link(pastFirst bool, next *string) {
	query := url.Values{}
	set := func(name, value string) {
		if value != "" {
			query.Set(name, value)
		}
	}
	set("q", p.Query)
	bare := "/?" + query.Encode()
	for name, value := range map[string]string{
		"type": p.Filter.Type, "network": p.Filter.Network, "asset": p.Filter.Asset, "maxPrice": p.Filter.MaxPrice, "payTo": p.Filter.PayTo,
	} {
		set(name, value)
	}
	first := "/?" + query.Encode()
	if first != bare {
		p.Unfiltered = bare
	}
	if pastFirst {
		p.First = first
	}
	if next != nil {
		query.Set("cursor", *next)
		p.Next = "/?" + query.Encode()
	}
}

func (s *site) cards(items ...discovery.Item) []card {
	cards := make([]card, len(items))
	for i, item := range items {
		c := card{Item: item}
		var rest string
		c.Scheme, rest, _ = strings.Cut(item.Resource, "://")
		c.Host, _, _ = strings.Cut(rest, "/")
		c.Path = rest[len(c.Host):]
		c.Name = cmp.Or(strings.TrimSpace(item.ServiceName), item.Souk.ToolName, strings.Trim(c.Path, "/"), c.Host, item.Resource)
		c.Initial = strings.ToUpper(string([]rune(c.Name)[:1]))
		c.Colour = crc32.ChecksumIEEE([]byte(c.Host+c.Name)) % tileColours
		for _, option := range item.Accepts {
			if price := s.price(option.Network, option.Asset, option.Amount); !slices.Contains(c.Prices, price) {
				c.Prices = append(c.Prices, price)
			}
		}
		cards[i] = c
	}
	return cards
}

// price names only the tokens that the operator accepts: any other can call itself USDC.
func (s *site) price(network, contract, amount string) string {
	asset, known := s.Assets.Find(network, contract)
	if units, err := stellar.ParseAmount(amount); known && err == nil {
		return asset.Format(units)
	}
	return amount + " units of " + shortAddress(contract)
}
