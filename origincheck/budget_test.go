package origincheck

import (
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/stellar"
)

func TestAFloodOfFirstChecksDoesNotStarveAHostsListings(t *testing.T) {
	b, now := newBudget(30, false), time.Now()
	// The flood always asks first.
	for minute, want := range [][2]int{{30, 0}, {20, 10}, {20, 10}} {
		var got [2]int
		for i, purpose := range []bazaar.Purpose{bazaar.FirstCheck, bazaar.Routine} {
			for b.spend(1, "shop.example.com", stellar.Testnet.ID, purpose, now) == nil {
				got[i]++
			}
		}
		if got != want {
			t.Errorf("minute %d had %v first and routine checks, want %v", minute, got, want)
		}
		now = now.Add(time.Minute)
	}
}
