package account

import (
	"net/http"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/souk402/souk/internal/platform/httpapi"
)

// maxQuotaAccounts bounds a quota's memory. Whoever could push an account out has that many quotas already.
const maxQuotaAccounts = 100_000

// A Quota lets each account use so much of something at once, and regain it evenly over a period.
// It is one replica's own count, so it costs a payment no write.
type Quota struct {
	size   int64
	period time.Duration
	reason string

	mu     sync.Mutex
	fullAt *simplelru.LRU[string, time.Time] // when each account will have regained all it used
}

// NewQuota returns a quota that is refused for the given reason.
func NewQuota(size int64, period time.Duration, reason string) *Quota {
	fullAt, _ := simplelru.NewLRU[string, time.Time](maxQuotaAccounts, nil) // It fails only for a size below 1.
	return &Quota{size: size, period: period, reason: reason, fullAt: fullAt}
}

// Take uses n of an account's quota, or returns a 429 if less is left.
func (q *Quota) Take(account string, n int64, now time.Time) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	fullAt := q.after(account, n, now)
	if wait := fullAt.Sub(now) - q.period; wait > 0 {
		return &httpapi.Error{Status: http.StatusTooManyRequests, Code: CodeLimitReached, Reason: q.reason, Retryable: true, RetryAfter: wait}
	}
	q.fullAt.Add(account, fullAt)
	return nil
}

// Adjust uses n more, whatever is left, or gives back if n is negative.
func (q *Quota) Adjust(account string, n int64, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.fullAt.Add(account, q.after(account, n, now))
}

func (q *Quota) after(account string, n int64, now time.Time) time.Time {
	fullAt, _ := q.fullAt.Peek(account)
	if fullAt.Before(now) {
		fullAt = now
	}
	return fullAt.Add(time.Duration(float64(q.period) * float64(n) / float64(q.size)))
}
