package access

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/time/rate"
)

const (
	// maxClients bounds memory. The client that is forgotten is the longest idle.
	maxClients = 1 << 16
	// shareDivisor keeps light clients out of Postgres: one is reported each time
	// it has used a hundredth of its limit here.
	shareDivisor = 100
)

// A limiter gives each client a bucket of one minute's requests. Replicas add
// up what they served in Postgres, and each drains its bucket by the others' share.
type limiter struct {
	mu      sync.Mutex
	buckets *simplelru.LRU[string, *bucket]
	due     map[string]*bucket
}

type bucket struct {
	*rate.Limiter
	unreported int
	minute     time.Time
	accounted  int // how much of that minute's shared total this bucket has paid for
}

func newLimiter() *limiter {
	buckets, _ := simplelru.NewLRU[string, *bucket](maxClients, nil) // fails only on a size below 1
	return &limiter{buckets: buckets, due: map[string]*bucket{}}
}

// take admits one request and returns 0, or says how long the client must wait.
func (l *limiter) take(client string, perMinute int, now time.Time) time.Duration {
	if perMinute == 0 {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	b, ok := l.buckets.Get(client)
	if !ok {
		b = &bucket{Limiter: rate.NewLimiter(rate.Limit(perMinute)/60, perMinute)}
		l.buckets.Add(client, b)
	}
	if !b.AllowN(now, 1) {
		return 1 + time.Duration((1-b.TokensAt(now))/float64(b.Limit())*float64(time.Second))
	}
	if b.unreported++; b.unreported >= perMinute/shareDivisor && len(l.due) < maxClients {
		l.due[client] = b
	}
	return 0
}

func (l *limiter) share(ctx context.Context, pool *pgxpool.Pool, now time.Time) error {
	minute := now.Truncate(time.Minute)
	var clients []string
	var counts []int

	l.mu.Lock()
	due := l.due
	l.due = map[string]*bucket{}
	for client, b := range due {
		if !b.minute.Equal(minute) {
			b.minute, b.accounted = minute, 0
		}
		clients, counts = append(clients, client), append(counts, b.unreported)
		b.accounted += b.unreported
		b.unreported = 0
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
	var total int
	_, err := pgx.ForEachRow(rows, []any{&client, &total}, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if b := due[client]; total > b.accounted {
			b.ReserveN(now, min(total-b.accounted, b.Burst()))
			b.accounted = total
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("share request counts: %w", err)
	}
	return nil
}
