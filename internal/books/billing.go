package books

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/sdk/x402"
)

// VoucherCalls counts the calls that an API key charged to payment channels, from the first UTC day through the last.
// A call counts on the day that it was redeemed or forfeited, and until then as today's.
func VoucherCalls(ctx context.Context, pool *pgxpool.Pool, network, subject string, first, last time.Time) (calls int64, err error) {
	err = pool.QueryRow(ctx, `
		SELECT coalesce(sum(calls), 0)::bigint FROM (
		    SELECT calls, settled_at FROM sales WHERE seller = $1 AND network = $2 AND scheme = $3
		    UNION ALL
		    SELECT calls, now() FROM channel_sales WHERE subject = $1 AND state = 'earned' AND amount > 0
		) AS charged WHERE settled_at >= $4 AND settled_at < $5`, subject, network, x402.SchemeBatch, first, last.AddDate(0, 0, 1)).Scan(&calls)
	if err != nil {
		return 0, fmt.Errorf("count a key's voucher calls: %w", err)
	}
	return calls, nil
}
