package mcpbilling

import (
	"errors"
	"fmt"
	"math/big"

	"github.com/souk402/souk/sdk/stellar"
)

const (
	// The specification's microcent is a ten-thousandth of a cent.
	centDecimals = 4
	cent         = Cents(10_000)
	maxCents     = 100_000_000 * cent
)

// The decimals that an asset may have: enough for a microcent, and few enough
// for the highest price, a million dollars, to fit 64 bits.
const (
	MinDecimals = 6
	MaxDecimals = 12
)

// Cents is a sum of money. It counts microcents, and in JSON is an exact number of cents.
type Cents int64

func (c Cents) String() string { return stellar.FormatUnits(big.NewInt(int64(c)), centDecimals) }

// Dollars writes a cost as the specification shows it to people.
func (c Cents) Dollars() string {
	if c == 0 {
		return "Free"
	}
	rounded := (c + 50) / 100
	return fmt.Sprintf("$%d.%04d", rounded/10_000, rounded%10_000)
}

// MarshalJSON implements json.Marshaler.
func (c Cents) MarshalJSON() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalJSON implements json.Unmarshaler. It never rounds.
func (c *Cents) UnmarshalJSON(data []byte) error {
	microcents, err := stellar.ParseUnits(string(data), centDecimals)
	if err != nil || !microcents.IsInt64() {
		return errors.New("not a number of cents with at most four decimals")
	}
	*c = Cents(microcents.Int64())
	return nil
}
