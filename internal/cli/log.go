package cli

import (
	"context"
	"fmt"

	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/setting"
)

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

func (f logKeyFlags) withKeys(ctx context.Context, work func(*app.Database, history.Keyring) error) error {
	keys, err := f.Keyring(f.Storage, f.PubnetSponsorSecret, f.TestnetSponsorSecret)
	if err != nil {
		return err
	}
	db, err := f.OpenDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	return app.NameKeySetting(work(db, keys))
}

type exportKeyCmd struct {
	logKeyFlags `embed:""`
}

func (c *exportKeyCmd) Run(ctx context.Context) error {
	return c.withKeys(ctx, func(db *app.Database, keys history.Keyring) error {
		key, err := history.ExportKey(ctx, db.Pool, keys)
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
	return c.withKeys(ctx, func(db *app.Database, keys history.Keyring) error {
		if _, err := history.ReplaceKey(ctx, db.Pool, keys); err != nil {
			return err
		}
		head, err := history.NewReader(db.Pool).Head(ctx)
		if err == nil {
			fmt.Printf("Epoch %d has begun. Auditors will refuse it until you give them the new key:\n%s\n", head.Epoch, head.Key)
		}
		return err
	})
}
