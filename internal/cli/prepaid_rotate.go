package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/prepaid"
	"github.com/souk402/souk/internal/prepaid/treasury"
)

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
