package books

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/signin"
)

// The reasons why a sale is not closed.
const (
	CodeSaleNotFound  = "sale_not_found"
	CodeSaleCollected = "sale_collected"
	CodeSaleWithheld  = "sale_withheld"
	CodeSaleReserved  = "sale_reserved"
)

var (
	errNotFound  = &httpapi.Error{Status: http.StatusNotFound, Code: CodeSaleNotFound, Reason: "No uncollected sale in your books has this id."}
	errCollected = &httpapi.Error{Status: http.StatusConflict, Code: CodeSaleCollected, Reason: "Its success has been collected, so the buyer may have been served."}
	errWithheld  = &httpapi.Error{
		Status: http.StatusConflict, Code: CodeSaleWithheld,
		Reason: "Nobody can collect it now, but the facilitator has lost data, and it may have been collected before. Check your own records before you refund it.",
	}
)

// close makes sure that a sale was never collected and never will be.
func (b *Books) close(ctx context.Context, seller signin.Identity, id uuid.UUID) (Sale, error) {
	p, err := store.Store{Pool: b.Pool}.Get(ctx, id)
	switch {
	case err != nil:
		return Sale{}, err
	case p == nil:
		return b.closePruned(ctx, seller, id)
	case p.State != store.Settled || p.Network != seller.Network || !b.IsSale(p) || !slices.Contains(sellersOf(p), seller.Subject()):
		return Sale{}, errNotFound
	}
	switch err := b.Payments.ClosePayment(ctx, p.Network, id); {
	case errors.Is(err, facilitator.ErrCollected):
		return Sale{}, errCollected
	case errors.Is(err, facilitator.ErrWithheld):
		return Sale{}, errWithheld
	case errors.Is(err, facilitator.ErrReserved):
		from := p.FinishedAt.Add(store.ReservedFor + time.Second)
		return Sale{}, &httpapi.Error{
			Status: http.StatusConflict, Code: CodeSaleReserved, Retryable: true, RetryAfter: max(time.Until(from), time.Second),
			Reason: "It is kept for a repeat with its Idempotency-Key until " + from.UTC().Format(time.TimeOnly) + " UTC. Close it after that.",
		}
	case err != nil:
		return Sale{}, fmt.Errorf("close payment %s: %w", id, err)
	}
	if err := b.CatchUp(ctx); err != nil {
		return Sale{}, err
	}
	return b.notCollected(ctx, seller, id)
}

// closePruned closes a sale that only the books remember, and so that nobody can collect.
func (b *Books) closePruned(ctx context.Context, seller signin.Identity, id uuid.UUID) (Sale, error) {
	sale, err := b.notCollected(ctx, seller, id)
	if err != nil {
		return Sale{}, err
	}
	if sale.State == Uncollected {
		database, err := postgres.ReadState(ctx, b.Pool)
		if err != nil {
			return Sale{}, err
		}
		if sale.State = Closed; database.Undecided || sale.Time.Before(database.LostAt) {
			sale.State = Withheld
		}
		// This finds it in the books of its recipient and of its API key alike.
		if _, err := b.Pool.Exec(ctx, `UPDATE sales SET state = $3 WHERE settled_at = $1 AND id = $2`, sale.Time, id, sale.State); err != nil {
			return Sale{}, fmt.Errorf("close sale %s: %w", id, err)
		}
	}
	if sale.State == Withheld {
		return Sale{}, errWithheld
	}
	return sale, nil
}

func (b *Books) notCollected(ctx context.Context, seller signin.Identity, id uuid.UUID) (Sale, error) {
	rows, _ := b.Pool.Query(ctx, `SELECT `+saleColumns+` FROM sales WHERE seller = $1 AND network = $2 AND id = $3 AND `+isNotCollected,
		seller.Subject(), seller.Network, id)
	sale, err := pgx.CollectOneRow(rows, scanSale)
	if errors.Is(err, pgx.ErrNoRows) {
		return Sale{}, errNotFound
	}
	return sale, err
}
