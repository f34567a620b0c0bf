package batch

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/sdk/x402"
)

// LoadSale returns the calls to one resource that a redemption paid for, or facilitator.ErrNotFound. The amount is that
// of the whole transfer to the seller, since an auditor can find no other on the chain. It may pay for other calls too.
func LoadSale(ctx context.Context, pool *pgxpool.Pool, id uuid.UUID) (x402.Sale, error) {
	rows, _ := pool.Query(ctx, `SELECT `+saleColumns+`, transferred::text FROM channel_sales WHERE id = $1 AND transaction_hash IS NOT NULL`, id)
	row, err := pgx.CollectOneRow(rows, pgx.RowToStructByNameLax[struct {
		store.Payment
		Transferred string
	}])
	if errors.Is(err, pgx.ErrNoRows) {
		return x402.Sale{}, facilitator.ErrNotFound
	} else if err != nil {
		return x402.Sale{}, fmt.Errorf("read a payment channel's sale: %w", err)
	}
	row.Amount = row.Transferred
	return facilitator.SaleOf(&row.Payment), nil
}

// ReadChanged is store.ReadChanged for the calls that have been redeemed or forfeited.
func ReadChanged(ctx context.Context, tx pgx.Tx, ids []uuid.UUID) ([]store.Payment, error) {
	rows, _ := tx.Query(ctx, `SELECT `+saleColumns+` FROM channel_sales WHERE id = ANY ($1)`, pgx.QueryExecModeCacheDescribe, ids)
	finished, err := pgx.CollectRows(rows, pgx.RowToStructByNameLax[store.Payment])
	if err != nil {
		return nil, fmt.Errorf("read payment channels' sales: %w", err)
	}
	return finished, nil
}

// Earnings are the calls in one asset that have been charged, and not yet redeemed.
type Earnings struct {
	Asset  string
	Calls  int64
	Amount string
}

// Unredeemed returns the earnings of a seller, which is an account or the subject of an API key.
func Unredeemed(ctx context.Context, pool *pgxpool.Pool, network, seller string) ([]Earnings, error) {
	rows, _ := pool.Query(ctx, `
		SELECT asset, sum(calls)::bigint, sum(amount)::text FROM channel_sales
		WHERE network = $1 AND $2 IN (pay_to, subject) AND state = 'earned' AND amount > 0 GROUP BY asset ORDER BY asset`, network, seller)
	earnings, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Earnings])
	if err != nil {
		return nil, fmt.Errorf("sum unredeemed calls: %w", err)
	}
	return earnings, nil
}
