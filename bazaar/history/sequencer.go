// Package history keeps every version of every listing in a Merkle log.
//
// A trigger queues each version in the transaction that makes it, and a
// Sequencer numbers the queue afterwards, in batches. So a settlement never
// waits for the log, and no version can be made without reaching it.
package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/retry"
)

const (
	pollInterval = 250 * time.Millisecond
	// retryInterval keeps a lasting fault from flooding the service's log.
	retryInterval = 5 * time.Second
	batchSize     = 5000
)

// A Sequencer appends queued versions to the log. Any number may run at once,
// and one whose keyring lacks the key leaves the work to the others.
type Sequencer struct {
	pool    *pgxpool.Pool
	keys    Keyring
	witness *postgres.Witness
	stalled atomic.Bool // no replica can sign

	mu sync.Mutex
	// last is the latest checkpoint that this replica knows to have committed, as it was signed.
	last string
}

// NewSequencer starts the log if there is none. It refuses a Secret that is not the log's key.
func NewSequencer(ctx context.Context, pool *pgxpool.Pool, keys Keyring) (*Sequencer, error) {
	if err := start(ctx, pool, keys); err != nil {
		return nil, fmt.Errorf("start the history log: %w", err)
	}
	h, err := readHead(ctx, pool, "")
	if err == nil {
		_, err = keys.find(h.identity)
	}
	if errors.Is(err, errNoKey) {
		slog.WarnContext(ctx, "this replica lacks the history log's key, and leaves signing to the others", "remedy", err)
	} else if err != nil {
		return nil, fmt.Errorf("open the history log: %w", err)
	}
	return &Sequencer{pool: pool, keys: keys, witness: postgres.NewWitness(pool), last: keys.read(h.identity, ".checkpoint")}, nil
}

// Run sequences versions as they commit, until ctx ends.
func (s *Sequencer) Run(ctx context.Context) error {
	var reporting sync.WaitGroup
	defer reporting.Wait()
	reporting.Go(func() { s.witness.Run(ctx) })
	var lastHeartbeat time.Time
	for ctx.Err() == nil {
		var err error
		if time.Since(lastHeartbeat) >= signerInterval {
			lastHeartbeat, err = time.Now(), s.heartbeat(ctx)
		}
		wait := pollInterval
		// Lacking the key is an error only if no other replica has it, which heartbeat finds out.
		if drainErr := s.Drain(ctx); errors.Is(drainErr, errNoKey) {
			wait = retryInterval
		} else {
			err = cmp.Or(drainErr, err)
		}
		if err != nil && ctx.Err() == nil {
			sequencingErrors.Inc()
			slog.ErrorContext(ctx, "versions are not reaching the history log", "error", err)
			wait = retryInterval
		}
		_ = retry.Sleep(ctx, wait)
	}
	return nil
}

// Drain returns once no committed version is waiting for the log. It also verifies every
// checkpoint that it has not seen before, so that any replica notices a rollback and declares it at once.
func (s *Sequencer) Drain(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for {
		// EXISTS would read the whole table, which a burst leaves full of dead rows.
		var due bool
		err := s.pool.QueryRow(ctx, `
			SELECT (SELECT min(position) FROM log_backlog) IS NOT NULL OR checkpoint <> $1 OR home <> `+databaseIDSQL+` FROM log_head`, s.last).Scan(&due)
		if err != nil {
			return fmt.Errorf("look for unlogged versions: %w", err)
		}
		if !due {
			return nil
		}
		h, err := s.commit(ctx)
		if errors.Is(err, postgres.ErrChanged) {
			continue
		}
		if err != nil {
			return fmt.Errorf("append to the history log: %w", err)
		}
		// Only the next process reads the file, so a failure to write it does not stop the log.
		s.last = h.signed
		jobs.Failed(ctx, "log_checkpoint", s.keys.write(h.identity, ".checkpoint", h.signed))
	}
}

// commit advances the log. After a failover it waits to learn whether anything was lost.
func (s *Sequencer) commit(ctx context.Context) (h *head, _ error) {
	state, err := s.witness.Decided(ctx)
	if err != nil {
		return nil, err
	}
	err = pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) (err error) {
		if h, err = lockHead(ctx, tx); err != nil {
			return err
		}
		if err := s.witness.Send(ctx, tx, state, new(pgx.Batch)); err != nil {
			return err
		}
		return s.advance(ctx, tx, h)
	})
	if err != nil || h.Size == 0 {
		return h, err
	}
	return h, s.witness.Remember(state, `SELECT FROM log_entries WHERE index = $1`, h.Size-1)
}

// advance declares a loss before it appends anything. Auditors may hold the
// checkpoints that were lost, and signing other entries in the same epoch would fork the log.
func (s *Sequencer) advance(ctx context.Context, tx pgx.Tx, h *head) error {
	key, err := s.keys.find(h.identity)
	if err != nil {
		return err
	}
	earlier, _ := logformat.OpenCheckpoint(s.last, h.publicKey) // a checkpoint under a replaced key is ignored
	lost, err := h.lostEntriesOf(ctx, tx, earlier)
	switch {
	case err != nil:
	case h.restored:
		_, err = h.declare(ctx, tx, key, "The database was restored from a dump or a backup, or may have lost entries in a failover.")
	case lost:
		_, err = h.declare(ctx, tx, key, "The database lost entries that had been signed.")
	default:
		err = h.appendBacklog(ctx, tx, key)
	}
	return err
}

func (h *head) appendBacklog(ctx context.Context, tx pgx.Tx, key signingKey) error {
	// A listing's next version is made only after its last has committed, so
	// the order of positions keeps each listing's versions in order.
	rows, _ := tx.Query(ctx, `
		WITH taken AS (
			DELETE FROM log_backlog
			WHERE position = ANY (ARRAY(SELECT position FROM log_backlog ORDER BY position LIMIT $1))
			RETURNING *
		), numbered AS (
			SELECT $2::bigint + row_number() OVER (ORDER BY position) - 1 AS index, * FROM taken
		), entered AS (
			INSERT INTO log_entries (index, listing_id, version) SELECT index, listing_id, version FROM numbered
		)
		SELECT leaf_hash FROM numbered ORDER BY index`, batchSize, h.Size)
	leaves, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (leaf logformat.Hash, err error) {
		var hash []byte
		err = row.Scan(&hash)
		copy(leaf[:], hash)
		return leaf, err
	})
	if err != nil || len(leaves) == 0 {
		return err
	}
	return h.extend(ctx, tx, key, leaves)
}
