package discovery

import (
	"math/big"
	"slices"
	"strings"

	"github.com/souk402/souk/discovery/query"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// dollarSymbols name the accepted Assets that count as one US dollar a unit.
var dollarSymbols = []string{"USDC", "PYUSD", "USDT", "USDP"}

// IsDollar reports whether the accepted asset with this symbol counts as one US dollar a unit.
func IsDollar(symbol string) bool { return slices.Contains(dollarSymbols, strings.ToUpper(symbol)) }

// Assets are the tokens that the operator accepts, by network id. Only these
// have a symbol or a price here: any other token can call itself USDC.
type Assets map[string][]stellar.Asset

// Find returns the accepted asset with this contract, or else one that has no name.
func (a Assets) Find(network, contract string) (stellar.Asset, bool) {
	asset, found := stellar.FindAsset(a[network], contract)
	asset.Contract = contract
	return asset, found
}

// Symbols returns each symbol once, in order.
func (a Assets) Symbols() []string {
	var symbols []string
	for _, accepted := range a {
		for _, asset := range accepted {
			symbols = append(symbols, asset.Symbol)
		}
	}
	slices.Sort(symbols)
	return slices.Compact(symbols)
}

// Price writes an option's price for people, or returns "" if its asset is not accepted.
func (a Assets) Price(option x402.Requirements) string {
	asset, known := a.Find(option.Network, option.Asset)
	units, err := stellar.ParseAmount(option.Amount)
	if !known || err != nil {
		return ""
	}
	return x402.PriceText(option.Scheme, asset.Format(units))
}

// isNamed reports whether a contract or symbol names the asset.
func isNamed(asset stellar.Asset, name string) bool {
	return asset.Contract == name || strings.EqualFold(asset.Symbol, name)
}

// ceiling returns the least amount of an accepted asset that costs more than the price.
// It is empty when the price is in another currency.
func ceiling(asset stellar.Asset, price *query.Price) amount {
	inDollars := price.Asset == "" && IsDollar(asset.Symbol)
	if !inDollars && (price.Asset == "" || !isNamed(asset, price.Asset)) {
		return ""
	}
	units := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(asset.Decimals)), nil)
	units.Quo(units.Mul(units, price.Amount.Num()), price.Amount.Denom())
	return amount(units.Add(units, big.NewInt(1)).String())
}

// An amount is a count of base units in decimal, with no leading zeros. The empty amount is below every other.
type amount string

// unlimited is above any amount that a token can hold.
var unlimited = amount(strings.Repeat("9", 40))

func (a amount) less(b amount) bool { return len(a) < len(b) || len(a) == len(b) && a < b }
