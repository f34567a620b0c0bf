package gateway

import (
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"

	"github.com/souk402/souk/internal/gateway/jobapi"
)

const rememberedCallers = 1 << 16

// callerLimits ration create-job by client address. A nil one allows everything.
type callerLimits struct {
	perMinute int
	limiters  *lru.Cache[string, *rate.Limiter]
}

func newCallerLimits(perMinute int) *callerLimits {
	if perMinute == 0 {
		return nil
	}
	limiters, _ := lru.New[string, *rate.Limiter](rememberedCallers) // fails only for a size below 1
	return &callerLimits{perMinute: perMinute, limiters: limiters}
}

func (c *callerLimits) admit(address string) error {
	if c == nil {
		return nil
	}
	interval := time.Minute / time.Duration(c.perMinute)
	limiter, ok := c.limiters.Get(address)
	if !ok {
		limiter = rate.NewLimiter(rate.Every(interval), c.perMinute)
		if earlier, raced, _ := c.limiters.PeekOrAdd(address, limiter); raced {
			limiter = earlier
		}
	}
	if !limiter.Allow() {
		return problem(jobapi.CodeRateLimited, "Nothing was charged.").retryAfter(interval)
	}
	return nil
}
