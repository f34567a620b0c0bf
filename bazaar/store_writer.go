package bazaar

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
)

const (
	stepsPerRound = 64
	roundTimeout  = 30 * time.Second
)

// A step is one change to one listing, which is found by its id or else its identity.
type step struct {
	id       uuid.UUID
	identity []byte
	// admits is set if the step may add a listing, confirm one for the first time, or give one to another account.
	admits bool
	// read, if set, queues what to learn once the listing is locked.
	read func(*pgx.Batch)
	// decide gets an entry whose version is zero if there is no such listing. An error rolls the
	// round back, and each of its steps is then read and decided again in a round of its own.
	decide func(ctx context.Context, r *round, e *entry) error

	done chan error
}

// A writer commits the steps that are waiting in one transaction. A ledger brings hundreds
// at once, which would otherwise queue for the same locks with a flush of the log each.
type writer struct {
	catalog *Catalog
	network string

	mu      sync.Mutex
	waiting []*step
	working bool
}

// do returns once the step is committed. If ctx ends first, the step may still run.
func (w *writer) do(ctx context.Context, s *step) error {
	s.done = make(chan error, 1)
	w.mu.Lock()
	if w.waiting = append(w.waiting, s); !w.working {
		w.working = true
		go w.work(context.WithoutCancel(ctx))
	}
	w.mu.Unlock()

	select {
	case err := <-s.done:
		return err
	case <-ctx.Done():
		w.mu.Lock()
		defer w.mu.Unlock()
		w.waiting = slices.DeleteFunc(w.waiting, func(other *step) bool { return other == s })
		return ctx.Err()
	}
}

// changeByID serves a caller that has only an id from outside. If decide
// refuses, it must leave the entry as it was, and its error is returned.
func (c *Catalog) changeByID(ctx context.Context, id uuid.UUID, decide func(e *entry, now time.Time) error) error {
	var network string
	if err := c.pool.QueryRow(ctx, `SELECT network FROM listings WHERE id = $1`, id).Scan(&network); errors.Is(err, pgx.ErrNoRows) {
		return ErrNotFound
	} else if err != nil {
		return fmt.Errorf("find listing %s: %w", id, err)
	}
	var refusal error
	err := c.lanes[network].changes.do(ctx, &step{id: id, decide: func(_ context.Context, r *round, e *entry) error {
		if refusal = decide(e, r.now); refusal != nil {
			return nil //nolint:nilerr // A refusal is no reason to roll back the other steps.
		}
		return r.save(e)
	}})
	if err != nil {
		return err
	}
	return refusal
}

func (w *writer) work(ctx context.Context) {
	for steps := w.take(); len(steps) > 0; steps = w.take() {
		together := w.commit(ctx, steps...)
		for _, s := range steps {
			if together != nil && len(steps) > 1 {
				s.done <- w.commit(ctx, s)
			} else {
				s.done <- together
			}
		}
	}
}

// take leaves a second step on the same id for a later round, since what it reads may depend on the first.
func (w *writer) take() (steps []*step) {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := map[uuid.UUID]bool{}
	w.waiting = slices.DeleteFunc(w.waiting, func(s *step) bool {
		if len(steps) == stepsPerRound || taken[s.id] {
			return false
		}
		steps, taken[s.id] = append(steps, s), s.id != uuid.Nil
		return true
	})
	w.working = len(steps) > 0
	return steps
}

func (w *writer) commit(ctx context.Context, steps ...*step) (err error) {
	// Nothing above this goroutine would catch a panic, and metadata must never stop payments.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("cataloging panicked: %v", cause)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	return w.catalog.inRound(ctx, func(r *round) error {
		if slices.ContainsFunc(steps, func(s *step) bool { return s.admits }) {
			queueAdmissionLock(&r.batch, w.network)
		}
		return r.run(ctx, steps)
	})
}

// A round is one transaction. Its writes wait in the batch until something has to be read, or it ends.
type round struct {
	catalog *Catalog
	tx      pgx.Tx
	batch   pgx.Batch
	now     time.Time

	// unsaved are the entries with changes that are not in the batch yet.
	unsaved []*entry
	// sales holds what the round did with each transaction, and confirmed the hour's first confirmations once counted.
	sales     map[string]*earlierSale
	confirmed *int

	causes       []Cause
	notify       bool
	newJobs      []river.InsertManyParams
	needlessJobs []int64
}

