package access

import (
	"context"
	"fmt"
	"math/big"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/retry"
)

const (
	flushInterval = time.Second
	flushTimeout  = 5 * time.Second
)

// Usage names what one metered request was.
type Usage struct {
	Subject   string
	Network   string
	Operation string // verify or settle
	Outcome   string // valid, invalid, success, failure, pending or repeat
	Asset     string // a configured asset or "", so that callers cannot invent rows
}

type usageDay struct {
	Usage
	day time.Time
}

type tally struct {
	requests int64
	settled  big.Int
}

// A Meter counts requests in memory and writes them out each second, which
// keeps Postgres off the request path. A crash loses that second's counts.
type Meter struct {
	pool *pgxpool.Pool

	mu      sync.Mutex
	pending map[usageDay]*tally
}

// NewMeter returns a meter that writes nothing until Run is called.
func NewMeter(pool *pgxpool.Pool) *Meter {
	return &Meter{pool: pool, pending: map[usageDay]*tally{}}
}

// Record counts one request. Settled is the amount it moved, or nil.
func (m *Meter) Record(usage Usage, settled *big.Int) {
	m.add(usageDay{usage, time.Now().UTC().Truncate(24 * time.Hour)}, 1, settled)
}

func (m *Meter) add(key usageDay, requests int64, settled *big.Int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	count := m.pending[key]
	if count == nil {
		count = new(tally)
		m.pending[key] = count
	}
	count.requests += requests
	if settled != nil {
		count.settled.Add(&count.settled, settled)
	}
}

// Run writes counts out until ctx ends, and once more then.
func (m *Meter) Run(ctx context.Context) error {
	for last := false; !last; {
		last = retry.Sleep(ctx, flushInterval) != nil
		jobs.Failed(ctx, "usage_flush", m.flush(context.WithoutCancel(ctx)))
	}
	return nil
}

func (m *Meter) flush(ctx context.Context) error {
	m.mu.Lock()
	counts := m.pending
	m.pending = map[usageDay]*tally{}
	m.mu.Unlock()
	if len(counts) == 0 {
		return nil
	}

	// Replicas take turns, since they would otherwise lock the same rows in different orders.
	var batch pgx.Batch
	batch.Queue(`SELECT pg_advisory_xact_lock(hashtext('souk usage'))`)
	for key, count := range counts {
		batch.Queue(`
			INSERT INTO usage_days AS u (subject, day, network, operation, outcome, asset, requests, settled_amount)
			VALUES ($1, $2, $3, $4, $5, $6, $7, $8::text::numeric)
			ON CONFLICT (subject, day, network, operation, outcome, asset) DO UPDATE
			SET requests = u.requests + excluded.requests, settled_amount = u.settled_amount + excluded.settled_amount`,
			key.Subject, key.day, key.Network, key.Operation, key.Outcome, key.Asset, count.requests, count.settled.String())
	}
	ctx, cancel := context.WithTimeout(ctx, flushTimeout)
	defer cancel()
	if err := m.pool.SendBatch(ctx, &batch).Close(); err != nil {
		for key, count := range counts {
			m.add(key, count.requests, &count.settled)
		}
		return fmt.Errorf("write usage: %w", err)
	}
	return nil
}
