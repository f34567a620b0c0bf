package origincheck

import (
	"testing"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

func TestAFloodOfFirstChecksDoesNotStarveAHostsListings(t *testing.T) {
	b, now := newBudget(30, false), time.Now()
	// The flood always asks first.
	for minute, want := range [][2]int{{30, 0}, {20, 10}, {20, 10}} {
		var got [2]int
		for i, purpose := range []bazaar.Purpose{bazaar.FirstCheck, bazaar.Routine} {
			for b.spend(1, "shop.example.com", stellar.Testnet.ID, purpose, "", now) == nil {
				got[i]++
			}
		}
		if got != want {
			t.Errorf("minute %d had %v first and routine checks, want %v", minute, got, want)
		}
		now = now.Add(time.Minute)
	}
}

func TestOneSendersFirstChecksDoNotStarveAnothers(t *testing.T) {
	b, now := newBudget(30, false), time.Now()
	for minute, want := range [][2]int{{30, 0}, {10, 10}} {
		var got [2]int
		for i, sender := range []x402.Sender{"192.0.2.1", "192.0.2.2"} {
			for b.spend(1, "shop.example.com", stellar.Testnet.ID, bazaar.FirstCheck, sender, now) == nil {
				got[i]++
			}
		}
		if got != want {
			t.Errorf("minute %d had %v first checks by the two senders, want %v", minute, got, want)
		}
		now = now.Add(time.Minute)
	}
}
