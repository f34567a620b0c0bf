package facilitator

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
)

var (
	verificationsTotal = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "souk_verifications_total",
		Help: "Answers to /verify.",
	}, []string{"network", "outcome", "reason"})
	settlementsTotal = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "souk_settlements_total",
		Help: "Answers to /settle.",
	}, []string{"network", "outcome", "reason"})
	submissionsTotal = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "souk_submissions_total",
		Help: "Transactions sent, by the node's answer.",
	}, []string{"network", "result"})
	settlementsReconciled = promauto.NewCounterVec(prometheus.CounterOpts{
		Name: "souk_settlements_reconciled_total",
		Help: "Settlements that did not simply land, and were decided from their nonce.",
	}, []string{"network"})
	settlementsPending = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "souk_settlements_pending",
		Help: "Payments that have been sent and are undecided, across all replicas.",
	}, []string{"network"})
	paymentsQueued = promauto.NewGaugeVec(prometheus.GaugeOpts{
		Name: "souk_payments_queued",
		Help: "Payments that wait for a channel account on this replica.",
	}, []string{"network"})
)

// count records one answer in the metrics and in the caller's usage.
func (f *Facilitator) count(caller access.Caller, p *scheme.Payment, operation, outcome, reason string) {
	counter := verificationsTotal
	if operation == "settle" {
		counter = settlementsTotal
	}
	counter.WithLabelValues(p.Network.ID, outcome, reason).Inc()
	if f.meter == nil {
		return
	}
	usage := access.Usage{Subject: caller.Subject, Network: p.Network.ID, Operation: operation, Outcome: outcome, Asset: p.Asset.String()}
	if outcome == "success" {
		f.meter.Record(usage, p.Amount)
	} else {
		f.meter.Record(usage, nil)
	}
}
