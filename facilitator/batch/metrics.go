package batch

import (
	"context"
	"log/slog"
	"slices"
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

// Debts counts the payment channels with unredeemed charges.
type Debts struct {
	BySettler map[stellar.Address]int
	AtRisk    map[string]int // by cause
}

// ReadDebts counts them for a facilitator that redeems with these settling accounts. It has none if the scheme is off.
func ReadDebts(ctx context.Context, pool *pgxpool.Pool, network stellar.Network, settlers []stellar.Address) (Debts, error) {
	owing, err := listAccounts(ctx, pool, network.ID, isOwing)
	return countDebts(settlers, owing, time.Now()), err
}

// countDebts needs no RPC call, so alerts go on while the chain is out of sight.
func countDebts(settlers []stellar.Address, accounts []*account, now time.Time) Debts {
	debts := Debts{map[stellar.Address]int{}, map[string]int{}}
	for _, settler := range settlers {
		debts.BySettler[settler] = 0
	}
	for _, a := range accounts {
		if a.owed().IsZero() {
			continue
		}
		if debts.BySettler[a.ReceiverAuthorizer]++; !slices.Contains(settlers, a.ReceiverAuthorizer) {
			debts.AtRisk[riskAbandoned]++
		} else if cause := a.risk(now); cause != "" {
			debts.AtRisk[cause]++
		}
	}
	return debts
}

func (d Debts) publish(network stellar.Network) {
	for _, cause := range []string{riskWithdrawing, riskUnread, riskFailing, riskAbandoned} {
		channelsAtRisk.WithLabelValues(network.ID, cause).Set(float64(d.AtRisk[cause]))
	}
	channelsForfeited.WithLabelValues(network.ID).Add(0) // An alert can then see the first.
	channelsOwing.DeletePartialMatch(prometheus.Labels{"network": network.ID})
	for settler, count := range d.BySettler {
		channelsOwing.WithLabelValues(network.ID, settler.String()).Set(float64(count))
	}
}

// Watch stands in for a desk where the scheme is off. If it was turned off too soon, the charges that nobody now redeems show as at risk.
func Watch(ctx context.Context, pool *pgxpool.Pool, network stellar.Network) {
	for ok := true; ok; ok = retry.Sleep(ctx, time.Minute) == nil {
		if debts, err := ReadDebts(ctx, pool, network, nil); err == nil {
			debts.publish(network)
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
