package treasury

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/sdk/stellar"
)

// ErrNoBook means that prepaid balances have never been enabled on this database.
var ErrNoBook = errors.New("prepaid balances have never been enabled on this database")

// ErrOtherBook is wrapped when settings would change what existing balances stand for.
var ErrOtherBook = errors.New("the prepaid ledger cannot change its asset or treasury")

// OpenBook records what the ledger is kept in. Once the ledger has an entry, that cannot change.
func OpenBook(ctx context.Context, pool *pgxpool.Pool, book prepaidapi.Book) error {
	err := withBookLocked(ctx, pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `
			INSERT INTO prepaid_book AS b (network, asset, symbol, decimals, treasury, checked_run, known_loss)
			SELECT $1, $2, $3, $4, $5, database_run(), lost_at FROM database_state
			ON CONFLICT (only_row) DO UPDATE SET network = $1, asset = $2, symbol = $3, decimals = $4, treasury = $5,
				deposits_since = CASE WHEN (b.network, b.asset, b.treasury) = ($1, $2, $5) THEN b.deposits_since ELSE excluded.deposits_since END
			WHERE NOT EXISTS (SELECT FROM prepaid_entries)`,
			book.Network.ID, book.Asset.Contract, book.Asset.Symbol, book.Asset.Decimals, book.Treasury.String())
		return err
	})
	if err != nil {
		return err
	}
	kept, err := LoadBook(ctx, pool)
	if err == nil && (kept.Network != book.Network || kept.Asset.Contract != book.Asset.Contract ||
		kept.Asset.Decimals != book.Asset.Decimals || kept.Treasury != book.Treasury) {
		return fmt.Errorf("%w: it holds %s (%s, %d decimals) on %s in %s",
			ErrOtherBook, kept.Asset.Symbol, kept.Asset.Contract, kept.Asset.Decimals, kept.Network, kept.Treasury)
	}
	return err
}

// LoadBook returns what the ledger is kept in, or ErrNoBook.
func LoadBook(ctx context.Context, db balances.Querier) (book prepaidapi.Book, err error) {
	var network, treasury string
	err = db.QueryRow(ctx, `SELECT network, asset, symbol, decimals, treasury FROM prepaid_book`).
		Scan(&network, &book.Asset.Contract, &book.Asset.Symbol, &book.Asset.Decimals, &treasury)
	if errors.Is(err, pgx.ErrNoRows) {
		return book, ErrNoBook
	}
	if err != nil {
		return book, err
	}
	book.Treasury = stellar.MustAddress(treasury)
	book.Network, err = stellar.ParseNetwork(network)
	return book, err
}

// Freeze stops spending and withdrawals until the ledger is reconciled.
// It reports false if prepaid balances were never enabled.
func Freeze(ctx context.Context, pool *pgxpool.Pool) (bool, error) {
	frozen, err := pool.Exec(ctx, `UPDATE prepaid_book SET frozen = true, quiet_ledger = NULL, known_loss = (SELECT lost_at FROM database_state)`)
	return frozen.RowsAffected() > 0, err
}

// withBookLocked keeps the service and the operator from both booking one transfer, and the book from changing meanwhile.
func withBookLocked(ctx context.Context, pool *pgxpool.Pool, work func(pgx.Tx) error) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT FROM prepaid_book FOR UPDATE`); err != nil {
			return err
		}
		return work(tx)
	})
}
