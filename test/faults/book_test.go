package faults

import (
	"bytes"
	"context"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/sdk/x402"
)

// What buyers echo as the resource. None of it may change a payment.
var (
	goodResource      = jsontext.Value(`{"url":"https://seller.test/good"}`)
	nulResource       = jsontext.Value(`{"url":"https://seller.test/\u0000"}`)
	failingResource   = jsontext.Value(`{"url":"https://seller.test/failing"}`)
	panickingResource = jsontext.Value(`{"url":"https://seller.test/panicking"}`)
)

// A book stands for what hangs on a success: a catalog that is unreliable, and
// a hook that credits a deposit. Both write to a table of the test's own.
type book struct{ pool *pgxpool.Pool }

func newBook(t *testing.T, databaseURL string) *book {
	pool := must(postgres.Open(t.Context(), databaseURL, "faults", 2))
	t.Cleanup(pool.Close)
	must(pool.Exec(t.Context(), `CREATE TABLE book (kind text, transaction text)`))
	return &book{pool}
}

func (*book) deposit(ctx context.Context, tx pgx.Tx, sales ...x402.Sale) error {
	for _, sale := range sales {
		if _, err := tx.Exec(ctx, `INSERT INTO book VALUES ('deposit', $1)`, sale.Transaction); err != nil {
			return err
		}
	}
	return nil
}

func (*book) Enqueue(ctx context.Context, tx pgx.Tx, sales ...x402.Sale) error {
	for _, sale := range sales {
		statement := `INSERT INTO book VALUES ('job', $1)`
		if misbehave(sale); bytes.Equal(sale.Resource, failingResource) {
			statement = `INSERT INTO missing VALUES ($1)`
		}
		if _, err := tx.Exec(ctx, statement, sale.Transaction); err != nil {
			return err
		}
	}
	return nil
}

func (*book) Preview(_ context.Context, sale x402.Sale) string { return misbehave(sale) }
func (*book) Record(_ context.Context, sale x402.Sale) string  { return misbehave(sale) }

func misbehave(sale x402.Sale) string {
	if bytes.Equal(sale.Resource, panickingResource) {
		panic("the catalog is broken")
	}
	return ""
}

// count returns how many entries of a kind each transaction has.
func (b *book) count(ctx context.Context, kind string) (map[string]int, error) {
	counts := map[string]int{}
	var transaction string
	rows, _ := b.pool.Query(ctx, `SELECT transaction FROM book WHERE kind = $1`, kind)
	_, err := pgx.ForEachRow(rows, []any{&transaction}, func() error {
		counts[transaction]++
		return nil
	})
	return counts, err
}
