package access

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/ratelimit"
)

// reportDivisor keeps light clients out of Postgres: a client is reported each
// time that it has used a hundredth of its limit on this replica.
const reportDivisor = 100

// A limiter holds each client to one rate over all replicas. Replicas add up what they
// served in Postgres, and each charges the client's bucket for what the others served.
type limiter struct {
	buckets *ratelimit.Limiter

	mu     sync.Mutex
	counts *simplelru.LRU[string, *requestCount]
	due    map[string]*requestCount // the clients to report next
}

type requestCount struct {
	rate       ratelimit.Rate
	unreported int64
	minute     time.Time
	charged    int64 // how much of that minute's shared total the bucket has been charged
}

func newLimiter() *limiter {
	counts, _ := simplelru.NewLRU[string, *requestCount](ratelimit.MaxKeys, nil) // fails only for a size below 1
	return &limiter{buckets: ratelimit.New(), counts: counts, due: map[string]*requestCount{}}
}

// take admits one request and returns 0, or says how long the client must wait.
func (l *limiter) take(client string, perMinute int, now time.Time) time.Duration {
	rate := ratelimit.PerMinute(perMinute)
	if wait := l.buckets.Take(client, rate, 1, now); wait > 0 || perMinute == 0 {
		return wait
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	count, ok := l.counts.Get(client)
	if !ok {
		count = &requestCount{rate: rate}
		l.counts.Add(client, count)
	}
	if count.unreported++; count.unreported >= rate.Burst/reportDivisor && len(l.due) < ratelimit.MaxKeys {
		l.due[client] = count
	}
	return 0
}

// share reports this replica's counts, and charges the buckets for the other replicas' counts.
func (l *limiter) share(ctx context.Context, pool *pgxpool.Pool, now time.Time) error {
	minute := now.Truncate(time.Minute)
	var clients []string
	var counts []int64

	l.mu.Lock()
	due := l.due
	l.due = map[string]*requestCount{}
	for client, count := range due {
		if !count.minute.Equal(minute) {
			count.minute, count.charged = minute, 0
		}
		clients, counts = append(clients, client), append(counts, count.unreported)
		count.charged += count.unreported
		count.unreported = 0
	}
	l.mu.Unlock()
	if len(due) == 0 {
		return nil
	}

	rows, _ := pool.Query(ctx, `
		INSERT INTO rate_windows AS w (minute, client, requests)
		SELECT $1, client, requests FROM unnest($2::text[], $3::integer[]) AS served (client, requests) ORDER BY client
		ON CONFLICT (minute, client) DO UPDATE SET requests = w.requests + excluded.requests
		RETURNING client, requests`, minute, clients, counts)
	var client string
	var total int64
	_, err := pgx.ForEachRow(rows, []any{&client, &total}, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if count := due[client]; total > count.charged {
			l.buckets.Charge(client, count.rate, min(total-count.charged, count.rate.Burst), now)
			count.charged = total
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("share request counts: %w", err)
	}
	return nil
}
