package stellar

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
)

// An Asset is a token that the operator or buyer has chosen to accept. Only its
// contract identifies it: anyone can deploy a token with the same symbol.
type Asset struct {
	Contract string
	Symbol   string
	Decimals int
	Min, Max *big.Int // bounds on one payment, in base units; nil when unset
}

// The errors with which a Stellar Asset Contract refuses a transfer, as the host prints
// them. Most can be about either party. Other tokens number their errors in their own way.
const (
	AssetAccountMissing    = "Error(Contract, #6)"
	AssetBalanceOutOfRange = "Error(Contract, #10)" // the payer has too little, or the recipient's trustline is full
	AssetNotAuthorized     = "Error(Contract, #11)"
	AssetOverflow          = "Error(Contract, #12)"
	AssetTrustlineMissing  = "Error(Contract, #13)"
	AssetBelowReserve      = "Error(Contract, #14)" // the amount of XLM is too small to create the recipient's account
)

// FindAsset returns the asset in a list that has this contract, if there is one.
func FindAsset(assets []Asset, contract string) (Asset, bool) {
	for _, asset := range assets {
		if asset.Contract == contract {
			return asset, true
		}
	}
	return Asset{}, false
}

// DefaultAsset returns the network's USDC.
func (n Network) DefaultAsset() Asset {
	return Asset{Contract: n.USDC, Symbol: "USDC", Decimals: ClassicDecimals}
}

// PubnetMin returns 0.001 in base units, or 1 if that is more: the default Min where fees are real money.
func (a Asset) PubnetMin() *big.Int {
	return new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(max(a.Decimals-3, 0))), nil)
}

// Format writes base units as people read them, such as "0.01 USDC".
func (a Asset) Format(amount *big.Int) string {
	return FormatUnits(amount, a.Decimals) + " " + a.Symbol
}

var symbolPattern = regexp.MustCompile(`^[A-Za-z0-9]{1,12}$`)

// ParseAssets reads a comma-separated list of CONTRACT:SYMBOL:DECIMALS[:MIN:MAX],
// in which USDC alone stands for the network's USDC. An empty list is USDC too.
func (n Network) ParseAssets(list string) ([]Asset, error) {
	var assets []Asset
	seen := map[string]bool{}
	for i, entry := range strings.Split(list, ",") {
		entry = strings.TrimSpace(entry)
		if entry == "" {
			continue
		}
		asset, err := n.parseAsset(entry)
		if err != nil {
			return nil, fmt.Errorf("entry %d: %w", i+1, err)
		}
		if seen[asset.Contract] {
			return nil, fmt.Errorf("entry %d: %s is listed twice", i+1, asset.Contract)
		}
		seen[asset.Contract] = true
		assets = append(assets, asset)
	}
	if assets == nil {
		return []Asset{n.DefaultAsset()}, nil
	}
	return assets, nil
}

func (n Network) parseAsset(entry string) (Asset, error) {
	if strings.EqualFold(entry, "USDC") {
		return n.DefaultAsset(), nil
	}
	fields := strings.Split(entry, ":")
	if len(fields) != 3 && len(fields) != 5 {
		return Asset{}, errors.New("write USDC, or CONTRACT:SYMBOL:DECIMALS with an optional :MIN:MAX in base units")
	}
	if contract, err := ParseAddress(fields[0]); err != nil || !contract.IsContract() {
		return Asset{}, errors.New("the contract is not a C address with a valid checksum")
	}
	if !symbolPattern.MatchString(fields[1]) {
		return Asset{}, errors.New("the symbol is not 1 to 12 letters and digits")
	}
	decimals, err := strconv.Atoi(fields[2])
	if err != nil || decimals < 0 || decimals >= maxDigits {
		return Asset{}, fmt.Errorf("the decimals are not a number from 0 to %d", maxDigits-1)
	}
	asset := Asset{Contract: fields[0], Symbol: fields[1], Decimals: decimals}
	if len(fields) == 3 {
		return asset, nil
	}
	if asset.Min, err = ParseAmount(fields[3]); err != nil {
		return Asset{}, fmt.Errorf("the minimum is %w", err)
	}
	if asset.Max, err = ParseAmount(fields[4]); err != nil {
		return Asset{}, fmt.Errorf("the maximum is %w", err)
	}
	if asset.Min.Cmp(asset.Max) > 0 {
		return Asset{}, errors.New("the minimum is above the maximum")
	}
	return asset, nil
}
