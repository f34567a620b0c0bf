package facilitator

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
)

// A Bill is what one API key used in some days.
type Bill struct {
	access.Key
	Subject string `json:"subject"`
	Settled int64  `json:"settledPayments"`
	Failed  int64  `json:"failedPayments"` // sent, and did not land
	Fees    int64  `json:"reservedFeeStroops"`
	// VoucherCalls is left for the caller to fill, since the books keep them.
	VoucherCalls int64 `json:"voucherCalls"`
}

// Bills returns every key's use from the first UTC day through the last. A payment counts on the day that it was sent.
func Bills(ctx context.Context, pool *pgxpool.Pool, first, last time.Time) ([]Bill, error) {
	keys, err := access.ListKeys(ctx, pool)
	if err != nil {
		return nil, err
	}
	payments, err := store.Store{Pool: pool}.CountByKey(ctx, first, last)
	if err != nil {
		return nil, err
	}
	fees, err := sponsor.FeesByKey(ctx, pool, first, last)
	if err != nil {
		return nil, err
	}
	bills := make([]Bill, len(keys))
	for i, key := range keys {
		subject := key.Subject()
		bills[i] = Bill{Key: key, Subject: subject, Settled: payments[subject].Settled, Failed: payments[subject].Failed, Fees: fees[subject]}
	}
	return bills, nil
}
