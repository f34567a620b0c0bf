package access

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/souk402/souk/internal/httpapi"
	"github.com/souk402/souk/internal/jobs"
)

// refreshInterval is how stale a replica's view of revocations, and of the other replicas' traffic, may be.
const refreshInterval = time.Second

var rateLimited = promauto.NewCounter(prometheus.CounterOpts{
	Name: "souk_rate_limited_total",
	Help: "Requests refused for being over a rate limit.",
})

// GateConfig sets the limits for callers who have no key.
type GateConfig struct {
	RatePerMinute    int // per client address; 0 is unlimited
	TrustedProxyHops int
}

// A Gate identifies and limits callers from memory, so a flood does not reach Postgres.
type Gate struct {
	config  GateConfig
	pool    *pgxpool.Pool
	keys    *keyCache
	limiter *limiter
}

// NewGate loads the keys. Run keeps them fresh.
func NewGate(ctx context.Context, pool *pgxpool.Pool, config GateConfig) (*Gate, error) {
	gate := &Gate{config: config, pool: pool, keys: newKeyCache(pool), limiter: newLimiter()}
	return gate, gate.keys.refresh(ctx)
}

// Handle is the middleware that sets a request's Caller, or refuses it as over its limit.
func (g *Gate) Handle(c *gin.Context) {
	caller := Caller{Subject: Public, Address: g.Address(c.Request)}
	client, perMinute := caller.Address, g.config.RatePerMinute
	if key, ok := g.keys.find(c.Request.Context(), secretOf(c.Request)); ok {
		caller.Subject, caller.Network, caller.HourlyFeeBudget = key.Subject(), key.Network, key.HourlyFeeBudget
		client, perMinute = caller.Subject, key.RatePerMinute
	}
	if err := g.limit(client, perMinute); err != nil {
		httpapi.Fail(c, err)
		return
	}
	SetCaller(c, caller)
}

// Address returns the client address that limits apply to.
func (g *Gate) Address(r *http.Request) string { return ClientAddress(r, g.config.TrustedProxyHops) }

// Limit counts a request against the keyless limit, for routes that name their
// clients in their own way. Its error is fit for httpapi.Fail.
func (g *Gate) Limit(client string) error { return g.limit(client, g.config.RatePerMinute) }

func (g *Gate) limit(client string, perMinute int) error {
	wait := g.limiter.take(client, perMinute, time.Now())
	if wait == 0 {
		return nil
	}
	rateLimited.Inc()
	return &httpapi.Error{
		Status: http.StatusTooManyRequests, Code: httpapi.CodeRateLimited, Retryable: true, RetryAfter: wait,
		Reason: fmt.Sprintf("Over the limit of %d requests a minute. Wait for Retry-After seconds.", perMinute),
	}
}

// Run follows key changes and shares traffic counts until ctx ends. While
// Postgres is away, the last keys and this replica's own counts still apply.
func (g *Gate) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(refreshInterval):
		}
		bounded, cancel := context.WithTimeout(ctx, flushTimeout)
		jobs.Failed(ctx, "key_refresh", g.keys.refresh(bounded))
		jobs.Failed(ctx, "rate_share", g.limiter.share(bounded, g.pool, time.Now()))
		cancel()
	}
}
