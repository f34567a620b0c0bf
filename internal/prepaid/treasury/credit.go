package treasury

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A payment's record can appear late, with an earlier date: see store.Store.SalesTo. So each poll
// overlaps the one before it, and an occasional rescan overlaps by far more than any such delay.
const (
	depositInterval = 500 * time.Millisecond
	pollOverlap     = time.Minute
	rescanInterval  = 10 * time.Minute
	rescanOverlap   = 24 * time.Hour
)

// A DepositFollower reads the facilitator's settled payments to the treasury, and credits each one
// once. It learns of the treasury from the database, and needs no setting or secret. Any number may run.
type DepositFollower struct {
	pool *pgxpool.Pool
	book atomic.Pointer[prepaidapi.Book] // for Screen, which may do no I/O; nil if prepaid was never enabled
}

// NewDepositFollower returns a follower whose Screen is ready for use.
func NewDepositFollower(ctx context.Context, pool *pgxpool.Pool) (*DepositFollower, error) {
	f := &DepositFollower{pool: pool}
	_, err := f.loadBook(ctx)
	return f, err
}

// loadBook returns nil if prepaid balances have never been enabled.
func (f *DepositFollower) loadBook(ctx context.Context) (*prepaidapi.Book, error) {
	book, err := LoadBook(ctx, f.pool)
	if errors.Is(err, ErrNoBook) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	f.book.Store(&book)
	return &book, nil
}

// Screen is a facilitator.Screen. It refuses a deposit that nobody could spend or withdraw.
func (f *DepositFollower) Screen(terms x402.Requirements, payer stellar.Address) error {
	switch book := f.book.Load(); {
	case book == nil || !isDeposit(*book, terms):
	case payer.IsContract():
		return scheme.Refuse(CodeContractPayer, "This is a prepaid deposit, and a contract cannot sign in to spend one. Pay from a G account.")
	case terms.Scheme == x402.SchemeBatch:
		return scheme.Refuse(CodeContractPayer, "This is a prepaid deposit, and one from a payment channel's contract could not be credited to you. Pay under exact.")
	}
	return nil
}

func isDeposit(book prepaidapi.Book, terms x402.Requirements) bool {
	payTo, _ := stellar.ParseAddress(terms.PayTo)
	return payTo.Base() == book.Treasury && terms.Network == book.Network.ID && terms.Asset == book.Asset.Contract
}

// Run credits deposits until ctx ends.
func (f *DepositFollower) Run(ctx context.Context) error {
	var next, rescanned time.Time
	jobs.Repeat(ctx, depositInterval, "prepaid_deposit", func(ctx context.Context) error {
		book, err := f.loadBook(ctx)
		switch {
		case book == nil:
		case time.Since(rescanned) < rescanInterval:
			next, err = f.creditSince(ctx, *book, next)
		default:
			if next, err = f.rescan(ctx, *book); !next.IsZero() {
				rescanned = time.Now()
			}
		}
		return err
	})
	return nil
}

// rescan starts from the position that is stored with the ledger, and moves it forward.
// A restore or a failover therefore rewinds the position together with the credits.
func (f *DepositFollower) rescan(ctx context.Context, book prepaidapi.Book) (next time.Time, err error) {
	if err := f.pool.QueryRow(ctx, `SELECT deposits_since FROM prepaid_book`).Scan(&next); err != nil {
		return time.Time{}, err
	}
	if next, err = f.creditSince(ctx, book, next); err != nil {
		return next, err
	}
	_, err = f.pool.Exec(ctx, `UPDATE prepaid_book SET deposits_since = $1 WHERE deposits_since < $1`, next.Add(-rescanOverlap))
	return next, err
}

// creditSince credits the deposits that were claimed since a time, and returns where the
// next poll starts. A deposit that fails is tried again, and does not hold up the others.
func (f *DepositFollower) creditSince(ctx context.Context, book prepaidapi.Book, since time.Time) (time.Time, error) {
	settled, next, err := store.Store{Pool: f.pool}.SalesTo(ctx, store.SalesQuery{
		Network: book.Network.ID, Asset: book.Asset.Contract, Recipient: book.Treasury.String(), Since: since,
	})
	if len(settled) > 0 {
		rows, _ := f.pool.Query(ctx, `
			SELECT sale FROM unnest($1::uuid[]) AS sale WHERE NOT EXISTS (SELECT FROM prepaid_transfers WHERE id = sale::text)`, settled)
		var uncredited []uuid.UUID
		uncredited, err = pgx.CollectRows(rows, pgx.RowTo[uuid.UUID])
		for _, id := range uncredited {
			err = errors.Join(err, Credit(ctx, f.pool, id))
		}
	}
	if next = next.Add(-pollOverlap); err != nil || next.Before(since) {
		return since, err
	}
	return next, nil
}

// Credit adds a settled payment to the treasury to its payer's balance. Doing so again changes nothing.
func Credit(ctx context.Context, pool *pgxpool.Pool, settlement uuid.UUID) error {
	sale, err := facilitator.LoadSale(ctx, pool, settlement)
	if err != nil {
		return fmt.Errorf("load deposit %s: %w", settlement, err)
	}
	amount, err := strconv.ParseInt(sale.Amount, 10, 64)
	if err != nil {
		return fmt.Errorf("read the amount of deposit %s: %w", settlement, err)
	}
	deposit := Transfer{ID: settlement.String(), Transaction: sale.Transaction, Account: sale.Payer, Amount: amount}
	return withBookLocked(ctx, pool, func(tx pgx.Tx) error {
		// An empty ledger may have moved to another asset or network since the deposit was listed.
		book, err := LoadBook(ctx, tx)
		if err != nil {
			return err
		}
		if !isDeposit(book, sale.Requirements) {
			return fmt.Errorf("deposit %s is not in the ledger's present asset and treasury", settlement)
		}
		// If this transfer has already been booked from the chain, that record takes the settlement's id.
		booked, err := tx.Exec(ctx, `
			UPDATE prepaid_transfers SET id = $1, booked_by = 'service' WHERE id = (
				SELECT id FROM prepaid_transfers WHERE transaction = $2 AND account = $3 AND amount = $4 AND (id = $1 OR booked_by = 'operator')
				ORDER BY id <> $1 LIMIT 1)`, deposit.ID, deposit.Transaction, deposit.Account, deposit.Amount)
		if err != nil || booked.RowsAffected() > 0 {
			return err
		}
		var batch pgx.Batch
		queueRecord(&batch, deposit, byService)
		queueDeposit(&batch, deposit)
		return tx.SendBatch(ctx, &batch).Close()
	})
}

// The values of prepaid_transfers.booked_by.
const (
	byService  = "service"
	byOperator = "operator"
	asOwn      = "own" // the operator's own money, which is nobody's balance
)

func queueRecord(batch *pgx.Batch, t Transfer, how string) {
	batch.Queue(`INSERT INTO prepaid_transfers VALUES ($1, $2, $3, $4, $5)`, t.ID, t.Transaction, t.Account, t.Amount, how)
}

func queueDeposit(batch *pgx.Batch, t Transfer) {
	balances.Open(batch, t.Account)
	balances.Post(batch, balances.Entry{Kind: balances.Deposit, Reference: t.ID, Debit: balances.Treasury, Credit: t.Account, Amount: t.Amount})
}
