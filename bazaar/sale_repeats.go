package bazaar

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/sdk/x402"
)

const rememberedRepeats = 16384

// A repeat holds for as long as the listing stays at this version.
type repeat struct {
	listing uuid.UUID
	version int
	header  string
}

// A repeatSale is a sale that is expected to be a repeat.
type repeatSale struct {
	x402.Sale
	*repeat
}

// noteRepeats spares most payments a job, and returns those that still need one. When all that
// a sale does is to add one to a count, the row that says so is as durable, and far cheaper.
func (c *Catalog) noteRepeats(ctx context.Context, tx pgx.Tx, sales []repeatSale) (others []x402.Sale, _ error) {
	if len(sales) == 0 {
		return nil, nil
	}
	var (
		transactions []string
		listings     [][16]byte
		versions     []int
		times        []time.Time
	)
	for _, s := range sales {
		transactions, times = append(transactions, s.Transaction), append(times, s.SettledAt)
		listings, versions = append(listings, s.listing), append(versions, s.version)
	}
	rows, _ := tx.Query(ctx, `
		INSERT INTO catalog_sales (network, transaction, identity, listing_id, code, settled_at, uncounted)
		SELECT network, transaction, identity, listing, $5, settled_at, true
		FROM unnest($1::text[], $2::uuid[], $3::integer[], $4::timestamptz[]) s (transaction, listing, version, settled_at),
		     LATERAL (SELECT network, identity FROM listings l WHERE (l.id, l.version) = (s.listing, s.version) LIMIT 1) l
		ON CONFLICT DO NOTHING RETURNING transaction, listing_id`, transactions, listings, versions, times, string(CodeRecorded))
	var (
		transaction string
		listing     [16]byte
		noted       = map[string]uuid.UUID{}
	)
	if _, err := pgx.ForEachRow(rows, []any{&transaction, &listing}, func() error { noted[transaction] = listing; return nil }); err != nil {
		return nil, fmt.Errorf("note repeat sales: %w", err)
	}
	for _, s := range sales {
		if noted[s.Transaction] == s.listing {
			c.noted.Add(s.ID, s.header)
		} else {
			others = append(others, s.Sale)
		}
	}
	return others, nil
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
