package facilitator

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/sdk/x402"
)

// These two come on top of the longest wait for a ledger.
const (
	catalogGrace    = 400 * time.Millisecond
	collectPatience = 1500 * time.Millisecond
)

// putBackPatience outlasts a database's failover.
const putBackPatience = 10 * time.Minute

// awaitTurn lets those of a better rank go first. It reports false if the call must be answered before then.
func (n *network) awaitTurn(ctx context.Context, r *record, c collector, turn rank) bool {
	// The database's clock dated the success, and may be ahead of ours.
	wait := time.Duration(turn)*n.config.HeadStart - max(time.Since(r.sale.SettledAt), 0)
	if wait <= 0 {
		return true
	}
	ctx, cancel := context.WithDeadline(ctx, c.deadline)
	defer cancel()
	select {
	case <-ctx.Done():
		return false
	case <-time.After(wait):
		return true
	}
}

// handOut gives a success to this caller, unless another has had it. Collecting
// is the last step before the answer, so that a crash is unlikely to lose it.
func (n *network) handOut(ctx context.Context, r *record, c collector, turn rank) answer {
	if turn == barred {
		return alreadySettled(r)
	}
	a := answer{transaction: r.sale.Transaction}
	if !r.collected {
		if !n.awaitTurn(ctx, r, c, turn) {
			return pending(a.transaction)
		}
		cataloging, cancel := context.WithDeadline(ctx, c.deadline.Add(catalogGrace))
		a.extensions = n.askCatalog(cataloging, Catalog.Record, r.sale)
		cancel()
	}
	if ctx.Err() != nil {
		return pending(a.transaction)
	}

	var ours, before, doubtful, unheard bool
	// Giving up may leave the success taken and untold, so use all the time that the caller has.
	err := persist(context.WithoutCancel(ctx), max(collectPatience, time.Until(c.deadline)), func(limited context.Context) error {
		state, err := n.witness.State(limited)
		if err == nil {
			err = n.checkCollectable(limited, state, r, c.token)
		}
		if err != nil {
			return err
		}
		ours, before, err = n.collect(limited, state, r.sale.ID, c.token)
		if unheard = ctx.Err() != nil; err == nil && ours && !unheard {
			err = n.witness.Remember(state, `SELECT FROM settlements WHERE id = $1 AND collector = $2 AND collected_at IS NOT NULL`, r.sale.ID, c.token)
		}
		doubtful = doubtful || err != nil
		return err
	})
	switch {
	case errors.Is(err, errWithheld):
		return n.withhold(ctx, r, c.token)
	case errors.Is(err, errUnsettled):
		return pending(a.transaction)
	case err != nil || ours && unheard:
		// Nobody hears this answer. A seller with a key needs no help to get it again.
		if !c.keyed {
			n.disown(context.WithoutCancel(ctx), r.sale.ID, c.token)
		}
		return pending(a.transaction)
	case !ours:
		return alreadySettled(r)
	case before && !doubtful:
		a.repeat, a.extensions = true, repeatHeader(r)
	}
	return a
}

func alreadySettled(r *record) answer {
	refusal := rules.Refuse(CodeAlreadySettled, "This payment has settled, and its one success belongs to another call.")
	return answer{refusal: refusal, transaction: r.sale.Transaction, repeat: true}
}

// errUnsettled is a refusal so that it is not retried.
var errUnsettled = rules.Refuse(CodePending, "The database has lost the record of this payment's landing.")

// collect takes a settlement's one success. It reports whether this token holds
// it, and whether it did already.
func (n *network) collect(ctx context.Context, state postgres.State, id uuid.UUID, token []byte) (ours, before bool, err error) {
	// A stock seller repeats a pending call at once, and must not find its own earlier call in the way.
	if untold, ok := n.untold.Load(id); ok {
		if err := n.putBack(ctx, id, untold.(string)); err != nil {
			return false, false, err
		}
	}
	var settled bool
	var batch pgx.Batch
	batch.Queue(`
		WITH taken AS (
			UPDATE settlements SET collector = $2, collected_at = coalesce(collected_at, now())
			WHERE id = $1 AND state = 'settled' AND (collector = $2 OR collector IS NULL AND collected_at IS NULL)
			RETURNING collected_at <> now() AS before)
		SELECT count(*) > 0, coalesce(bool_or(before), false), count(*) > 0 OR EXISTS (SELECT FROM settlements WHERE id = $1 AND state = 'settled')
		FROM taken`, id, token).QueryRow(func(row pgx.Row) error { return row.Scan(&ours, &before, &settled) })
	if err := n.witness.Send(ctx, n.pool, state, &batch); err != nil {
		return false, false, err
	}
	if !settled {
		return false, false, errUnsettled
	}
	return ours, before, nil
}

// disown has a success put back that may have been taken under this token, and was never passed on.
func (n *network) disown(ctx context.Context, id uuid.UUID, token []byte) {
	n.untold.LoadOrStore(id, string(token))
	go func() {
		defer n.untold.CompareAndDelete(id, string(token))
		jobs.Failed(ctx, "settlement", persist(ctx, putBackPatience, func(ctx context.Context) error { return n.putBack(ctx, id, string(token)) }))
	}()
}

// putBack locks the row whoever holds it, so that it comes after a collect that has yet to commit.
func (n *network) putBack(ctx context.Context, id uuid.UUID, token string) error {
	_, err := n.pool.Exec(ctx, `
		UPDATE settlements SET collector = nullif(collector, $2), collected_at = CASE WHEN collector = $2 THEN NULL ELSE collected_at END
		WHERE id = $1`, id, []byte(token))
	if err == nil {
		n.untold.CompareAndDelete(id, token)
	}
	return err
}

func repeatHeader(r *record) string {
	header, _ := x402.EncodeHeader(map[string]any{
		"souk": map[string]any{"settlement": map[string]any{"repeat": true, "settledBy": settledBy(r.sale.Transaction, r.submitted)}},
	})
	return header
}
