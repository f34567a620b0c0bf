package bazaar

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

const rememberedRepeats = 16384

// A repeat holds for as long as the listing stays at this version.
type repeat struct {
	listing uuid.UUID
	version int
	header  string
}

// noteRepeat spares most payments a job, and calls otherwise for the rest. When all that a sale
// does is to add one to a count, the row that says so is as durable, and far cheaper.
func (c *Catalog) noteRepeat(batch *pgx.Batch, p proposal, otherwise func()) {
	known, ok := c.repeats.Get(p.key())
	if !ok {
		otherwise()
		return
	}
	batch.Queue(`
		INSERT INTO catalog_sales (network, transaction, identity, listing_id, code, settled_at, uncounted)
		SELECT network, $3, identity, id, $4, $5, true FROM listings WHERE id = $1 AND version = $2
		ON CONFLICT DO NOTHING`,
		[16]byte(known.listing), known.version, p.sale.Transaction, string(CodeRecorded), p.sale.SettledAt,
	).Exec(func(tag pgconn.CommandTag) error {
		if tag.RowsAffected() == 0 {
			otherwise()
		} else {
			c.noted.Add(p.sale.ID, known.header)
		}
		return nil
	})
}

// tallyGather is time enough for the other requests that the same ledger has just woken to join.
const tallyGather = 2 * time.Millisecond

// tallies lets the sales of one ledger share a single update of each listing's count.
type tallies struct {
	turn    chan struct{}
	started atomic.Int64
	// finished numbers the last tally that succeeded. Whoever has the turn owns it.
	finished int64
}

// tally returns once every repeat sale committed before the call is in its listing's count.
func (c *Catalog) tally(ctx context.Context) error {
	t := &c.tallies
	before := t.started.Load()
	select {
	case t.turn <- struct{}{}:
		defer func() { <-t.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if t.finished > before {
		return nil
	}
	time.Sleep(tallyGather)
	number := t.started.Add(1)

	var batch pgx.Batch
	// A tally lost in a crash leaves its sales uncounted, and the next one finds them.
	batch.Queue(`SELECT set_config('synchronous_commit', 'off', true)`)
	batch.Queue(`
		WITH locked AS (
			SELECT id FROM listings WHERE id = ANY (ARRAY(SELECT DISTINCT listing_id FROM catalog_sales WHERE uncounted))
			ORDER BY id FOR NO KEY UPDATE
		), counted AS (
			UPDATE catalog_sales SET uncounted = false WHERE uncounted AND listing_id = ANY (ARRAY(SELECT id FROM locked))
			RETURNING listing_id, settled_at
		)
		UPDATE listings SET settlements = settlements + sales, last_settled = greatest(last_settled, latest), changed = pg_current_xact_id()
		FROM (SELECT listing_id, count(*) AS sales, max(settled_at) AS latest FROM counted GROUP BY listing_id) sums
		WHERE id = listing_id`)
	if err := c.pool.SendBatch(ctx, &batch).Close(); err != nil {
		return fmt.Errorf("count repeat sales: %w", err)
	}
	t.finished = number
	return nil
}
