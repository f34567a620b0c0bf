package facilitator

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/postgres"
)

// The reasons why a payment cannot be closed.
var (
	ErrCollected = errors.New("its success has been collected")
	ErrWithheld  = errors.New("its success may have been collected in commits that were lost")
	ErrReserved  = errors.New("its success is still reserved for its idempotency key")
)

// ClosePayment makes sure that a settled payment's success has never been collected and never will be, so that
// its seller can refund it. It may be repeated. It returns ErrNotFound, or one of the reasons why it cannot.
func (f *Facilitator) ClosePayment(ctx context.Context, network string, id uuid.UUID) error {
	n := f.network(network)
	if n == nil {
		return ErrNotFound
	}
	for {
		// Each try decides afresh, from what the database still holds.
		if err := n.collector.close(ctx, id); !errors.Is(err, postgres.ErrChanged) {
			return err
		}
	}
}

// close competes for the success as a caller of Settle does, so a failover that loses the closing is noticed too.
func (c *collector) close(ctx context.Context, id uuid.UUID) error {
	state, err := c.witness.Decided(ctx)
	if err != nil {
		return err
	}
	record, err := c.closable(ctx, id)
	if err != nil {
		return err
	}
	if !record.Closed {
		atRisk, err := c.wasCollectableBefore(ctx, record, []byte("no key"), state.LostAt)
		if err == nil && atRisk {
			_, err = c.store.Withhold(ctx, id, record.Collector)
		}
		if err != nil || atRisk {
			return cmp.Or(err, ErrWithheld)
		}
	}

	var batch pgx.Batch
	closed := store.Close(&batch, id)
	if err := c.witness.Send(ctx, c.store.Pool, state, &batch); err != nil {
		return err
	}
	if !*closed {
		// A caller has just collected it, or else the database's clock is behind ours.
		_, err := c.closable(ctx, id)
		return cmp.Or(err, ErrReserved)
	}
	return c.witness.Remember(state, store.StillClosed, id)
}

// closable returns a payment, or why its record rules out closing it.
func (c *collector) closable(ctx context.Context, id uuid.UUID) (*store.Payment, error) {
	switch record, err := c.store.Get(ctx, id); {
	case record == nil || record.State != store.Settled:
		return nil, cmp.Or(err, ErrNotFound)
	case record.IsWithheld():
		return nil, ErrWithheld
	case record.Collected && !record.Closed:
		return nil, ErrCollected
	case record.Collector != nil && time.Since(*record.FinishedAt) < store.ReservedFor:
		return nil, ErrReserved
	default:
		return record, nil
	}
}
