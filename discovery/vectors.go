package discovery

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/embedding"
)

const (
	// embedBatch is small, so that a new listing never waits long behind a backlog.
	embedBatch  = 8
	lookupBatch = 1000
	// backlogRest is how many times longer than it worked a backlog rests while payments are being made.
	backlogRest = 3

	rememberedQueries = 2048

	firstModelRetry, lastModelRetry = 5 * time.Second, 10 * time.Minute
)

// vectors gives each of the mirror's entries the embedding of its text.
type vectors struct {
	db     *pgxpool.Pool
	mirror *mirror
	gate   *gate
	load   func(context.Context) (*embedding.Model, error)

	queries *lru.Cache[string, embedding.Vector]
	wanted  signal
	ready   atomic.Pointer[embedding.Model]
	failed  atomic.Bool
}

func newVectors(db *pgxpool.Pool, m *mirror, g *gate, load func(context.Context) (*embedding.Model, error)) *vectors {
	queries, _ := lru.New[string, embedding.Vector](rememberedQueries) // fails only for a size below one
	return &vectors{db: db, mirror: m, gate: g, load: load, queries: queries, wanted: newSignal()}
}

// model returns the model, or why there is none.
func (v *vectors) model() (*embedding.Model, Degradation) {
	switch model := v.ready.Load(); {
	case model != nil:
		return model, ""
	case v.load == nil:
		return nil, EmbeddingsOff
	case v.failed.Load():
		return nil, ModelUnavailable
	default:
		return nil, ModelLoading
	}
}

// A need is an entry that lacks a vector, as it was when that was noticed.
type need struct {
	entry  *entry
	id     uuid.UUID
	text   digest
	record record
}

func (v *vectors) run(ctx context.Context, catalogLoaded <-chan struct{}) {
	model := v.loadModel(ctx)
	if model == nil {
		return
	}
	select {
	case <-catalogLoaded:
	case <-ctx.Done():
	}
	// Stored vectors are attached first. What is left is computed newest first.
	var unsought, backlog []need
	for failing := false; ctx.Err() == nil; {
		var err error
		switch unsought = append(unsought, v.mirror.takeFresh()...); {
		case len(unsought) > 0:
			from := max(0, len(unsought)-lookupBatch)
			var missing []need
			if missing, err = v.attachStored(ctx, v.db, model, unsought[from:]); err == nil {
				unsought, backlog = slices.Delete(unsought, from, len(unsought)), append(backlog, missing...)
			}
		case len(backlog) > 0:
			v.ready.Store(model)
			from, began := max(0, len(backlog)-embedBatch), time.Now()
			if err = v.compute(ctx, model, backlog[from:]); err == nil {
				backlog = slices.Delete(backlog, from, len(backlog))
			}
			if len(backlog) > 0 && v.gate.sincePayment(began) < paymentsFirst {
				v.wanted.wait(ctx, backlogRest*time.Since(began))
			}
		default:
			v.ready.Store(model)
			unsought, backlog = nil, nil
			v.wanted.wait(ctx, time.Hour)
		}
		if err != nil && ctx.Err() == nil {
			if !failing {
				slog.WarnContext(ctx, "cannot embed listings; they are found by their words meanwhile", "error", err)
			}
			sleep(ctx, time.Second)
		}
		failing = err != nil
	}
}

func (v *vectors) loadModel(ctx context.Context) *embedding.Model {
	for wait := firstModelRetry; v.load != nil && ctx.Err() == nil; wait = min(2*wait, lastModelRetry) {
		model, err := v.load(ctx)
		if err == nil {
			return model
		}
		if v.failed.Store(true); ctx.Err() == nil {
			slog.WarnContext(ctx, "the search model is unavailable; search is lexical meanwhile", "error", err, "retry_in", wait.String())
		}
		sleep(ctx, wait)
	}
	return nil
}

type querier interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// attachStored meets the needs that Postgres has a vector for, and returns the others.
func (v *vectors) attachStored(ctx context.Context, db querier, model *embedding.Model, needs []need) ([]need, error) {
	digests := make([][]byte, len(needs))
	for i := range needs {
		digests[i] = needs[i].text[:]
	}
	rows, _ := db.Query(ctx, `
		SELECT DISTINCT ON (digest) digest, vector FROM search_vectors
		WHERE digest = ANY($1) AND model = $2 AND length(vector) = $3`, digests, model.ID(), embedding.Dimensions)
	var text, vector []byte
	stored := make(map[digest]embedding.Vector, len(needs))
	_, err := pgx.ForEachRow(rows, []any{&text, &vector}, func() error {
		stored[digest(text)] = vector
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("read stored vectors: %w", err)
	}
	return v.mirror.attach(needs, stored), nil
}

// compute embeds and stores what no replica has. They take turns, so that each text is embedded once.
func (v *vectors) compute(ctx context.Context, model *embedding.Model, needs []need) error {
	made := map[digest]embedding.Vector{}
	err := pgx.BeginFunc(ctx, v.db, func(tx pgx.Tx) error {
		// The timeout takes the turn from a replica that has frozen.
		const takeTurn = `SELECT set_config('idle_in_transaction_session_timeout', '30s', true),
			pg_advisory_xact_lock(hashtextextended('search_vectors', 0))`
		if _, err := tx.Exec(ctx, takeTurn); err != nil {
			return err
		}
		missing, err := v.attachStored(ctx, tx, model, needs)
		if err != nil {
			return err
		}
		var writes pgx.Batch
		for _, n := range missing {
			if made[n.text] != nil {
				continue
			}
			if made[n.text], err = embed(model, n.record); err != nil {
				return err
			}
			embeddedCounter.Inc()
			writes.Queue(`
				INSERT INTO search_vectors (listing_id, model, digest, vector) VALUES ($1, $2, $3, $4)
				ON CONFLICT (listing_id) DO UPDATE SET model = $2, digest = $3, vector = $4`,
				n.id, model.ID(), n.text[:], []byte(made[n.text]))
		}
		return tx.SendBatch(ctx, &writes).Close()
	})
	if err != nil {
		return fmt.Errorf("embed listings: %w", err)
	}
	v.mirror.attach(needs, made)
	return nil
}

// embed works from the record, because keeping each listing's text as well would cost a third more memory.
func embed(model *embedding.Model, r record) (embedding.Vector, error) {
	var (
		lines = new(unpacker).open(r)
		about struct {
			bazaar.Content
			Extensions map[string]bazaar.Extension `json:"extensions"`
		}
	)
	for _, line := range [][]byte{lines.about(), lines.call()} {
		if err := json.Unmarshal(line, &about); err != nil {
			return nil, err
		}
	}
	about.Bazaar = about.Extensions[bazaarKey]
	return model.Embed(Document(&about.Content, "").Text())
}