func (c *Catalog) inRound(ctx context.Context, work func(*round) error) error {
	r := round{catalog: c, sales: map[string]*earlierSale{}}
	err := pgx.BeginFunc(ctx, c.pool, func(tx pgx.Tx) error {
		r.tx = tx
		if err := work(&r); err != nil {
			return err
		}
		return r.finish(ctx)
	})
	if err != nil {
		return err
	}
	for _, cause := range r.causes {
		versionsMade.WithLabelValues(string(cause)).Inc()
	}
	return nil
}

// send runs what is in the batch.
func (r *round) send(ctx context.Context) error {
	batch := r.batch
	if r.batch = (pgx.Batch{}); batch.Len() == 0 {
		return nil
	}
	return r.tx.SendBatch(ctx, &batch).Close()
}

// query reads one row, which shows all that the round has written.
func (r *round) query(ctx context.Context, sql string, args []any, columns ...any) error {
	r.batch.Queue(sql, args...).QueryRow(func(row pgx.Row) error { return row.Scan(columns...) })
	return r.send(ctx)
}

// run locks and reads for all the steps at once, then lets each decide in turn.
func (r *round) run(ctx context.Context, steps []*step) error {
	entries := queueLocks(&r.batch, steps)
	for _, s := range steps {
		if s.read != nil {
			s.read(&r.batch)
		}
	}
	if err := r.send(ctx); err != nil {
		return fmt.Errorf("lock listings: %w", err)
	}
	r.now = r.catalog.Now()
	for i, s := range steps {
		if err := s.decide(ctx, r, entries[i]); err != nil {
			return err
		}
	}
	return nil
}

// changeAll locks the listings that meet a condition, and changes each.
func (r *round) changeAll(ctx context.Context, change func(*entry, time.Time) error, where string, args ...any) ([]uuid.UUID, error) {
	rows, _ := r.tx.Query(ctx, `SELECT id FROM listings l WHERE `+where+` ORDER BY id FOR NO KEY UPDATE`, args...)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[uuid.UUID])
	if err != nil || len(ids) == 0 {
		return nil, err
	}
	steps := make([]*step, len(ids))
	for i, id := range ids {
		steps[i] = &step{id: id, decide: func(_ context.Context, r *round, e *entry) error {
			if err := change(e, r.now); err != nil {
				return err
			}
			return r.write(e)
		}}
	}
	return ids, r.run(ctx, steps)
}

// save keeps what the entry's methods decided. A new version is written in its
// turn, for the quotas to see. Anything less waits for the listing's other sales.
func (r *round) save(e *entry) error {
	if len(e.unsaved) > 0 {
		return r.write(e)
	}
	if !slices.Contains(r.unsaved, e) {
		r.unsaved = append(r.unsaved, e)
	}
	return nil
}

func (r *round) write(e *entry) error {
	for _, v := range e.unsaved {
		r.causes = append(r.causes, v.cause)
	}
	r.notify = r.notify || len(e.unsaved) > 0 || e.newFacts != nil
	if e.schedule.jobWanted {
		r.newJobs = append(r.newJobs, river.InsertManyParams{Args: CheckArgs{Listing: e.id, Network: e.network}})
	}
	if e.factsWanted && r.catalog.lanes[e.network].factsJobs.Allow() {
		r.newJobs = append(r.newJobs, river.InsertManyParams{Args: FactsArgs{Network: e.network}})
	}
	e.schedule.jobWanted, e.factsWanted = false, false
	return e.queueWrite(&r.batch)
}

func (r *round) finish(ctx context.Context) (err error) {
	for _, e := range r.unsaved {
		if err := r.write(e); err != nil {
			return err
		}
	}
	if r.notify {
		r.batch.Queue(`SELECT pg_notify('` + ChangesChannel + `', '')`)
	}
	if err := r.send(ctx); err != nil {
		return fmt.Errorf("save listings: %w", err)
	}
	if len(r.newJobs) > 0 {
		_, err = r.catalog.jobs.InsertManyTx(ctx, r.tx, r.newJobs)
	}
	if err == nil && len(r.needlessJobs) > 0 {
		_, err = r.catalog.jobs.JobDeleteManyTx(ctx, r.tx, river.NewJobDeleteManyParams().IDs(r.needlessJobs...).First(len(r.needlessJobs)))
	}
	if err != nil {
		return fmt.Errorf("enqueue work on listings: %w", err)
	}
	return nil
}
