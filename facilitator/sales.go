package facilitator

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A SalesQuery asks for the settled payments of one asset to one account, including its muxed forms.
type SalesQuery struct {
	Network, Asset, Recipient string
	// Since leaves out the payments that were claimed before it.
	Since time.Time
}

// SalesTo returns the ids of the payments that match, oldest first, for LoadSale.
//
// It also returns where the next query can start: the claim time of the oldest matching payment that
// is still pending, or else the present. Start somewhat earlier than that. A claim is dated by its
// replica's clock before it commits, and one that a failover lost is written again with its first date.
func SalesTo(ctx context.Context, pool *pgxpool.Pool, q SalesQuery) (settled []uuid.UUID, next time.Time, err error) {
	// A version 7 id starts with its time in milliseconds.
	var first, id uuid.UUID
	binary.BigEndian.PutUint64(first[:], uint64(max(q.Since.UnixMilli(), 0))<<16)
	next = time.Now()
	var pending bool
	rows, _ := pool.Query(ctx, `
		SELECT id, state = 'pending' FROM settlements
		WHERE recipient = $1 AND network = $2 AND uuid_send(id) >= uuid_send($3) AND asset = $4 AND state <> 'failed'
		ORDER BY uuid_send(id)`, q.Recipient, q.Network, first, q.Asset)
	_, err = pgx.ForEachRow(rows, []any{&id, &pending}, func() error {
		if !pending {
			settled = append(settled, id)
		} else if claimed := time.Unix(id.Time().UnixTime()); claimed.Before(next) {
			next = claimed
		}
		return nil
	})
	if err != nil {
		return nil, q.Since, fmt.Errorf("list the payments to %s: %w", q.Recipient, err)
	}
	return settled, next, nil
}
