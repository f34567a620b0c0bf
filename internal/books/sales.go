package books

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/signin"
)

// saleColumns are in the order of a Sale's fields.
const saleColumns = `id, settled_at, state, scheme, payer, pay_to, asset, amount, calls, forfeited, transaction_hash, operation, resource, route, named_by`

// isNotCollected is the condition of the index sales_not_collected.
const isNotCollected = `state IN ('uncollected', 'closed', 'withheld')`

// A query selects some of one seller's sales.
type query struct {
	seller signin.Identity
	period
	notCollected bool
}

// A cursor is the place of a sale in the books. The zero value is before the newest.
type cursor struct {
	time time.Time
	id   uuid.UUID
}

func cursorOf(sale Sale) cursor { return cursor{sale.Time, sale.ID} }

func (c cursor) String() string { return fmt.Sprintf("%d_%s", c.time.UnixMicro(), c.id) }

func parseCursor(text string) (cursor, bool) {
	timeText, idText, _ := strings.Cut(text, "_")
	micros, timeErr := strconv.ParseUint(timeText, 10, 56)
	id, idErr := uuid.Parse(idText)
	return cursor{time.UnixMicro(int64(micros)), id}, timeErr == nil && idErr == nil
}

// sales returns up to limit sales that follow a cursor, newest first.
func (b *Books) sales(ctx context.Context, q query, after cursor, limit int) ([]Sale, error) {
	if after.time.IsZero() || !after.time.Before(q.end) {
		after = cursor{time: q.end}
	}
	var filter string
	if q.notCollected {
		filter = `AND ` + isNotCollected
	}
	// The order is that of the primary key. sales_age also gives it, but only by reading every seller's sales.
	rows, _ := b.Pool.Query(ctx, `
		SELECT `+saleColumns+` FROM sales
		WHERE seller = $1 AND network = $2 AND settled_at >= $3 AND (settled_at, id) < ($4, $5) `+filter+`
		ORDER BY settled_at DESC, id DESC LIMIT $6`, q.seller.Subject(), q.seller.Network, q.start, after.time, after.id, limit)
	sales, err := pgx.CollectRows(rows, scanSale)
	if err != nil {
		return nil, fmt.Errorf("read sales: %w", err)
	}
	return sales, nil
}

func scanSale(row pgx.CollectableRow) (s Sale, err error) {
	err = row.Scan((*[16]byte)(&s.ID), &s.Time, &s.State, &s.Scheme, &s.Payer, &s.PayTo, &s.Asset, &s.Amount, &s.Calls, &s.Forfeited,
		&s.Transaction, &s.Operation, &s.Resource, &s.Route, &s.NamedBy)
	s.Time = s.Time.UTC()
	return s, err
}

func (b *Books) heading(q query) Heading {
	h := Heading{
		Seller: q.seller.Subject(), Network: q.seller.Network, Assets: Assets{},
		Since: q.start.Format(time.DateOnly), Until: q.end.Add(-day).Format(time.DateOnly),
	}
	for _, asset := range b.Assets[h.Network] {
		h.Assets[asset.Contract] = Asset{asset.Symbol, uint8(asset.Decimals)}
	}
	return h
}
