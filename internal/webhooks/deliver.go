package webhooks

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	// batchSize is how many requests one webhook gets at a time.
	batchSize = 8
	// turnLength is when a webhook with a backlog goes to the end of its queue.
	turnLength = 5 * time.Second
	// slowAfter is how long a batch may take before its webhook moves to the slow queue.
	slowAfter = 2 * time.Second

	maxPause      = 5 * time.Minute
	maxRetryAfter = time.Hour
)

// retryDelays are the waits after each failed attempt at a message. The last one repeats.
var retryDelays = []time.Duration{5 * time.Second, time.Minute, 5 * time.Minute, 30 * time.Minute, 2 * time.Hour, 5 * time.Hour, 10 * time.Hour}

var attempts = promauto.NewCounterVec(prometheus.CounterOpts{
	Name: "souk_webhook_attempts_total",
	Help: "Attempts to deliver a webhook message, by outcome.",
}, []string{"outcome"})

// retryDelay adds up to a tenth, so that messages which failed together do not return together.
func retryDelay(earlierAttempts int) time.Duration {
	delay := retryDelays[min(earlierAttempts, len(retryDelays)-1)]
	return delay + rand.N(delay/10)
}

// pauseAfter is how long a webhook rests when a whole batch fails, so that a dead one is probed rather than sent its backlog.
func pauseAfter(earlierFailures int) time.Duration {
	return min(time.Second<<min(earlierFailures, 10), maxPause)
}

// takeTurn sends a webhook's due messages until there are none, it is paused, or its time is up.
func (s *Service) takeTurn(ctx context.Context, id uuid.UUID) error {
	for end := time.Now().Add(turnLength); time.Now().Before(end); {
		to, messages, err := s.nextBatch(ctx, id)
		if err != nil || len(messages) == 0 {
			return err
		}
		start, results := time.Now(), make([]result, len(messages))
		var sending sync.WaitGroup
		for i, m := range messages {
			sending.Go(func() { results[i] = s.send(ctx, to, m) })
		}
		sending.Wait()
		if err := s.record(ctx, id, to, messages, results, time.Since(start)); err != nil {
			return fmt.Errorf("record deliveries to webhook %s: %w", id, err)
		}
	}
	return nil
}

// isActive is the condition under which the webhook w may be sent something.
const isActive = `NOT w.disabled AND w.paused_until <= now()`

func (s *Service) nextBatch(ctx context.Context, id uuid.UUID) (to endpoint, _ []message, _ error) {
	err := s.pool.QueryRow(ctx, `SELECT url, secret, failures FROM webhooks w WHERE id = $1 AND `+isActive, id).Scan(&to.URL, &to.Secret, &to.Failures)
	if errors.Is(err, pgx.ErrNoRows) {
		return to, nil, nil
	} else if err != nil {
		return to, nil, err
	}
	rows, _ := s.pool.Query(ctx, `SELECT id, body, attempts FROM webhook_messages WHERE webhook_id = $1 AND due_at <= now() ORDER BY due_at LIMIT $2`, id, batchSize)
	messages, err := pgx.CollectRows(rows, pgx.RowToStructByPos[message])
	return to, messages, err
}

// record deletes the messages that were delivered, and plans the next attempts. If it is never reached, they are all sent again.
func (s *Service) record(ctx context.Context, id uuid.UUID, to endpoint, messages []message, results []result, took time.Duration) error {
	var batch pgx.Batch
	var delivered, gone bool
	var problem string
	var pause time.Duration
	for i, r := range results {
		if r.problem == "" {
			attempts.WithLabelValues("delivered").Inc()
			delivered = true
			batch.Queue(`DELETE FROM webhook_messages WHERE id = $1`, messages[i].ID)
			continue
		}
		attempts.WithLabelValues("failed").Inc()
		problem, gone, pause = r.problem, gone || r.gone, max(pause, min(r.retryAfter, maxRetryAfter))
		batch.Queue(`UPDATE webhook_messages SET attempts = attempts + 1, due_at = now() + $2::interval WHERE id = $1`, messages[i].ID, retryDelay(messages[i].Attempts))
	}
	failures := 0
	if !delivered {
		failures, pause = to.Failures+1, max(pause, pauseAfter(to.Failures))
	}
	batch.Queue(`
		UPDATE webhooks SET disabled = $2, slow = $3, failures = $4, paused_until = now() + $5::interval, last_error = $6,
		    delivered_at = CASE WHEN $7 THEN now() ELSE delivered_at END
		WHERE id = $1`, id, gone, !delivered || took > slowAfter, failures, pause, problem, delivered)
	return s.pool.SendBatch(ctx, &batch).Close()
}
