package origincheck

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

var checks = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "souk_origin_checks_total",
	Help: "Origin checks by network and result: confirmed, refused, unreachable or postponed.",
}, []string{"network", "result"})
