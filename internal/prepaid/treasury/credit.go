package treasury

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/prepaid/ledger"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	depositQueue = "prepaid"
	bookInterval = 2 * time.Second
)

type creditArgs struct {
	Settlement uuid.UUID `json:"settlement"`
}

func (creditArgs) Kind() string { return "prepaid_deposit" }

func (creditArgs) InsertOpts() river.InsertOpts { return river.InsertOpts{Queue: depositQueue} }

// An Intake picks out the deposits among a facilitator's payments. Any replica may settle or finish
// one, so every facilitator has an intake, which learns of the treasury from the database and not from settings.
type Intake struct {
	pool *pgxpool.Pool
	jobs *jobs.Client
	book atomic.Pointer[ledger.Book] // for screening, which may do no I/O; nil if there is none
}

// Attach gives an intake to a facilitator that is not running yet.
func Attach(ctx context.Context, f *facilitator.Facilitator, pool *pgxpool.Pool, client *jobs.Client) (*Intake, error) {
	in := &Intake{pool: pool, jobs: client}
	f.Screen(in.screen)
	f.OnSuccess(in.enqueue)
	return in, in.refresh(ctx)
}

// Run keeps the screen up to date until ctx ends.
func (in *Intake) Run(ctx context.Context) error {
	for buyer.Sleep(ctx, bookInterval) == nil {
		jobs.Failed(ctx, "prepaid_book", in.refresh(ctx))
	}
	return nil
}

func (in *Intake) refresh(ctx context.Context) error {
	book, err := LoadBook(ctx, in.pool)
	if err == nil {
		in.book.Store(&book)
	} else if !errors.Is(err, ErrNoBook) {
		return err
	}
	return nil
}

// screen keeps the facilitator from settling a deposit that nobody could spend or withdraw.
func (in *Intake) screen(terms x402.Requirements, payer stellar.Address) error {
	if book := in.book.Load(); book != nil && payer.IsContract() && isDeposit(*book, terms) {
		return rules.Refuse(CodeContractPayer, "This is a prepaid deposit, and a contract cannot sign in to spend one. Pay from a G account.")
	}
	return nil
}

// enqueue asks for any payment to the treasury to be credited, in the transaction that records it.
func (in *Intake) enqueue(ctx context.Context, tx pgx.Tx, sales ...x402.Sale) error {
	book, err := LoadBook(ctx, tx)
	if errors.Is(err, ErrNoBook) {
		return nil
	}
	for _, sale := range sales {
		if err == nil && isDeposit(book, sale.Requirements) {
			_, err = in.jobs.InsertTx(ctx, tx, creditArgs{sale.ID}, nil)
		}
	}
	return err
}

func isDeposit(book ledger.Book, terms x402.Requirements) bool {
	payTo, _ := stellar.ParseAddress(terms.PayTo)
	return payTo.Base() == book.Treasury && terms.Network == book.Network.ID && terms.Asset == book.Asset.Contract
}

// Register adds the crediting of deposits to a worker's plan. It needs no secret.
func Register(plan *jobs.Plan, pool *pgxpool.Pool) {
	plan.Queues[depositQueue] = river.QueueConfig{MaxWorkers: 4}
	river.AddWorker(plan.Workers, river.WorkFunc(func(ctx context.Context, job *river.Job[creditArgs]) error {
		return Credit(ctx, pool, job.Args.Settlement)
	}))
}

// Credit books a settled payment to the treasury. Doing so again changes nothing.
func Credit(ctx context.Context, pool *pgxpool.Pool, settlement uuid.UUID) error {
	sale, err := facilitator.LoadSale(ctx, pool, settlement)
	if err != nil {
		return fmt.Errorf("load deposit %s: %w", settlement, err)
	}
	amount, err := strconv.ParseInt(sale.Requirements.Amount, 10, 64)
	if err != nil {
		return fmt.Errorf("read the amount of deposit %s: %w", settlement, err)
	}
	deposit := Transfer{ID: settlement.String(), Transaction: sale.Transaction, Account: sale.Payer, Amount: amount}
	return withBookLocked(ctx, pool, func(tx pgx.Tx) error {
		// An empty ledger may have moved to another asset, or to real money, while this job waited.
		if book, err := LoadBook(ctx, tx); err != nil || !isDeposit(book, sale.Requirements) {
			return cmp.Or(err, fmt.Errorf("deposit %s is not in the ledger's present asset and treasury", settlement))
		}
		// If the operator has booked this transfer from the chain, that record becomes the settlement's.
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

// Who booked a transfer, and as whose.
const (
	byService  = "service"
	byOperator = "operator"
	asOwn      = "own" // the operator's own money, which is nobody's balance
)

func queueRecord(batch *pgx.Batch, t Transfer, how string) {
	batch.Queue(`INSERT INTO prepaid_transfers VALUES ($1, $2, $3, $4, $5)`, t.ID, t.Transaction, t.Account, t.Amount, how)
}

func queueDeposit(batch *pgx.Batch, t Transfer) {
	ledger.Open(batch, t.Account)
	ledger.Post(batch, ledger.Entry{Kind: ledger.Deposit, Reference: t.ID, Debit: ledger.Treasury, Credit: t.Account, Amount: t.Amount})
}
