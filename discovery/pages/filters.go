package pages

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/discovery/query"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/shorten"
)

// A searchForm shows every filter that the address sets, so that sending it again gives the same results.
type searchForm struct {
	Query string
	discovery.Filter
	Menus []menu
}

// A menu is a filter with a list of choices.
type menu struct {
	Name, Label, Value string
	Choices            []choice
	// Unknown reports that Value is not among the choices that this service has.
	Unknown bool
}

type choice struct{ Value, Label string }

// newMenu selects the choice that equals the value, ignoring case, or else adds one for it.
func newMenu(name, label, value string, values []string, show func(string) string) menu {
	m := menu{Name: name, Label: label, Value: value, Unknown: value != ""}
	for _, known := range values {
		m.Choices = append(m.Choices, choice{known, show(known)})
		if strings.EqualFold(value, known) || strings.EqualFold(value, show(known)) {
			m.Value, m.Unknown = known, false
		}
	}
	if m.Unknown {
		m.Choices = append(m.Choices, choice{value, shorten.Middle(value, 20)})
	}
	return m
}

// readForm returns the form even with an error, which is to be shown beside it.
func (s *site) readForm(values url.Values) (searchForm, error) {
	field := func(name string) string { return strings.TrimSpace(values.Get(name)) }
	symbols := s.Assets.Symbols()
	f := searchForm{Query: field("q"), Filter: discovery.Filter{Asset: field("asset"), MaxPrice: field("maxPrice"), PayTo: field("payTo")}}
	err := f.readPrice(symbols)
	kind := newMenu("type", "Kind", field("type"), []string{string(bazaar.HTTP), string(bazaar.MCP)}, displayName)
	network := newMenu("network", "Network", field("network"), slices.Sorted(maps.Keys(s.Assets)), networkName)
	asset := newMenu("asset", "Asset", f.Asset, symbols, func(symbol string) string { return symbol })
	f.Type, f.Network, f.Asset, f.Menus = kind.Value, network.Value, asset.Value, []menu{kind, network, asset}
	return f, err
}

// readPrice turns the price as it was typed into the API's number, and sets the asset if the price names one.
func (f *searchForm) readPrice(symbols []string) error {
	if f.MaxPrice == "" {
		return nil
	}
	price := query.ParsePrice(f.MaxPrice, f.Asset, symbols)
	switch {
	case price == nil:
		return httpapi.BadRequest("“Up to” takes a price, such as 0.05, $0.05 or 5¢.")
	case f.Asset == "":
		f.Asset = price.Asset
	case !strings.EqualFold(price.Asset, f.Asset) && (price.Asset != "" || !discovery.IsDollar(f.Asset)):
		return httpapi.BadRequest(fmt.Sprintf("“Up to” is in %s, but the asset is %s, and Souk knows no exchange rate. Change one of them.",
			cmp.Or(price.Asset, "dollars"), shortAddress(f.Asset)))
	}
	f.MaxPrice = price.Number()
	return nil
}

// values returns the form's query string, without its empty fields.
func (f searchForm) values() url.Values {
	values := url.Values{
		"q": {f.Query}, "type": {f.Type}, "network": {f.Network}, "asset": {f.Asset}, "maxPrice": {f.MaxPrice}, "payTo": {f.PayTo},
	}
	maps.DeleteFunc(values, func(_ string, value []string) bool { return value[0] == "" })
	return values
}

// link returns the address of these results with one field changed. An empty value removes it.
func (f searchForm) link(name, value string) string {
	values := f.values()
	if values.Set(name, value); value == "" {
		values.Del(name)
	}
	return strings.TrimSuffix("/?"+values.Encode(), "?")
}

// filters describes each filter that is set.
func (f searchForm) filters() (described []string) {
	values := f.values()
	if f.MaxPrice != "" {
		values.Set("maxPrice", f.MaxPrice+" "+cmp.Or(shortAddress(f.Asset), "USD"))
	}
	for _, name := range []string{"type", "network", "asset", "maxPrice", "payTo"} {
		if values.Has(name) {
			described = append(described, describeFilter(name, values.Get(name)))
		}
	}
	return described
}

func describeFilter(name, value string) string {
	switch name {
	case "network":
		return "on " + networkName(value)
	case "asset":
		return "paid in " + shortAddress(value)
	case "maxPrice":
		return "up to " + value
	case "payTo":
		return "paid to " + shortAddress(value)
	}
	return displayName(value)
}
