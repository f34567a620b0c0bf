package cli

import (
	"context"
	"fmt"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
)

// Prepaid holds the subcommands of souk prepaid.
type Prepaid struct {
	Balance  prepaidBalanceCmd  `cmd:"" help:"Show your balance and DID. The first use opens your account."`
	Deposit  prepaidDepositCmd  `cmd:"" help:"Pay into your balance."`
	Withdraw prepaidWithdrawCmd `cmd:"" help:"Have part of your balance paid back to your address."`
	Key      prepaidKeyCmd      `cmd:"" help:"Make an API key for MCP billing, and print it once."`

	Reconcile prepaidReconcileCmd `cmd:"" help:"Operator: compare the ledger with the treasury on chain."`
	Book      prepaidBookCmd      `cmd:"" help:"Operator: enter transfers that the ledger does not know."`
	Freeze    prepaidFreezeCmd    `cmd:"" help:"Operator: stop spending and withdrawals until the ledger is reconciled."`
	RotateKey prepaidRotateKeyCmd `cmd:"" help:"Operator: replace the treasury's key, on chain and in the database."`
}

// balanceFlags say whose balance is used, and where it is kept.
type balanceFlags struct {
	PayerSecret setting.Secret `env:"SOUK_PAYER_SECRET" help:"Your account's secret key. On the command line, only as @FILE. By default, the wallet's."`
	Pubnet      bool           `help:"Allow a balance on pubnet, in real money."`

	clientFlags `embed:""`
	chainFlags  `embed:""`
}

// use signs in, and prints what the action returns: the value with --json, or else the sentence.
func (f balanceFlags) use(ctx context.Context, action func(*prepaidclient.Wallet) (any, string, error)) error {
	b, err := payerFlags{PayerSecret: f.PayerSecret, Max: "0", Pubnet: f.Pubnet, chainFlags: f.chainFlags}.buyer()
	if err != nil {
		return err
	}
	wallet, err := prepaidclient.SignIn(ctx, f.URL, b)
	if err != nil {
		return advise(err)
	}
	value, sentence, err := action(wallet)
	if err != nil {
		return err
	}
	return f.printResult(value, "%s", sentence)
}

type prepaidBalanceCmd struct {
	balanceFlags `embed:""`
}

func (c *prepaidBalanceCmd) Run(ctx context.Context) error {
	return c.use(ctx, func(w *prepaidclient.Wallet) (any, string, error) {
		summary, err := w.Summary(ctx)
		return summary, fmt.Sprintf("%s %s is available to %s", summary.Available, summary.Currency, summary.DID), err
	})
}

type prepaidDepositCmd struct {
	Amount string `arg:"" help:"How much, such as 5 or 0.25."`

	balanceFlags `embed:""`
}

func (c *prepaidDepositCmd) Run(ctx context.Context) error {
	return c.use(ctx, func(w *prepaidclient.Wallet) (any, string, error) {
		deposit, err := w.Deposit(ctx, c.Amount)
		return deposit, fmt.Sprintf("Deposited %s %s in transaction %s.", deposit.Amount, deposit.Currency, deposit.Transaction), err
	})
}

type prepaidWithdrawCmd struct {
	Amount string `arg:"" help:"How much, such as 5 or 0.25."`

	balanceFlags `embed:""`
}

func (c *prepaidWithdrawCmd) Run(ctx context.Context) error {
	return c.use(ctx, func(w *prepaidclient.Wallet) (any, string, error) {
		withdrawal, err := w.Withdraw(ctx, c.Amount)
		return withdrawal, fmt.Sprintf("Withdrew %s %s in transaction %s.", withdrawal.Amount, withdrawal.Currency, withdrawal.Transaction), err
	})
}

type prepaidKeyCmd struct {
	Kind string `arg:"" default:"consumer" enum:"consumer,provider" help:"consumer, to call tools, or provider, to sell them."`

	balanceFlags `embed:""`
}

func (c *prepaidKeyCmd) Run(ctx context.Context) error {
	return c.use(ctx, func(w *prepaidclient.Wallet) (any, string, error) {
		key, err := w.NewKey(ctx, c.Kind)
		return key, key.Secret, err
	})
}
