package cli

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
)

// Log holds the subcommands of souk log.
type Log struct {
	ExportKey  exportKeyCmd  `cmd:"" help:"Print the signing key, to back it up or to set as LOG_SIGNING_KEY."`
	ReplaceKey replaceKeyCmd `cmd:"" help:"Start a new epoch under LOG_SIGNING_KEY, or if that is unset under a new key."`
}

// logKeyFlags are the settings by which a worker finds the key.
type logKeyFlags struct {
	PubnetSponsorSecret  setting.Secret `env:"PUBNET_SPONSOR_SECRET" help:"As the workers have it, if they do."`
	TestnetSponsorSecret setting.Secret `env:"TESTNET_SPONSOR_SECRET" help:"As the workers have it, if they do."`

	app.History `embed:""`
	app.Storage `embed:""`
}

func (f logKeyFlags) withKeys(ctx context.Context, work func(*pgxpool.Pool, history.Keyring) error) error {
	keys, err := f.Keyring(f.Storage, f.PubnetSponsorSecret, f.TestnetSponsorSecret)
	if err != nil {
		return err
	}
	return f.WithDatabase(ctx, func(pool *pgxpool.Pool) error {
		return app.NameKeySetting(work(pool, keys))
	})
}

type exportKeyCmd struct {
	logKeyFlags `embed:""`
}

func (c *exportKeyCmd) Run(ctx context.Context) error {
	return c.withKeys(ctx, func(pool *pgxpool.Pool, keys history.Keyring) error {
		key, err := history.ExportKey(ctx, pool, keys)
		if err == nil {
			fmt.Println(key)
		}
		return err
	})
}

type replaceKeyCmd struct {
	logKeyFlags `embed:""`
}

func (c *replaceKeyCmd) Run(ctx context.Context) error {
	return c.withKeys(ctx, func(pool *pgxpool.Pool, keys history.Keyring) error {
		if _, err := history.ReplaceKey(ctx, pool, keys); err != nil {
			return err
		}
		head, err := history.NewReader(pool).Head(ctx)
		if err == nil {
			fmt.Printf("Epoch %d has begun. Auditors will refuse it until you give them the new key:\n%s\n", head.Epoch, head.Key)
		}
		return err
	})
}
