package pages

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"math/big"
	"slices"
	"strings"

	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/sdk/x402"
)

const (
	tileColours   = 6
	maxPathOnCard = 160
)

// A card is the summary of an item, in the catalog and at the top of its own page.
type card struct {
	discovery.Item
	Name, Initial string
	Colour        uint32
	// Host is shown apart from the rest of the URL, because it is the one part that a seller cannot invent.
	Scheme, Host, Path string
	// ShownPath is Path, shortened if it is too long for a card.
	ShownPath string
	// Price is the lowest, and MorePrices reports that an option has another. It is not set for a ceiling, which would read "from up to".
	Price      string
	MorePrices bool
}

// TakesInstantPayments reports whether an option is paid through a payment channel.
func (c card) TakesInstantPayments() bool {
	return slices.ContainsFunc(c.Souk.Options, func(o discovery.Option) bool { return o.Instant })
}

func (s *site) cards(items ...discovery.Item) []card {
	cards := make([]card, len(items))
	for i, item := range items {
		c := card{Item: item}
		var rest string
		c.Scheme, rest, _ = strings.Cut(item.Resource, "://")
		c.Host, _, _ = strings.Cut(rest, "/")
		c.Path = rest[len(c.Host):]
		c.ShownPath = shorten.Middle(c.Path, maxPathOnCard)
		c.Name = cmp.Or(strings.TrimSpace(item.ServiceName), item.Souk.ToolName, strings.Trim(c.Path, "/"), c.Host, item.Resource)
		c.Initial = strings.ToUpper(string([]rune(c.Name)[:1]))
		c.Colour = crc32.ChecksumIEEE([]byte(c.Host+c.Name)) % tileColours
		if len(item.Accepts) > 0 {
			cheapest := s.cheapest(item.Accepts)
			c.Price = s.priceOf(cheapest)
			c.MorePrices = !x402.IsMetered(cheapest.Scheme) && slices.ContainsFunc(item.Accepts, func(o x402.Requirements) bool { return s.priceOf(o) != c.Price })
		}
		cards[i] = c
	}
	return cards
}

// cheapest returns the option with the lowest price. There is no exchange rate, so prices compare
// only within a currency: dollars come first, then other accepted assets, then unknown tokens.
func (s *site) cheapest(options []x402.Requirements) x402.Requirements {
	return slices.MinFunc(options, func(a, b x402.Requirements) int {
		x, y := s.costOf(a), s.costOf(b)
		return cmp.Or(cmp.Compare(x.rank, y.rank), cmp.Compare(x.currency, y.currency), x.amount.Cmp(y.amount))
	})
}

type cost struct {
	rank     int
	currency string
	amount   *big.Rat
}

func (s *site) costOf(option x402.Requirements) cost {
	asset, known := s.Assets.Find(option.Network, option.Asset)
	amount := new(big.Rat)
	amount.SetString(fmt.Sprintf("%se-%d", option.Amount, asset.Decimals)) // a listed amount is all digits
	switch {
	case !known:
		return cost{2, asset.Contract, amount}
	case !discovery.IsDollar(asset.Symbol):
		return cost{1, asset.Symbol, amount}
	}
	return cost{0, "USD", amount}
}

// priceOf names only the tokens that the operator accepts: any other can call itself USDC.
func (s *site) priceOf(option x402.Requirements) string {
	return cmp.Or(s.Assets.Price(option), x402.PriceText(option.Scheme, option.Amount+" units of "+shortAddress(option.Asset)))
}

func (s *site) pricesOn(network string) func(asset, amount string) string {
	return func(asset, amount string) string {
		return s.priceOf(x402.Requirements{Network: network, Asset: asset, Amount: amount})
	}
}
