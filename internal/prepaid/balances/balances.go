// Package balances keeps prepaid balances by double entry, in base units of one asset.
//
// The schema holds the rules: an entry is one row with both sides, its trigger is all that
// changes a balance, no balance goes below zero, and a reference is posted once. This package
// queues statements on a batch, so that a caller's own writes commit with them in one round trip.
package balances

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
)

// Treasury is the account on the other side of deposits and withdrawals.
// Its balance is minus what the operator owes.
const Treasury = "treasury"

// A Kind says why money moved.
type Kind string

// The kinds of entry.
const (
	Deposit    Kind = "deposit"
	Withdrawal Kind = "withdrawal"
	Refund     Kind = "refund"
	A2A        Kind = "a2a"
	MCP        Kind = "mcp"
)

// HoldLifetime is how long a hold outlives a process that died with it.
const HoldLifetime = time.Minute

// An Entry moves an amount from one account to another.
type Entry struct {
	Kind          Kind
	Reference     string // unique within the kind
	Debit, Credit string
	Amount        int64
}

// Overdrawn reports whether err is the ledger refusing a debit or a hold for lack of funds.
func Overdrawn(err error) bool { return postgres.Violates(err, "prepaid_no_overdraft") }

// Frozen reports whether err is the ledger refusing to let any balance be spent.
func Frozen(err error) bool { return postgres.Violates(err, "prepaid_not_frozen") }

// Open queues the creation of an account, unless it exists.
func Open(batch *pgx.Batch, account string) {
	batch.Queue(`INSERT INTO prepaid_accounts (address) VALUES ($1) ON CONFLICT DO NOTHING`, account)
}

// Post queues an entry. An MCP entry spends the hold whose id is its reference, if that has not been released.
func Post(batch *pgx.Batch, e Entry) {
	batch.Queue(`INSERT INTO prepaid_entries (kind, reference, debit, credit, amount) VALUES ($1, $2, $3, $4, $5)`,
		string(e.Kind), e.Reference, e.Debit, e.Credit, e.Amount)
}

// Hold sets an amount aside until an entry spends it or it is released. It returns what
// was available before, and holds nothing if that was too little or the amount is zero.
func Hold(ctx context.Context, db Querier, id, account string, amount int64) (available int64, err error) {
	err = db.QueryRow(ctx, `
		WITH funds AS (SELECT coalesce(sum(amount), 0)::bigint AS available FROM prepaid_pockets WHERE account = $2),
		held AS (INSERT INTO prepaid_holds SELECT $1, $2, $3::bigint, now() + $4::interval FROM funds WHERE $3 BETWEEN 1 AND available)
		SELECT available FROM funds`, id, account, amount, HoldLifetime).Scan(&available)
	return available, err
}

// Release gives a hold back. It does nothing if the hold was spent or released before.
func Release(ctx context.Context, pool *pgxpool.Pool, id string) error {
	_, err := pool.Exec(ctx, `DELETE FROM prepaid_holds WHERE id = $1`, id)
	return err
}

// ReleaseExpired gives back the holds of calls whose process died.
func ReleaseExpired(ctx context.Context, pool *pgxpool.Pool) error {
	rows, _ := pool.Query(ctx, `SELECT id FROM prepaid_holds WHERE expires_at < now()`)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	// One transaction each: one that credited an account and then waited could deadlock.
	for _, id := range ids {
		err = errors.Join(err, Release(ctx, pool, id))
	}
	return err
}

// A Querier is a pool or a transaction.
type Querier interface {
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// A Balance is what an account owns.
type Balance struct {
	Available, Held int64
}

// BalanceOf returns an account's balance, which is zero for an unknown account.
func BalanceOf(ctx context.Context, db Querier, account string) (Balance, error) {
	var balance Balance
	err := db.QueryRow(ctx, `SELECT
		(SELECT coalesce(sum(amount), 0)::bigint FROM prepaid_pockets WHERE account = $1),
		(SELECT coalesce(sum(amount), 0)::bigint FROM prepaid_holds WHERE account = $1)`,
		account).Scan(&balance.Available, &balance.Held)
	return balance, err
}

// A Line is an entry in an account's statement.
type Line struct {
	ID int64
	Entry
	At time.Time
}

// Statement returns an account's entries with ids below before, newest first.
func Statement(ctx context.Context, pool *pgxpool.Pool, account string, before int64, limit int) ([]Line, error) {
	rows, _ := pool.Query(ctx, `
		SELECT id, kind, reference, debit, credit, amount, created_at FROM (
			(SELECT * FROM prepaid_entries WHERE debit = $1 AND id < $2 ORDER BY id DESC LIMIT $3)
			UNION ALL
			(SELECT * FROM prepaid_entries WHERE credit = $1 AND id < $2 ORDER BY id DESC LIMIT $3)
		) sides ORDER BY id DESC LIMIT $3`, account, before, limit)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Line])
}

// ErrAltered means that the tables were changed with the schema's triggers switched off.
var ErrAltered = errors.New("a balance differs from the sum of its entries")

// Audit recomputes every balance from the entries, in one snapshot.
func Audit(ctx context.Context, pool *pgxpool.Pool) error {
	var account string
	var excess int64
	err := pool.QueryRow(ctx, `
		SELECT account, sum(amount)::bigint FROM (
			SELECT account, amount FROM prepaid_pockets
			UNION ALL SELECT account, amount FROM prepaid_holds
			UNION ALL SELECT debit, sum(amount) FROM prepaid_entries GROUP BY debit
			UNION ALL SELECT credit, -sum(amount) FROM prepaid_entries GROUP BY credit
		) sides GROUP BY account HAVING sum(amount) <> 0 LIMIT 1`).Scan(&account, &excess)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	return fmt.Errorf("%w: that of %s, by %d base units", ErrAltered, account, excess)
}
