package access

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/time/rate"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/retry"
)

// refreshInterval is how stale a replica's view of revocations, and of the other replicas' traffic, may be.
const refreshInterval = time.Second

var rateLimited = promauto.NewCounter(prometheus.CounterOpts{
	Name: "souk_rate_limited_total",
	Help: "Requests refused for being over a rate limit.",
})

// GateConfig sets the limits for callers who have no key from the operator.
type GateConfig struct {
	RatePerMinute    int // per client address; 0 is unlimited
	TrustedProxyHops int
	SelfService      SelfServiceConfig

	// VoucherRoutes may carry vouchers, which have a limit of their own for every caller. Their handlers must call Count.
	VoucherRoutes        []string
	VoucherRatePerMinute int
}

// A Gate identifies and limits callers from memory, so a flood does not reach Postgres.
type Gate struct {
	config  GateConfig
	pool    *pgxpool.Pool
	keys    *keyCache
	limiter *limiter

	proxyLog rate.Sometimes
}

// NewGate loads the keys. Run keeps them fresh.
func NewGate(ctx context.Context, pool *pgxpool.Pool, config GateConfig) (*Gate, error) {
	gate := &Gate{config: config, pool: pool, keys: newKeyCache(pool), limiter: newLimiter(), proxyLog: rate.Sometimes{Interval: time.Hour}}
	return gate, gate.keys.refresh(ctx)
}

// Handle is the middleware that sets a request's Caller, or refuses it as over its limit.
func (g *Gate) Handle(c *gin.Context) {
	caller := Caller{Subject: Public, Address: httpapi.ClientAddress(c.Request, g.config.TrustedProxyHops)}
	limit := func() error { return g.LimitAddress(c.Request) }
	switch key, ok := g.keys.find(c.Request.Context(), secretOf(c.Request)); {
	case ok && key.Owner == "":
		caller.Subject, caller.Network, caller.HourlyFeeBudget = key.Subject(), key.Network, key.HourlyFeeBudget
		limit = func() error { return g.limit(key.Subject(), key.RatePerMinute, "") }
	case ok && g.config.SelfService.Allowed:
		caller = Caller{Subject: key.Subject(), Address: key.Address, Network: key.Network, HourlyFeeBudget: g.config.SelfService.HourlyFeeBudget, Owner: key.Owner}
		limit = func() error { return g.limitSelfService(key) }
	}
	if slices.Contains(g.config.VoucherRoutes, c.FullPath()) {
		c.Set(countKey{}, func(voucher bool) error {
			if voucher {
				return g.limitVouchers(caller)
			}
			return limit()
		})
	} else if err := limit(); err != nil {
		httpapi.Fail(c, err)
		return
	}
	SetCaller(c, caller)
}

type countKey struct{}

// Count counts a request to one of the voucher routes, once its body has shown which limit it comes under. Its error is fit for httpapi.Fail.
func Count(c *gin.Context, voucher bool) error {
	if count, ok := c.Get(countKey{}); ok {
		return count.(func(bool) error)(voucher)
	}
	return nil
}

// limitVouchers counts a self-service key by the address that made it, since such keys cost nothing.
func (g *Gate) limitVouchers(caller Caller) error {
	client := caller.Address
	if caller.Keyed() && caller.Owner == "" {
		client = caller.Subject
	}
	return g.limit("vouchers of "+client, g.config.VoucherRatePerMinute, "")
}

const proxyAdvice = " Requests come through a proxy, but TRUSTED_PROXY_HOPS is 0, so all of its clients share one limit. The operator should set it."

// LimitAddress counts a request against the limit of its client's address. Its error is fit for httpapi.Fail.
func (g *Gate) LimitAddress(r *http.Request) error {
	address, perMinute := httpapi.ClientAddress(r, g.config.TrustedProxyHops), g.config.RatePerMinute
	if g.config.TrustedProxyHops > 0 || r.Header.Get("X-Forwarded-For") == "" {
		return g.limit(address, perMinute, "")
	}
	// The header may be forged, so it cannot raise the address's limit. It can keep
	// one client of an undeclared proxy from using all of it.
	g.proxyLog.Do(func() {
		slog.WarnContext(r.Context(), "a request has X-Forwarded-For, but TRUSTED_PROXY_HOPS is 0; if there is a proxy, all of its clients count as one", "peer", address)
	})
	if err := g.limit(address+" for "+httpapi.ClientAddress(r, 1), (perMinute+1)/2, proxyAdvice); err != nil {
		return err
	}
	return g.limit(address, perMinute, proxyAdvice)
}

// Limit counts a request against the keyless limit, for routes that name their
// clients in their own way. Its error is fit for httpapi.Fail.
func (g *Gate) Limit(client string) error { return g.limit(client, g.config.RatePerMinute, "") }

func (g *Gate) limit(client string, perMinute int, advice string) error {
	wait := g.limiter.take(client, perMinute, time.Now())
	if wait == 0 {
		return nil
	}
	rateLimited.Inc()
	return &httpapi.Error{
		Status: http.StatusTooManyRequests, Code: httpapi.CodeRateLimited, Retryable: true, RetryAfter: wait,
		Reason: fmt.Sprintf("Over the limit of %d requests a minute. Wait for Retry-After seconds.%s", perMinute, advice),
	}
}

// Run follows key changes and shares traffic counts until ctx ends. While
// Postgres is away, the last keys and this replica's own counts still apply.
func (g *Gate) Run(ctx context.Context) error {
	for retry.Sleep(ctx, refreshInterval) == nil {
		bounded, cancel := context.WithTimeout(ctx, flushTimeout)
		jobs.Failed(ctx, "key_refresh", g.keys.refresh(bounded))
		jobs.Failed(ctx, "rate_share", g.limiter.share(bounded, g.pool, time.Now()))
		cancel()
	}
	return nil
}
