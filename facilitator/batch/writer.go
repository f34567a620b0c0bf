package batch

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	changesPerCommit = 256
	commitTimeout    = 5 * time.Second
)

// A change is one request's, or the keeper's, business with one channel.
type change struct {
	channel channel.Channel
	reading *reading // applied first, if there is one
	attempt *attempt // nil for the keeper
	// rule may be nil. It runs on the writer's goroutine, and its edits count only if submit returns nil.
	rule func(*entry) error

	waiting context.Context // once this ends, the change is not begun
	done    chan error
}

// A writer makes every change to a network's channels on this replica. Whatever has arrived while it was busy
// goes into its next database transaction, which takes two round trips and one flush to disk. So a lone
// call waits for nothing, and parallel calls on one channel do not each wait for the commit of the last.
type writer struct {
	network stellar.Network
	pool    *pgxpool.Pool
	witness *postgres.Witness
	now     func() time.Time
	arrived chan []*change
	stopped chan struct{}
}

func newWriter(network stellar.Network, pool *pgxpool.Pool, witness *postgres.Witness, now func() time.Time) *writer {
	return &writer{network: network, pool: pool, witness: witness, now: now, arrived: make(chan []*change), stopped: make(chan struct{})}
}

var errStopped = errors.New("the facilitator is stopping")

// submit commits changes together, and returns their rules' refusals. After any other error they may or may not
// have been committed. Only the writer ends the wait for a change that it has taken, since it may be committing it.
func (w *writer) submit(ctx context.Context, changes ...*change) error {
	for _, c := range changes {
		c.waiting, c.done = ctx, make(chan error, 1)
	}
	select {
	case w.arrived <- changes:
	case <-ctx.Done():
		return ctx.Err()
	case <-w.stopped:
		return errStopped
	}
	var first error
	for _, c := range changes {
		if err := <-c.done; first == nil {
			first = err
		}
	}
	return first
}

func (w *writer) run(ctx context.Context) {
	defer close(w.stopped)
	for {
		var changes []*change
		select {
		case <-ctx.Done():
			return
		case changes = <-w.arrived:
		}
		for more := true; more && len(changes) < changesPerCommit; {
			select {
			case others := <-w.arrived:
				changes = append(changes, others...)
			default:
				more = false
			}
		}
		refusals, err := w.commit(ctx, changes)
		for i, c := range changes {
			if err != nil {
				c.done <- fmt.Errorf("write payment channels: %w", err)
			} else {
				c.done <- refusals[i]
			}
		}
	}
}

func (w *writer) commit(ctx context.Context, changes []*change) (refusals []error, err error) {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	state, err := w.witness.Decided(ctx)
	if err != nil {
		return nil, err
	}
	conn, err := w.pool.Acquire(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Release() // After an error this closes a connection that is still in a transaction.

	// BEGIN and COMMIT travel with the other statements, which pgx.Tx does not allow.
	var reads pgx.Batch
	reads.Queue(`BEGIN`)
	m := moment{w.now(), state.LostAt}
	rows := lockAndRead(&reads, w.network, changes, m)
	if err := w.witness.Send(ctx, conn, state, &reads); err != nil {
		return nil, err
	}
	refusals = make([]error, len(changes))
	for i, c := range changes {
		if refusals[i] = c.waiting.Err(); refusals[i] == nil {
			refusals[i] = rows.apply(c, m)
		}
	}
	writes := rows.save()
	writes.Queue(`COMMIT`)
	if err := conn.SendBatch(ctx, writes).Close(); err != nil {
		return nil, err
	}
	rows.report()
	// No one of them stands for the rest: a repeat's row is from an earlier commit.
	for _, t := range rows.successes {
		if err := w.witness.Remember(state, stillCollected, t.channel.ID[:], t.Voucher.CallID[:], t.token); err != nil {
			return nil, err
		}
	}
	return refusals, nil
}
