package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/wallet"
	"github.com/souk402/souk/sdk/stellar"
)

func (f walletFlags) setLimits(change func(*wallet.Limits) error) error {
	w, _, err := f.open()
	if err != nil {
		return err
	}
	limits, err := w.SetLimits(change)
	if err != nil {
		return err
	}
	return f.printResult(limits, "%s", describeLimits(limits))
}

func describeLimits(l wallet.Limits) string {
	where, whom := "on testnet only", "any seller"
	if l.Pubnet {
		where = "on testnet and, where PUBNET_RPC_URL is set, with real money on pubnet"
	}
	if len(l.Allowed) > 0 {
		whom = "only " + strings.Join(l.Allowed, ", ")
	}
	return fmt.Sprintf("The wallet pays at most %s a call and %s a day, %s, to %s.", l.PerCall, l.PerDay, where, whom)
}

type walletLimitCmd struct {
	PerDay  *string `placeholder:"N" help:"The most to pay in any 24 hours, in the asset's units."`
	PerCall *string `placeholder:"N" help:"The most to pay for one call, in the asset's units."`
	Pubnet  *bool   `negatable:"" help:"Whether to pay on pubnet, with real money."`

	walletFlags `embed:""`
}

func (c *walletLimitCmd) Run() error {
	return c.setLimits(func(l *wallet.Limits) error {
		if c.Pubnet != nil {
			l.Pubnet = *c.Pubnet
		}
		return cmp.Or(setAmount(&l.PerDay, "--per-day", c.PerDay), setAmount(&l.PerCall, "--per-call", c.PerCall))
	})
}

func setAmount(limit *string, flag string, given *string) error {
	if given == nil {
		return nil
	}
	amount, err := stellar.ParseUnits(*given, stellar.ClassicDecimals)
	if err != nil {
		return setting.Errorf(flag, "%w", err)
	}
	*limit = stellar.FormatUnits(amount, stellar.ClassicDecimals)
	return nil
}

type walletAllowCmd struct {
	Sellers []string `arg:"" optional:"" name:"host-or-account" help:"A host such as api.example.com, or a payee's Stellar address."`
	Remove  bool     `xor:"change" help:"Take them off the list."`
	Anyone  bool     `xor:"change" help:"Empty the list, so that any seller can be paid."`

	walletFlags `embed:""`
}

func (c *walletAllowCmd) Run() error {
	return c.setLimits(func(l *wallet.Limits) error {
		for _, text := range c.Sellers {
			seller, err := wallet.ParseAllowed(text)
			switch i := slices.Index(l.Allowed, seller); {
			case err != nil:
				return setting.Error{Err: err}
			case c.Anyone:
				return setting.Errorf("--anyone", "it takes no host or account")
			case c.Remove && i < 0:
				return setting.Errorf("--remove", "%s is not on the list", seller)
			case c.Remove && len(l.Allowed) == 1:
				return setting.Errorf("--remove", "an empty list allows any seller; to have that, use --anyone")
			case c.Remove:
				l.Allowed = slices.Delete(l.Allowed, i, i+1)
			case i < 0:
				l.Allowed = append(l.Allowed, seller)
			}
		}
		if c.Anyone {
			l.Allowed = nil
		}
		return nil
	})
}
