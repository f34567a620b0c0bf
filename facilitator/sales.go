package facilitator

import (
	"cmp"
	"context"
	"errors"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/sdk/x402"
)

// ErrNotFound means that no such payment has settled.
var ErrNotFound = errors.New("no such settlement")

// LoadSale returns a settled payment by its id, or ErrNotFound.
func LoadSale(ctx context.Context, pool *pgxpool.Pool, id uuid.UUID) (x402.Sale, error) {
	record, err := store.Store{Pool: pool}.Get(ctx, id)
	if record == nil || record.State != store.Settled {
		return x402.Sale{}, cmp.Or(err, ErrNotFound)
	}
	return SaleOf(record), nil
}

// SaleOf returns a settled payment as the rest of Souk sees it.
func SaleOf(p *store.Payment) x402.Sale {
	return x402.Sale{
		ID: p.ID, Transaction: p.TransactionHash, Ledger: p.Ledger, SettledAt: *p.FinishedAt,
		Sender: x402.Sender(cmp.Or(p.Client, p.Subject)), Payer: p.Payer, Amount: p.Amount,
		Requirements: x402.Requirements{
			Scheme: p.Scheme, Network: p.Network, Asset: p.Asset, PayTo: p.PayTo, Amount: p.AuthorizedAmount,
			MaxTimeoutSeconds: p.MaxTimeoutSeconds, Extra: p.Extra,
		},
		Version: x402.Version, Resource: p.Resource, Extensions: p.Extensions,
	}
}
