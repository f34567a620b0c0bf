package webhooks

import (
	"context"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/jobs"
)

const (
	promptQueue = "webhooks"
	slowQueue   = "webhooks_slow"
	// A worker mostly waits for a seller, and holds no database connection meanwhile.
	workersPerQueue = 100

	dispatchInterval = 500 * time.Millisecond
	messageLifetime  = 4 * 24 * time.Hour
)

// turnArgs asks for one turn of a webhook. The messages keep their own retries, so a job that fails is not repeated: dispatch makes another.
type turnArgs struct {
	Webhook uuid.UUID `json:"webhook"`
}

func (turnArgs) Kind() string { return "webhook_turn" }

// Register adds delivery and clean-up to a worker's plan. The worker must also call Dispatch.
func (s *Service) Register(plan *jobs.Plan) {
	river.AddWorker(plan.Workers, river.WorkFunc(func(ctx context.Context, job *river.Job[turnArgs]) error { return s.takeTurn(ctx, job.Args.Webhook) }))
	// An insert wakes the queue, so the poll is only a backstop.
	plan.Queues[promptQueue] = river.QueueConfig{MaxWorkers: workersPerQueue, FetchPollInterval: time.Second}
	plan.Queues[slowQueue] = plan.Queues[promptQueue]
	plan.Every(10*time.Minute, "webhook_prune", s.prune)
}

// Dispatch gives a job to each webhook that has messages due, until ctx ends. Payments
// leave this to it, because inserting a unique job can wait for another transaction.
func (s *Service) Dispatch(ctx context.Context, queue *jobs.Client) {
	jobs.Repeat(ctx, dispatchInterval, "webhook_dispatch", func(ctx context.Context) error { return s.dispatch(ctx, queue) })
}

func (s *Service) dispatch(ctx context.Context, queue *jobs.Client) error {
	// In order, so that replicas which dispatch together do not deadlock.
	rows, _ := s.pool.Query(ctx, `
		SELECT id, slow FROM webhooks w
		WHERE `+isActive+` AND EXISTS (SELECT FROM webhook_messages WHERE webhook_id = w.id AND due_at <= now()) ORDER BY id`)
	turns, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (river.InsertManyParams, error) {
		var args turnArgs
		var slow bool
		err := row.Scan(&args.Webhook, &slow)
		options := jobs.Unique(promptQueue)
		if slow {
			options.Queue = slowQueue
		}
		return river.InsertManyParams{Args: args, InsertOpts: &options}, err
	})
	if err == nil && len(turns) > 0 {
		_, err = queue.InsertMany(ctx, turns)
	}
	return err
}

// prune removes the webhooks of revoked keys, and drops the messages that will never be delivered.
func (s *Service) prune(ctx context.Context) error {
	keys, err := access.ListKeys(ctx, s.pool)
	if err != nil {
		return err
	}
	var revoked []string
	for _, key := range keys {
		if key.RevokedAt != nil {
			revoked = append(revoked, key.Subject())
		}
	}
	if _, err := s.pool.Exec(ctx, `DELETE FROM webhooks WHERE seller = ANY ($1)`, revoked); err != nil {
		return fmt.Errorf("remove the webhooks of revoked keys: %w", err)
	}
	_, err = s.pool.Exec(ctx, `
		WITH dropped AS (
		    DELETE FROM webhook_messages m
		    WHERE created_at < now() - $1::interval OR NOT EXISTS (SELECT FROM webhooks WHERE id = m.webhook_id AND NOT disabled)
		    RETURNING webhook_id)
		UPDATE webhooks w SET dropped = dropped + counted.messages
		FROM (SELECT webhook_id, count(*) AS messages FROM dropped GROUP BY webhook_id) AS counted WHERE w.id = counted.webhook_id`, messageLifetime)
	if err != nil {
		return fmt.Errorf("drop webhook messages: %w", err)
	}
	return nil
}
