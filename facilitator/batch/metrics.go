package batch

import (
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

var (
	channelsAtRisk = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "souk_payment_channels_at_risk",
		Help: "Payment channels whose unredeemed charges could be lost, across all replicas.",
	}, []string{"network"})
	channelsOwing = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "souk_payment_channels_owing",
		Help: "Payment channels with unredeemed charges, across all replicas, by the settling account that can redeem them.",
	}, []string{"network", "authorizer"})
	channelsForfeited = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "souk_payment_channels_forfeited_total",
		Help: "Payment channels that closed with charges unredeemed.",
	}, []string{"network"})
	redemptionsTotal = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "souk_redemptions_total",
		Help: "Transactions that redeem vouchers, by whether they were seen to land.",
	}, []string{"network", "outcome"})
)

// measure needs no RPC call, so it goes on while the chain is out of sight.
func (d *Desk) measure(accounts []*account, now time.Time) {
	atRisk, owing := 0, map[stellar.Address]int{}
	for _, a := range accounts {
		if a.isAtRisk(now) {
			atRisk++
		}
		if !a.owed().IsZero() {
			owing[a.ReceiverAuthorizer]++
		}
	}
	channelsAtRisk.WithLabelValues(d.network.ID).Set(float64(atRisk))
	channelsForfeited.WithLabelValues(d.network.ID).Add(0) // An alert can then see the first.
	for _, settler := range d.settlers {
		channelsOwing.WithLabelValues(d.network.ID, settler.String()).Set(float64(owing[settler]))
	}
}

// A forfeit is charges that a seller has lost.
type forfeit struct {
	channel.Channel
	amount channel.Amount
}

// report tells the operator of the forfeits, once they are committed.
func (r *lockedRows) report() {
	for _, f := range r.forfeits {
		channelsForfeited.WithLabelValues(r.network.ID).Inc()
		slog.Error("a payment channel closed with charges unredeemed", "network", r.network.ID, "channel", f.ID.String(), "seller", f.Receiver.String(), "amount", f.amount.String())
	}
}
