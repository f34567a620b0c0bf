package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/stellar"
)

// Wallet holds the subcommands of souk wallet.
type Wallet struct {
	New     walletNewCmd     `cmd:"" help:"Make a key, with small limits."`
	Show    walletShowCmd    `cmd:"" help:"Show the address, the balance, the limits and the payment channels."`
	Fund    walletFundCmd    `cmd:"" help:"Open the account and its USDC trustline, and fill it on a sandbox or say how to."`
	Limit   walletLimitCmd   `cmd:"" help:"Set the most that a call and a day may cost."`
	Allow   walletAllowCmd   `cmd:"" help:"Pay only some hosts and accounts."`
	Channel walletChannelCmd `cmd:"" help:"Open and close payment channels."`
	History walletHistoryCmd `cmd:"" help:"List what was bought."`
}

// walletFlags are shared by the wallet's commands. They take --url, as all client commands do, but none needs a Bazaar.
type walletFlags struct {
	chainFlags  `embed:""`
	clientFlags `embed:""`
}

// open returns the wallet with its key. It fails if there is none, so that a mistyped DATA_DIR sets no limit in vain.
func (f walletFlags) open() (*wallet.Wallet, *keypair.Full, error) {
	w, _, err := f.wallet()
	if err != nil {
		return nil, nil, err
	}
	key, err := w.Key()
	if errors.Is(err, wallet.ErrNoKey) {
		err = fmt.Errorf("%w; make one with `souk wallet new`, or set DATA_DIR to where yours is", err)
	}
	return w, key, err
}

type walletNewCmd struct {
	walletFlags `embed:""`
}

func (c *walletNewCmd) Run() error {
	w, _, err := c.wallet()
	if err != nil {
		return err
	}
	limits, err := w.Limits()
	key := keypair.MustRandom()
	if err == nil {
		err = w.Create(key)
	}
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(map[string]any{"address": key.Address(), "keyFile": w.KeyFile(), "limits": limits})
	}
	fmt.Printf("Made the wallet %s.\nIts key is in %s. Keep a copy: nothing else can recover its money.\n%s\nNext, run `souk wallet fund`.\n",
		key.Address(), terminal.Text(w.KeyFile()), describeLimits(limits))
	return nil
}

type walletShowCmd struct {
	walletFlags `embed:""`
}

func (c *walletShowCmd) Run(ctx context.Context) error {
	w, key, err := c.open()
	if err != nil {
		return err
	}
	chains, err := c.configuredChains()
	if err != nil {
		return err
	}
	overview, err := w.Overview(ctx, stellar.MustAddress(key.Address()), chains)
	if err != nil {
		return err
	}
	if c.JSON {
		return printJSON(overview)
	}
	fmt.Printf("%s, whose key is in %s\n%s\n", overview.Address, terminal.Text(w.KeyFile()), terminal.Text(describeLimits(overview.Limits)))
	for _, h := range overview.Holdings {
		fmt.Printf("On %s it holds %s. In the past day it spent %s, and %s is left.\n", h.Network.Name(), cmp.Or(h.Balance, "an unknown amount"), h.SpentToday, h.LeftToday)
		if h.Problem != "" {
			fmt.Println(terminal.Text("  But " + h.Problem + "."))
		}
	}
	for _, channel := range overview.Channels {
		fmt.Println(terminal.Text(describeChannel(channel)))
		if channel.Problem != "" {
			fmt.Println(terminal.Text("  But " + channel.Problem + "."))
		}
	}
	return nil
}

type walletFundCmd struct {
	Pubnet bool `help:"Prepare the account on pubnet, for real money."`

	walletFlags `embed:""`
}

func (c *walletFundCmd) Run(ctx context.Context) error {
	w, key, err := c.open()
	if err != nil {
		return err
	}
	report := struct {
		Address string `json:"address"`
		Ready   bool   `json:"ready"`
		Balance string `json:"balance,omitempty"`
		Next    string `json:"next"`
	}{Address: key.Address()}
	sendXLM := fmt.Sprintf("Send 2 XLM to %s, which opens the account and pays for its trustline. "+
		"Then set PUBNET_RPC_URL and run `souk wallet fund --pubnet` again. Send USDC only after that.", key.Address())
	if c.Pubnet && c.PubnetRPCURL == "" {
		report.Next = sendXLM
		return c.printResult(report, "%s", report.Next)
	}
	chains, err := c.chains(c.Pubnet)
	if err != nil {
		return err
	}
	chain := chains[len(chains)-1]
	balance, err := wallet.Fund(ctx, key, chain)
	if errors.Is(err, wallet.ErrNeedsXLM) && c.Pubnet {
		report.Next = sendXLM
		return c.printResult(report, "%s", report.Next)
	} else if err != nil {
		return fmt.Errorf("cannot fund the wallet through %s: %w", setting.Name(chain.Network.Name(), "RPC_URL"), err)
	}

	report.Ready, report.Balance, report.Next = balance.Sign() > 0, chain.Network.DefaultAsset().Format(balance), "It can pay."
	switch limits, _ := w.Limits(); {
	case !report.Ready && c.Pubnet:
		report.Next = fmt.Sprintf("Send it USDC on the Stellar network, issued by %s. It needs no memo.", chain.Network.USDCIssuer)
	case !report.Ready:
		report.Next = "Get test USDC at https://faucet.circle.com: choose Stellar Testnet, and give this address."
	case c.Pubnet && !limits.Pubnet:
		report.Next = "It will not spend real money until you run `souk wallet limit --pubnet`."
	}
	return c.printResult(report, "%s holds %s on %s. %s", report.Address, report.Balance, chain.Network.Name(), report.Next)
}
