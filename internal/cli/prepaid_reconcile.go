package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/prepaid/treasury"
)

// auditorFlags reach the ledger and its chain. The database says which chain, asset and treasury.
type auditorFlags struct {
	app.Storage `embed:""`
	app.Chains  `embed:""`
	outputFlags `embed:""`
}

func (f auditorFlags) audit(ctx context.Context, work func(treasury.Auditor) error) error {
	db, err := f.OpenDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	book, err := treasury.LoadBook(ctx, db.Pool)
	if err != nil {
		return err
	}
	chain, err := f.Chain(book.Network)
	if err != nil {
		return err
	}
	return work(treasury.Auditor{Pool: db.Pool, RPC: chain.RPC, Book: book})
}

type prepaidReconcileCmd struct {
	Unfreeze bool          `help:"Lift a freeze if the ledger and the treasury agree."`
	Wait     time.Duration `default:"5m" help:"How long --unfreeze waits for earlier authorizations to expire."`

	auditorFlags `embed:""`
}

func (c *prepaidReconcileCmd) Run(ctx context.Context) error {
	return c.audit(ctx, func(auditor treasury.Auditor) error {
		deadline := time.Now().Add(c.Wait)
		for pause := time.Second; ; pause = min(2*pause, 15*time.Second) {
			report, err := auditor.Reconcile(ctx)
			if err != nil {
				return err
			}
			if err = auditor.Discrepancy(report); c.Unfreeze {
				err = auditor.Unfreeze(ctx, report)
				report.Frozen, report.Paused = report.Frozen && err != nil, report.Paused && err != nil
			}
			if !errors.Is(err, treasury.ErrTooSoon) || time.Now().After(deadline) {
				return cmp.Or(c.print(auditor.Book, report), err)
			}
			fmt.Fprintf(os.Stderr, "Waiting: %v.\n", err)
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-time.After(pause):
			}
		}
	})
}

func (c *prepaidReconcileCmd) print(book prepaidapi.Book, report treasury.Report) error {
	if c.JSON {
		return printJSON(report)
	}
	fmt.Printf("Every balance equals the sum of its entries.\nOwed to users:        %s\nPending withdrawals:  %s\nHeld on chain:        %s, by %s\n",
		book.Format(report.Owed), book.Format(report.Pending), book.Format(report.Held), book.Treasury)
	fmt.Printf("Transfers in ledgers %d to %d that are not booked: %d\n", report.FirstLedger, report.LastLedger, len(report.Unbooked))
	printTransfers(book, report.Unbooked)
	if len(report.Unbooked) > 0 {
		fmt.Println("Enter users' transfers with `souk prepaid book TRANSACTION...`, and yours with --own.")
	}
	switch {
	case report.Frozen:
		fmt.Println("Balances are frozen. Lift the freeze with: souk prepaid reconcile --unfreeze")
	case report.Paused:
		fmt.Println("Withdrawals are paused after a failover or a restore. A running service resumes them once the ledger and the treasury agree.")
	default:
		fmt.Println("Balances are not frozen.")
	}
	return nil
}

func printTransfers(book prepaidapi.Book, transfers []treasury.Transfer) {
	for _, t := range transfers {
		direction, amount := "from", t.Amount
		if amount < 0 {
			direction, amount = "to", -amount
		}
		fmt.Printf("  %s  %s %s %s\n", terminal.Text(t.Transaction), book.Format(amount), direction, t.Account)
	}
}

type prepaidBookCmd struct {
	Transactions []string `arg:"" name:"transaction" help:"Hashes that souk prepaid reconcile lists as not booked."`
	Own          bool     `help:"They moved your own money, and change no balance."`

	auditorFlags `embed:""`
}

func (c *prepaidBookCmd) Run(ctx context.Context) error {
	return c.audit(ctx, func(auditor treasury.Auditor) error {
		booked, err := auditor.BookTransfers(ctx, c.Own, c.Transactions...)
		switch {
		case err != nil:
			return err
		case c.JSON:
			return printJSON(booked)
		}
		fmt.Println("Booked:")
		printTransfers(auditor.Book, booked)
		return nil
	})
}

type prepaidFreezeCmd struct {
	app.Storage `embed:""`
}

func (c *prepaidFreezeCmd) Run(ctx context.Context) error {
	db, err := c.OpenDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	if frozen, err := treasury.Freeze(ctx, db.Pool); !frozen {
		return cmp.Or(err, treasury.ErrNoBook)
	}
	fmt.Println("Balances are frozen. Lift the freeze with: souk prepaid reconcile --unfreeze")
	return nil
}
