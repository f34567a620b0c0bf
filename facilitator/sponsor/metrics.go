package sponsor

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var (
	sponsorBalance = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "souk_sponsor_balance_stroops",
		Help: "What the sponsor can spend, above the network's reserve.",
	}, []string{"network"})
	contractLedgersLeft = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "souk_contract_ledgers_left",
		Help: "Ledgers until a contract is archived, or 0 if payments cannot use it.",
	}, []string{"network", "contract"})
	channelsTotal = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "souk_channels_total",
		Help: "Channel accounts that are open.",
	}, []string{"network"})
	channelsInUse = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "souk_channels_in_use",
		Help: "Channel accounts leased to a payment, across all replicas.",
	}, []string{"network"})
)
