package faults

import (
	"bytes"
	"context"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/sdk/x402"
)

// What buyers echo as the resource. None of it may change a payment.
var (
	goodResource      = jsontext.Value(`{"url":"https://seller.test/good"}`)
	nulResource       = jsontext.Value(`{"url":"https://seller.test/\u0000"}`)
	failingResource   = jsontext.Value(`{"url":"https://seller.test/failing"}`)
	panickingResource = jsontext.Value(`{"url":"https://seller.test/panicking"}`)
)

// An unreliableCatalog fails or panics on some resources. It writes its jobs to a table of the test's own.
type unreliableCatalog struct{ pool *pgxpool.Pool }

func newCatalog(t *testing.T, pool *pgxpool.Pool) *unreliableCatalog {
	must(pool.Exec(t.Context(), `CREATE TABLE test_jobs (transaction text)`))
	return &unreliableCatalog{pool}
}

func (*unreliableCatalog) Enqueue(ctx context.Context, tx pgx.Tx, sales ...x402.Sale) error {
	for _, sale := range sales {
		statement := `INSERT INTO test_jobs VALUES ($1)`
		if misbehave(sale); bytes.Equal(sale.Resource, failingResource) {
			statement = `INSERT INTO missing VALUES ($1)`
		}
		if _, err := tx.Exec(ctx, statement, sale.Transaction); err != nil {
			return err
		}
	}
	return nil
}

func (*unreliableCatalog) Preview(_ context.Context, sale x402.Sale) string { return misbehave(sale) }
func (*unreliableCatalog) Record(_ context.Context, sale x402.Sale) string  { return misbehave(sale) }

func misbehave(sale x402.Sale) string {
	if bytes.Equal(sale.Resource, panickingResource) {
		panic("the catalog is broken")
	}
	return ""
}

// countJobs returns how many jobs each transaction has.
func (c *unreliableCatalog) countJobs(ctx context.Context) (map[string]int, error) {
	counts := map[string]int{}
	var transaction string
	rows, _ := c.pool.Query(ctx, `SELECT transaction FROM test_jobs`)
	_, err := pgx.ForEachRow(rows, []any{&transaction}, func() error {
		counts[transaction]++
		return nil
	})
	return counts, err
}
