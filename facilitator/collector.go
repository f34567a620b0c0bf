package facilitator

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// These two may run past a call's deadline.
	catalogGrace      = 400 * time.Millisecond
	minCollectTimeout = 1500 * time.Millisecond
	// repairTimeout is how long a write that no caller waits for is retried. It outlasts a failover.
	repairTimeout = 10 * time.Minute
)

// A collector gives each settled payment's one success to one caller.
type collector struct {
	store     store.Store
	witness   *postgres.Witness
	rpc       *stellarrpc.Client
	catalog   safeCatalog
	headStart time.Duration

	// undelivered maps a payment's id to a token, as a string, that may have collected it for a caller who was never told.
	undelivered sync.Map
	closeTime   knownCloseTime
}

func newCollector(c NetworkConfig, catalog safeCatalog) *collector {
	return &collector{store: store.Store{Pool: c.Pool}, witness: postgres.NewWitness(c.Pool), rpc: c.RPC, catalog: catalog, headStart: c.HeadStart}
}

// collect gives a success to this call, unless another has had it. Taking it is
// the last step before the answer, so that a crash is unlikely to lose it.
func (c *collector) collect(ctx context.Context, call *settleCall, record *store.Payment, order precedence) result {
	if order == never {
		return alreadySettled(record.TransactionHash)
	}
	success := result{transaction: record.TransactionHash}
	if !record.Collected {
		if !c.awaitTurn(ctx, record, order, call.deadline) {
			return pending(record.TransactionHash)
		}
		cataloging, cancel := context.WithDeadline(ctx, call.deadline.Add(catalogGrace))
		success.extensions = c.catalog.header(cataloging, Catalog.Record, SaleOf(record))
		cancel()
	}
	if ctx.Err() != nil {
		return pending(record.TransactionHash)
	}

	var taken store.Collection
	var asked, retried, callerLeft bool
	// Giving up could leave the success taken and nobody told, so this uses all the time that the caller has.
	err := retry.Within(context.WithoutCancel(ctx), max(minCollectTimeout, time.Until(call.deadline)), func(limited context.Context) error {
		state, err := c.witness.State(limited)
		if err == nil {
			err = c.checkCollectable(limited, state, record, call.token)
		}
		if err != nil {
			return err
		}
		asked = true
		taken, err = c.take(limited, state, record.ID, call.token)
		if callerLeft = ctx.Err() != nil; err == nil && taken.Granted && !callerLeft {
			err = c.witness.Remember(state, store.StillCollected, record.ID, call.token)
		}
		retried = retried || err != nil
		return err
	})
	switch {
	case errors.Is(err, errWithheld):
		return c.withhold(ctx, record, call.token)
	case err != nil || taken.Granted && callerLeft:
		unfinished := pending(record.TransactionHash)
		if !call.hasIdempotencyKey {
			c.undo(context.WithoutCancel(ctx), record.ID, call.token)
		} else if asked {
			// The key gets the success again, but perhaps as a repeat, which its seller must not put down to another replica.
			unfinished.extensions = inDoubtHeader
		}
		return unfinished
	case !taken.Settled:
		return pending(record.TransactionHash)
	case !taken.Granted:
		return alreadySettled(record.TransactionHash)
	case taken.Repeat && !retried:
		success.repeat, success.extensions = true, repeatHeader(record.SettledBy())
	}
	return success
}

// awaitTurn lets calls of a higher precedence go first. It reports false if the deadline comes sooner.
func (c *collector) awaitTurn(ctx context.Context, record *store.Payment, order precedence, deadline time.Time) bool {
	// The database's clock dated the success, and may be ahead of ours.
	wait := time.Duration(order)*c.headStart - max(time.Since(*record.FinishedAt), 0)
	if wait <= 0 {
		return true
	}
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	return retry.Sleep(ctx, wait) == nil
}

// take asks for the success, provided that the database is still in the state that was checked.
func (c *collector) take(ctx context.Context, state postgres.State, id uuid.UUID, token []byte) (store.Collection, error) {
	// A stock seller repeats a pending call at once, and must not find its own earlier call in the way.
	if earlier, ok := c.undelivered.Load(id); ok {
		if err := c.uncollect(ctx, id, earlier.(string)); err != nil {
			return store.Collection{}, err
		}
	}
	var batch pgx.Batch
	taken := store.Collect(&batch, id, token)
	err := c.witness.Send(ctx, c.store.Pool, state, &batch)
	return *taken, err
}

// undo frees, in the background, a success that this token may have taken for a caller who will not be told.
func (c *collector) undo(ctx context.Context, id uuid.UUID, token []byte) {
	c.undelivered.LoadOrStore(id, string(token))
	go func() {
		defer c.undelivered.CompareAndDelete(id, string(token))
		jobs.Failed(ctx, "settlement", retry.Within(ctx, repairTimeout, func(ctx context.Context) error { return c.uncollect(ctx, id, string(token)) }))
	}()
}

func (c *collector) uncollect(ctx context.Context, id uuid.UUID, token string) error {
	err := c.store.Uncollect(ctx, id, []byte(token))
	if err == nil {
		c.undelivered.CompareAndDelete(id, token)
	}
	return err
}

func alreadySettled(transaction string) result {
	refusal := scheme.Refuse(x402.CodeAlreadySettled, "This payment has settled, and its one success belongs to another call, or its seller has closed it.")
	return result{refusal: refusal, transaction: transaction, repeat: true}
}

var inDoubtHeader, _ = x402.EncodeHeader(map[string]any{"souk": map[string]any{"settlement": map[string]any{"inDoubt": true}}})

func repeatHeader(settledBy string) string {
	header, _ := x402.EncodeHeader(map[string]any{
		"souk": map[string]any{"settlement": map[string]any{"repeat": true, "settledBy": settledBy}},
	})
	return header
}
