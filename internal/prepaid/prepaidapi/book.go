package prepaidapi

import (
	"fmt"
	"math/big"
	"regexp"

	"github.com/souk402/souk/sdk/stellar"
)

// A Book names the ledger's network and asset, and the treasury that holds the money.
type Book struct {
	Network  stellar.Network
	Asset    stellar.Asset
	Treasury stellar.Address
}

var decimalPattern = regexp.MustCompile(`^[0-9]{1,20}(\.[0-9]{1,40})?$`)

// ParseAmount reads a positive decimal, such as "0.05", into base units. It never rounds.
func (b Book) ParseAmount(text string) (int64, error) {
	if !decimalPattern.MatchString(text) {
		return 0, fmt.Errorf("%.50q is not a decimal number such as 0.05", text)
	}
	amount, err := stellar.ParseUnits(text, b.Asset.Decimals)
	switch {
	case err != nil:
		return 0, err
	case amount.Sign() == 0:
		return 0, fmt.Errorf("%s is not greater than zero", text)
	case !amount.IsInt64():
		return 0, fmt.Errorf("%s is too large", text)
	}
	return amount.Int64(), nil
}

// Decimal writes base units as a decimal, such as "0.05".
func (b Book) Decimal(amount int64) string {
	return stellar.FormatUnits(big.NewInt(amount), b.Asset.Decimals)
}

// Format writes base units for people, such as "0.05 USDC".
func (b Book) Format(amount int64) string { return b.Asset.Format(big.NewInt(amount)) }

// DID returns an account's decentralized identifier, by the did:pkh method.
func (b Book) DID(account string) string { return "did:pkh:" + b.Network.ID + ":" + account }
