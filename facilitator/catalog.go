package facilitator

import (
	"context"
	"fmt"
	"log/slog"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/sdk/x402"
)

// A Catalog learns what payments buy. Nothing it does changes a payment's result.
type Catalog interface {
	// Preview returns the EXTENSION-RESPONSES header for a valid payment, or "".
	Preview(ctx context.Context, sale x402.Sale) string
	// Enqueue asks for the sales to be cataloged once tx, which records their success, commits.
	Enqueue(ctx context.Context, tx pgx.Tx, sales ...x402.Sale) error
	// Record catalogs a sale now if it can, and returns the header. It may be called more than once.
	Record(ctx context.Context, sale x402.Sale) string
}

// A SettledHook is called in the database transaction that records successes. If it fails, only its own writes are undone.
type SettledHook func(ctx context.Context, tx pgx.Tx, settled []*store.Payment) error

// A safeCatalog keeps a catalog that is absent, fails or panics from touching a payment.
type safeCatalog struct{ catalog Catalog }

func (s safeCatalog) isEnabled() bool { return s.catalog != nil }

// header calls Catalog.Preview or Catalog.Record.
func (s safeCatalog) header(ctx context.Context, method func(Catalog, context.Context, x402.Sale) string, sale x402.Sale) string {
	if !s.isEnabled() {
		return ""
	}
	defer logPanic(ctx)
	return method(s.catalog, ctx, sale)
}

// enqueue leaves tx able to commit whatever happens. A sale that the catalog fails on costs no other its job.
func (s safeCatalog) enqueue(ctx context.Context, tx pgx.Tx, sales ...x402.Sale) {
	all := func(savepoint pgx.Tx) error { return s.catalog.Enqueue(ctx, savepoint, sales...) }
	if !s.isEnabled() || len(sales) == 0 || isolate(ctx, tx, "catalog_enqueue", all) || len(sales) == 1 {
		return
	}
	for _, sale := range sales {
		s.enqueue(ctx, tx, sale)
	}
}

// isolate runs work in a savepoint, so that tx can commit even if it fails or panics.
func isolate(ctx context.Context, tx pgx.Tx, task string, work func(pgx.Tx) error) (ok bool) {
	defer logPanic(ctx)
	err := pgx.BeginFunc(ctx, tx, work)
	jobs.Failed(ctx, task, err)
	return err == nil
}

func logPanic(ctx context.Context) {
	if value := recover(); value != nil {
		slog.ErrorContext(ctx, "work beside a payment panicked", "error", fmt.Sprint(value))
	}
}
