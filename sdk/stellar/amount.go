package stellar

import (
	"errors"
	"fmt"
	"math/big"
	"strings"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// ClassicDecimals is the precision of XLM and of every classic asset.
const ClassicDecimals = 7

// maxDigits is the length of the largest i128, which bounds the work of parsing.
const maxDigits = 39

// errAmount is returned for an amount that x402 does not allow on the wire.
var errAmount = errors.New("not a positive whole number of base units, in digits with no leading zero, below 2^127")

// ParseAmount reads a wire amount: a positive count of base units that fits an i128.
func ParseAmount(text string) (*big.Int, error) {
	amount, ok := parseDigits(text)
	if !ok || text[0] == '0' {
		return nil, errAmount
	}
	return amount, nil
}

// ParseUnits reads an amount as people write it, such as "0.01", into base
// units. It refuses what it would have to round.
func ParseUnits(text string, decimals int) (*big.Int, error) {
	whole, fraction, _ := strings.Cut(text, ".")
	if _, ok := parseDigits(whole + fraction); !ok {
		return nil, fmt.Errorf("%q is not an amount such as 0.01", text)
	}
	fraction = strings.TrimRight(fraction, "0")
	if len(fraction) > decimals {
		return nil, fmt.Errorf("%s has more than the asset's %d decimals", text, decimals)
	}
	amount, ok := parseDigits("0" + strings.TrimLeft(whole+fraction+strings.Repeat("0", decimals-len(fraction)), "0"))
	if !ok {
		return nil, fmt.Errorf("%s is too large", text)
	}
	return amount, nil
}

func parseDigits(text string) (*big.Int, bool) {
	if text == "" || len(text) > maxDigits+1 || strings.Trim(text, "0123456789") != "" {
		return nil, false
	}
	amount, ok := new(big.Int).SetString(text, 10)
	return amount, ok && amount.BitLen() <= 127
}

// FormatUnits writes base units as people read them: 100000 at 7 decimals is "0.01".
func FormatUnits(amount *big.Int, decimals int) string {
	if amount.Sign() < 0 {
		return "-" + FormatUnits(new(big.Int).Neg(amount), decimals)
	}
	digits := amount.String()
	digits = strings.Repeat("0", max(0, decimals+1-len(digits))) + digits
	whole, fraction := digits[:len(digits)-decimals], digits[len(digits)-decimals:]
	return strings.TrimSuffix(whole+"."+strings.TrimRight(fraction, "0"), ".")
}

// FormatXLM writes stroops as XLM.
func FormatXLM(stroops int64) string { return FormatUnits(big.NewInt(stroops), ClassicDecimals) }

// AmountVal returns an amount that fits an i128 as a contract value.
func AmountVal(amount *big.Int) xdr.ScVal {
	high := new(big.Int).Rsh(amount, 64)
	low := new(big.Int).Sub(amount, new(big.Int).Lsh(high, 64))
	parts := xdr.Int128Parts{Hi: xdr.Int64(high.Int64()), Lo: xdr.Uint64(low.Uint64())}
	return xdr.ScVal{Type: xdr.ScValTypeScvI128, I128: &parts}
}

// AmountIn returns the i128 that a contract value holds, if it holds one.
func AmountIn(value xdr.ScVal) (*big.Int, bool) {
	parts, ok := value.GetI128()
	if !ok {
		return nil, false
	}
	amount := big.NewInt(int64(parts.Hi))
	return amount.Lsh(amount, 64).Add(amount, new(big.Int).SetUint64(uint64(parts.Lo))), true
}
