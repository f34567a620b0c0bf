//go:build slow

package faults

import (
	"math/rand/v2"
	"testing"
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
