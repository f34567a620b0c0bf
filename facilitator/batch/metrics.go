package batch

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

var (
	channelsAtRisk = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "souk_payment_channels_at_risk",
		Help: "Payment channels whose unredeemed charges could be lost, across all replicas, by cause.",
	}, []string{"network", "cause"})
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
func measure(network stellar.Network, settlers []stellar.Address, accounts []*account, now time.Time) {
	atRisk, owing := map[string]int{}, map[stellar.Address]int{}
	for _, a := range accounts {
		if atRisk[a.risk(now)]++; !a.owed().IsZero() {
			owing[a.ReceiverAuthorizer]++
		}
	}
	for _, cause := range []string{riskWithdrawing, riskUnread, riskFailing} {
		channelsAtRisk.WithLabelValues(network.ID, cause).Set(float64(atRisk[cause]))
	}
	channelsForfeited.WithLabelValues(network.ID).Add(0) // An alert can then see the first.
	for _, settler := range settlers {
		channelsOwing.WithLabelValues(network.ID, settler.String()).Set(float64(owing[settler]))
	}
}

// Watch stands in for a desk where the scheme is off. If it was turned off too soon, the charges that nobody now redeems show as at risk.
func Watch(ctx context.Context, pool *pgxpool.Pool, network stellar.Network) {
	for ok := true; ok; ok = retry.Sleep(ctx, time.Minute) == nil {
		if owing, err := listAccounts(ctx, pool, network.ID, isOwing); err == nil {
			measure(network, nil, owing, time.Now())
		}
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
