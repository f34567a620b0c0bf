//go:build slow

package faults

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/souk402/souk/sdk/x402"
)

// It is slow since its buyers wait out a whole withdrawal delay.
func TestPaymentChannelsHoldThroughFaults(t *testing.T) {
	t.Parallel()
	// The ceiling leaves room for the rent of a new channel.
	r := start(t, limits{buyers: 8, channels: 24, feeCeiling: 2_000_000, paymentChannels: true, callers: []string{localSeller, "key:a"}})
	var buyers []*channelBuyer
	var lives []func()
	shared := r.network.NewAccount(0)
	for i := range uint64(16) {
		// Half share a seller, and so share redemptions. The others' charges cannot be redeemed in a neighbour's wake.
		seller := shared
		if i%2 == 1 {
			seller = r.network.NewAccount(0)
		}
		b := r.newChannelBuyer(seller, rand.New(rand.NewPCG(*seed, 1<<61|i)))
		buyers, lives = append(buyers, b), append(lives, func() { b.live(i/2%2 == 0) })
	}
	r.trade(*payments/5, lives...)
	r.checkPaymentChannels(buyers)
	r.check()
}

func TestBudgetHoldsThroughFaults(t *testing.T) {
	t.Parallel()
	// The budget is enough for about 23 of the 100 payments. With so many callers, it runs out before any one's share does.
	var keys []string
	for i := range 100 {
		keys = append(keys, fmt.Sprint("key:", i))
	}
	r := start(t, limits{buyers: 50, channels: 20, hourlyBudget: 1_000_000, callers: keys})
	r.trade(100)
	r.check()
	if offered := r.chain.offered(); offered < r.hourlyBudget/10 || r.tally.snapshot()["answer: "+x402.CodeSponsorUnavailable] == 0 {
		t.Errorf("only %d stroops were offered, and the budget must be reached for the run to prove anything", offered)
	}
}

func TestOneCallerCannotSpendTheBudgetThroughFaults(t *testing.T) {
	t.Parallel()
	r := start(t, limits{buyers: 50, channels: 20, hourlyBudget: 3_000_000, callers: []string{localSeller}})
	r.trade(150)
	r.check()
	r.checkBudgetIsShared()
}
