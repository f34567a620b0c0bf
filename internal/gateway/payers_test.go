package gateway

import (
	"context"
	"math/big"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
	"github.com/souk402/souk/sdk/stellar"
)

func TestAPayersUnpaidJobsNeverExceedItsBalance(t *testing.T) {
	t.Parallel()
	seeded.Check(t, func(t *rapid.T) {
		balance, unpaid := rapid.Int64Range(0, 12).Draw(t, "balance"), int64(0)
		p := &payers{active: map[stellar.Address]*payer{}, readBalance: func(context.Context, stellar.Address) (*big.Int, error) {
			return big.NewInt(balance), nil
		}}
		type sale struct {
			*reservation
			price    int64
			reserved bool
		}
		var sales []*sale
		for range 60 {
			i := rapid.IntRange(0, len(sales)).Draw(t, "sale")
			if i == len(sales) {
				if price := rapid.Int64Range(1, 3).Draw(t, "price"); price <= balance { // as the facilitator verifies
					sales = append(sales, &sale{reservation: p.open(stellar.Address{}), price: price})
				}
				continue
			}
			s, paid := sales[i], false
			if s.reserved {
				if unpaid, paid = unpaid-s.price, rapid.Bool().Draw(t, "paid"); paid {
					balance -= s.price
				}
			} else {
				if rapid.Bool().Draw(t, "the reading is old") {
					s.payer.readAt = time.Time{}
				}
				if s.reserved = s.reserve(t.Context(), big.NewInt(s.price)) == nil; s.reserved != (unpaid+s.price <= balance) {
					t.Fatalf("reserved is %v for %d, with %d unpaid of %d", s.reserved, s.price, unpaid, balance)
				} else if s.reserved {
					unpaid += s.price
					continue
				}
			}
			s.release(paid)
			sales = slices.Delete(sales, i, i+1)
		}
		for _, s := range sales {
			s.release(false)
		}
		if len(p.active) > 0 {
			t.Fatal("a payer with no jobs is remembered")
		}
	})
}
