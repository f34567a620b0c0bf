package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/prepaid"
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
	return f.WithDatabase(ctx, func(pool *pgxpool.Pool) error {
		book, err := treasury.LoadBook(ctx, pool)
		if err != nil {
			return err
		}
		chain, err := f.Chain(book.Network)
		if err != nil {
			return err
		}
		return work(treasury.Auditor{Pool: pool, RPC: chain.RPC, Book: book})
	})
}

type prepaidReconcileCmd struct {
	Unfreeze bool          `help:"Lift a freeze if the ledger and the treasury agree."`
	Wait     time.Duration `default:"5m" help:"How long --unfreeze waits for earlier authorizations to expire."`

	auditorFlags `embed:""`
}

func (c *prepaidReconcileCmd) Run(ctx context.Context) error {
	return c.audit(ctx, func(auditor treasury.Auditor) error {
		deadline := time.Now().Add(c.Wait)
		return retry.Poll(ctx, time.Second, 15*time.Second, func() (bool, error) {
			report, err := auditor.Reconcile(ctx)
			if err != nil {
				return true, err
			}
			if err = auditor.Discrepancy(report); c.Unfreeze {
				err = auditor.Unfreeze(ctx, report)
				report.Frozen, report.Paused = report.Frozen && err != nil, report.Paused && err != nil
			}
			if !errors.Is(err, treasury.ErrTooSoon) || time.Now().After(deadline) {
				return true, cmp.Or(c.print(auditor.Book, report), err)
			}
			fmt.Fprintf(os.Stderr, "Waiting: %v.\n", err)
			return false, nil
		})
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
	return c.WithDatabase(ctx, func(pool *pgxpool.Pool) error {
		if frozen, err := treasury.Freeze(ctx, pool); !frozen {
			return cmp.Or(err, treasury.ErrNoBook)
		}
		fmt.Println("Balances are frozen. Lift the freeze with: souk prepaid reconcile --unfreeze")
		return nil
	})
}

type prepaidRotateKeyCmd struct {
	OldSecret setting.Secret `env:"PREPAID_OLD_TREASURY_SECRET" help:"The treasury's key until now."`
	NewSecret setting.Secret `env:"PREPAID_NEW_TREASURY_SECRET" help:"The key that replaces it. It needs no account of its own."`
	Leaked    bool           `help:"Someone else may have the old key. Also freeze the balances, and revoke every prepaid API key and allowance."`

	auditorFlags `embed:""`
}

func (c *prepaidRotateKeyCmd) Run(ctx context.Context) error {
	oldKey, oldErr := c.OldSecret.Keypair("PREPAID_OLD_TREASURY_SECRET")
	newKey, newErr := c.NewSecret.Keypair("PREPAID_NEW_TREASURY_SECRET")
	if err := cmp.Or(oldErr, newErr); err != nil {
		return err
	}
	return c.audit(ctx, func(auditor treasury.Auditor) error {
		if c.Leaked {
			if _, err := prepaid.FreezeAndRevoke(ctx, auditor.Pool); err != nil {
				return err
			}
		}
		rotation, err := prepaid.RotateKey(ctx, auditor, oldKey, newKey)
		switch {
		case err != nil:
			return err
		case c.JSON:
			return printJSON(rotation)
		}
		fmt.Printf("The treasury's key is now %s. Stored secrets encrypted again: %d.\n", newKey.Address(), rotation.Reencrypted)
		if rotation.Unreadable > 0 {
			fmt.Printf("Stored secrets that neither key opens: %d. Run this again with the key that was in use when they were stored.\n", rotation.Unreadable)
		}
		for _, signer := range rotation.OtherSigners {
			fmt.Printf("%s is also a signer of the treasury. Remove it now unless it is yours.\n", signer)
		}
		fmt.Printf("If you have not yet, restart every facilitator with the new key as PREPAID_TREASURY_SECRET and with\n"+
			"PREPAID_TREASURY_ADDRESS=%s, and then run this command once more.\n", rotation.Treasury)
		if c.Leaked {
			fmt.Println("Balances are frozen. After that, lift the freeze with: souk prepaid reconcile --unfreeze")
		}
		return nil
	})
}
