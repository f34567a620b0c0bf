package seller

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/souk402/souk/sdk/x402"
)

// Payments that share authorizations come and go at random, and some are paid for and not delivered.
func TestAnAuthorizationIsHeldOnceAndServedOnce(t *testing.T) {
	for seed := range uint64(200) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Now()
		var table claims
		var held []*claim
		busy, served, owed := map[string]bool{}, map[string]bool{}, map[[32]byte]bool{}
		for range 100 {
			if len(held) > 0 && random.IntN(2) == 0 {
				i, outcome := random.IntN(len(held)), random.IntN(4)
				c := held[i]
				c.progress.request.Requirements.MaxTimeoutSeconds = 60
				if outcome < 2 {
					c.progress.sent, c.progress.receipt = true, new(x402.SettleResponse)
				}
				table.release(c, outcome == 0, now)
				owed[c.digest] = c.progress != nil && c.progress.sent
				for _, spend := range c.spends {
					busy[spend], served[spend] = false, outcome == 0
				}
				held = slices.Delete(held, i, i+1)
				continue
			}
			digest := [32]byte{byte(random.IntN(6)), byte(random.IntN(6))}
			spends := []string{fmt.Sprint(digest[0]), fmt.Sprint(digest[1])}
			c, refusal := table.hold(spends, digest, now)
			if refusal != nil {
				if owed[digest] && !busy[spends[0]] {
					t.Fatalf("seed %d: a buyer who is owed was refused: %v", seed, refusal)
				}
				continue
			}
			if slices.ContainsFunc(spends, func(spend string) bool { return busy[spend] || served[spend] }) {
				t.Fatalf("seed %d: %v was admitted again", seed, spends)
			}
			held, busy[spends[0]], busy[spends[1]] = append(held, c), true, true
		}
		for _, c := range held {
			table.release(c, false, now)
		}
		if _, refusal := table.hold([]string{"later"}, [32]byte{}, now.Add(owedFor+time.Second)); refusal != nil || len(table.bySpend) != 1 {
			t.Fatalf("seed %d: %d claims are never forgotten", seed, len(table.bySpend)-1)
		}
	}
}
