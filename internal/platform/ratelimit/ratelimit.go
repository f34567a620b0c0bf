// Package ratelimit keeps a token bucket for each key, in a bounded amount of one process's memory.
package ratelimit

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
)

// MaxKeys is how many buckets a Limiter holds. Beyond that it forgets the one that has been idle
// longest. That gives an abuser nothing: to push a key out, they must already have this many others.
const MaxKeys = 1 << 16

// A Rate describes a bucket that holds Burst tokens and refills evenly, from empty to full, over Period.
// A Burst of 0 is unlimited.
type Rate struct {
	Burst  int64
	Period time.Duration
}

// PerMinute returns the rate of n tokens a minute, which may all be taken at once.
func PerMinute(n int) Rate { return Rate{Burst: int64(n), Period: time.Minute} }

// refillTime is how long the bucket takes to regain n tokens.
func (r Rate) refillTime(n int64) time.Duration {
	const limit = 1 << 61 // leaves room to add a Period without overflow
	return time.Duration(min(max(float64(r.Period)*float64(n)/float64(r.Burst), -limit), limit))
}

// A Limiter holds the buckets, and is safe for concurrent use. Each call names the rate, so keys may have different ones.
type Limiter struct {
	mu sync.Mutex
	// A bucket is stored as the time at which it will be full again, as in the generic cell rate algorithm.
	fullAt *simplelru.LRU[string, time.Time]
}

// New returns a limiter whose buckets are all full.
func New() *Limiter {
	fullAt, _ := simplelru.NewLRU[string, time.Time](MaxKeys, nil) // fails only for a size below 1
	return &Limiter{fullAt: fullAt}
}

// Take removes n tokens from the key's bucket and returns 0. If the bucket holds fewer, it removes
// none and returns how long to wait for them. More than rate.Burst tokens are never granted.
func (l *Limiter) Take(key string, rate Rate, n int64, now time.Time) (wait time.Duration) {
	if rate.Burst == 0 {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	fullAt := l.fullAfter(key, rate, n, now)
	if wait = fullAt.Sub(now) - rate.Period; wait > 0 {
		return wait
	}
	l.fullAt.Add(key, fullAt)
	return 0
}

// Charge removes n tokens even if that leaves the bucket in debt. A negative n gives tokens back.
func (l *Limiter) Charge(key string, rate Rate, n int64, now time.Time) {
	if rate.Burst == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.fullAt.Add(key, l.fullAfter(key, rate, n, now))
}

// fullAfter returns when the bucket would be full again if n tokens were removed now.
func (l *Limiter) fullAfter(key string, rate Rate, n int64, now time.Time) time.Time {
	fullAt, _ := l.fullAt.Get(key)
	if fullAt.Before(now) {
		fullAt = now
	}
	return fullAt.Add(rate.refillTime(n))
}
