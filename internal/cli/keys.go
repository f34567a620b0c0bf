package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/stellar"
)

// Keys holds the subcommands of souk keys.
type Keys struct {
	app.Storage `embed:""`
	outputFlags `embed:""`

	List   keysListCmd   `cmd:"" default:"withargs" help:"List the keys, with their payments and fees."`
	Create keysCreateCmd `cmd:"" help:"Create a key and print its secret, once."`
	Revoke keysRevokeCmd `cmd:"" help:"Revoke a key on every replica."`
}

type keysCreateCmd struct {
	Name          string            `arg:"" help:"Whose key it is."`
	Network       []stellar.Network `env:"NETWORKS" default:"testnet" help:"The network it pays on: testnet or pubnet."`
	RatePerMinute uint32            `default:"60000" help:"Its own rate limit. 0 is unlimited."`
	XLMPerHour    facilitator.XLM   `name:"xlm-per-hour" help:"Its own fee budget. Unset, it has a caller's share of the network's."`
}

func (c *keysCreateCmd) Run(ctx context.Context, keys *Keys) error {
	if c.Name == "" {
		return setting.Errorf("<name>", "it must not be empty")
	}
	if len(c.Network) != 1 {
		return setting.Errorf("--network", "choose testnet or pubnet")
	}
	network := c.Network[0]
	return keys.WithDatabase(ctx, func(pool *pgxpool.Pool) error {
		key, err := access.CreateKey(ctx, pool, access.Key{
			Name: c.Name, Network: network.ID, RatePerMinute: int(c.RatePerMinute), HourlyFeeBudget: int64(c.XLMPerHour),
		})
		if err != nil {
			return err
		}
		if keys.JSON {
			return printJSON(map[string]string{"name": c.Name, "network": network.ID, "key": key})
		}
		fmt.Println(key)
		fmt.Fprintf(os.Stderr, "This key is for %s and is not shown again. Send it as: Authorization: Bearer KEY\n", network)
		return nil
	})
}

const revokedNotice = "Revoked. Every replica refuses the key within two seconds."

type keysRevokeCmd struct {
	Name string `arg:"" help:"The key's name."`
}

func (c *keysRevokeCmd) Run(ctx context.Context, keys *Keys) error {
	return keys.WithDatabase(ctx, func(pool *pgxpool.Pool) error {
		if err := access.RevokeKey(ctx, pool, c.Name); err != nil {
			return err
		}
		return keys.printResult(map[string]string{"revoked": c.Name}, revokedNotice)
	})
}
