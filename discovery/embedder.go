package discovery

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/google/uuid"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/retry"
)

const (
	// embedBatch is small, so that a new listing never waits long behind a backlog.
	embedBatch  = 8
	lookupBatch = 1000

	cachedQueries = 2048

	firstModelRetry, lastModelRetry = 5 * time.Second, 10 * time.Minute
)

// An embedder gives each of the index's entries the embedding of its text.
type embedder struct {
	db      *pgxpool.Pool
	index   *catalogIndex
	running semaphore
	load    func(context.Context) (*embedding.Model, error)

	queries *lru.Cache[string, embedding.Vector]
	wanted  chan struct{}
	ready   atomic.Pointer[embedding.Model]
	failed  atomic.Bool
}

func newEmbedder(db *pgxpool.Pool, ix *catalogIndex, running semaphore, load func(context.Context) (*embedding.Model, error)) *embedder {
	queries, _ := lru.New[string, embedding.Vector](cachedQueries) // fails only for a size below one
	return &embedder{db: db, index: ix, running: running, load: load, queries: queries, wanted: make(chan struct{}, 1)}
}

// model returns the model, or why there is none.
func (e *embedder) model() (*embedding.Model, Degradation) {
	switch model := e.ready.Load(); {
	case model != nil:
		return model, ""
	case e.load == nil:
		return nil, EmbeddingsOff
	case e.failed.Load():
		return nil, ModelUnavailable
	default:
		return nil, ModelLoading
	}
}

// An embedTask is an entry that lacks a vector. It has its own copy of the text, since the entry may change before the task is done.
type embedTask struct {
	entry  *entry
	id     uuid.UUID
	text   string
	digest digest
}

func (e *embedder) run(ctx context.Context, catalogLoaded <-chan struct{}) {
	model := e.loadModel(ctx)
	if model == nil {
		return
	}
	select {
	case <-catalogLoaded:
	case <-ctx.Done():
	}
	// Tasks are unchecked until Postgres has been asked for their vector. Those that it lacks form the backlog, which is embedded newest first.
	var unchecked, backlog []embedTask
	for failing := false; ctx.Err() == nil; {
		var err error
		switch unchecked = append(unchecked, e.index.takeNewTexts()...); {
		case len(unchecked) > 0:
			from := max(0, len(unchecked)-lookupBatch)
			var missing []embedTask
			if missing, err = e.attachStored(ctx, e.db, model, unchecked[from:]); err == nil {
				unchecked, backlog = slices.Delete(unchecked, from, len(unchecked)), append(backlog, missing...)
			}
		case len(backlog) > 0:
			e.ready.Store(model)
			from := max(0, len(backlog)-embedBatch)
			if err = e.compute(ctx, model, backlog[from:]); err == nil {
				backlog = slices.Delete(backlog, from, len(backlog))
			}
		default:
			e.ready.Store(model)
			unchecked, backlog = nil, nil
			select {
			case <-e.wanted:
			case <-ctx.Done():
			}
		}
		if err != nil && ctx.Err() == nil {
			if !failing {
				slog.WarnContext(ctx, "cannot embed listings; they are found by their words meanwhile", "error", err)
			}
			_ = retry.Sleep(ctx, time.Second)
		}
		failing = err != nil
	}
}

// loadModel retries until it has the model. It returns nil if there is none to load, or ctx ends first.
func (e *embedder) loadModel(ctx context.Context) *embedding.Model {
	if e.load == nil {
		return nil
	}
	model, _ := backoff.Retry(ctx, func() (*embedding.Model, error) { return e.load(ctx) },
		backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: firstModelRetry, Multiplier: 2, MaxInterval: lastModelRetry}),
		backoff.WithMaxElapsedTime(0),
		backoff.WithNotify(func(err error, wait time.Duration) {
			e.failed.Store(true)
			slog.WarnContext(ctx, "the search model is unavailable; search is lexical meanwhile", "error", err, "retry_in", wait.String())
		}))
	return model
}

type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// attachStored finishes the tasks whose vector is in Postgres already, and returns the others.
func (e *embedder) attachStored(ctx context.Context, db querier, model *embedding.Model, tasks []embedTask) ([]embedTask, error) {
	digests := make([][]byte, len(tasks))
	for i := range tasks {
		digests[i] = tasks[i].digest[:]
	}
	rows, _ := db.Query(ctx, `
		SELECT DISTINCT ON (digest) digest, vector FROM search_vectors
		WHERE digest = ANY($1) AND model = $2 AND length(vector) = $3`, digests, model.ID(), embedding.Dimensions)
	var text, vector []byte
	stored := make(map[digest]embedding.Vector, len(tasks))
	_, err := pgx.ForEachRow(rows, []any{&text, &vector}, func() error {
		stored[digest(text)] = vector
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read stored vectors: %w", err)
	}
	return e.index.attach(tasks, stored), nil
}

// compute embeds and stores the texts that no replica has embedded. It holds an advisory lock meanwhile, so that no two replicas do the same work.
func (e *embedder) compute(ctx context.Context, model *embedding.Model, tasks []embedTask) error {
	made := map[digest]embedding.Vector{}
	err := pgx.BeginFunc(ctx, e.db, func(tx pgx.Tx) error {
		// The timeout releases the lock if this replica freezes.
		const lock = `SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
			pg_advisory_xact_lock(hashtextextended('search_vectors', 0))`
		if _, err := tx.Exec(ctx, lock); err != nil {
			return err
		}
		missing, err := e.attachStored(ctx, tx, model, tasks)
		if err != nil {
			return err
		}
		var writes pgx.Batch
		for _, task := range missing {
			if made[task.digest] != nil {
				continue
			}
			if made[task.digest], err = e.embed(ctx, model, task.text); err != nil {
				return err
			}
			embeddedCounter.Inc()
			writes.Queue(`
				INSERT INTO search_vectors (listing_id, model, digest, vector) VALUES ($1, $2, $3, $4)
				ON CONFLICT (listing_id) DO UPDATE SET model = $2, digest = $3, vector = $4`,
				task.id, model.ID(), task.digest[:], []byte(made[task.digest]))
		}
		return tx.SendBatch(ctx, &writes).Close()
	})
	if err != nil {
		return fmt.Errorf("embed listings: %w", err)
	}
	e.index.attach(tasks, made)
	return nil
}

// embed competes with searches for the CPU, so that a backlog adds nothing to what they may use.
func (e *embedder) embed(ctx context.Context, model *embedding.Model, text string) (embedding.Vector, error) {
	if _, err := e.running.acquire(ctx); err != nil {
		return nil, err
	}
	defer e.running.release()
	return model.Embed(text)
}
