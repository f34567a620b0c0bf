package channel

import (
	"database/sql/driver"
	"fmt"
	"math/big"

	"github.com/souk402/souk/sdk/stellar"
)

// An Amount is a number of a token's base units. It never changes, and its zero value is 0. Compare amounts with Cmp.
type Amount struct {
	_ [0]func() // Rules out ==, which would compare pointers.
	n *big.Int
}

// NewAmount returns a copy of n.
func NewAmount(n *big.Int) Amount { return Amount{n: new(big.Int).Set(n)} }

// Units returns a small amount.
func Units(n int64) Amount { return Amount{n: big.NewInt(n)} }

// ParseAmount reads a wire amount, which here may be "0".
func ParseAmount(text string) (Amount, error) {
	if text == "0" {
		return Amount{}, nil
	}
	n, err := stellar.ParseAmount(text)
	return Amount{n: n}, err
}

var zero = new(big.Int)

func (a Amount) value() *big.Int {
	if a.n == nil {
		return zero
	}
	return a.n
}

// Int returns a copy of the number.
func (a Amount) Int() *big.Int { return new(big.Int).Set(a.value()) }

// Add returns a + b.
func (a Amount) Add(b Amount) Amount { return Amount{n: new(big.Int).Add(a.value(), b.value())} }

// Sub returns a - b.
func (a Amount) Sub(b Amount) Amount { return Amount{n: new(big.Int).Sub(a.value(), b.value())} }

// Cmp returns -1, 0 or 1 as a is less than, equal to or more than b.
func (a Amount) Cmp(b Amount) int { return a.value().Cmp(b.value()) }

// Exceeds reports whether a > b.
func (a Amount) Exceeds(b Amount) bool { return a.Cmp(b) > 0 }

// IsZero reports whether a is 0.
func (a Amount) IsZero() bool { return a.value().Sign() == 0 }

// Max returns the larger of a and b.
func (a Amount) Max(b Amount) Amount {
	if b.Exceeds(a) {
		return b
	}
	return a
}

// Min returns the smaller of a and b.
func (a Amount) Min(b Amount) Amount {
	if a.Exceeds(b) {
		return b
	}
	return a
}

func (a Amount) String() string { return a.value().String() }

// MarshalText writes the amount in decimal.
func (a Amount) MarshalText() ([]byte, error) { return a.value().Append(nil, 10), nil }

// UnmarshalText reads the amount as ParseAmount does.
func (a *Amount) UnmarshalText(text []byte) (err error) {
	*a, err = ParseAmount(string(text))
	return err
}

// Value implements [driver.Valuer].
func (a Amount) Value() (driver.Value, error) { return a.String(), nil }

// Scan implements [database/sql.Scanner].
func (a *Amount) Scan(value any) (err error) {
	*a, err = ParseAmount(fmt.Sprintf("%s", value))
	return err
}
