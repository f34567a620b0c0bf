package cli

import (
	"context"
	"fmt"

	"github.com/souk402/souk/bazaar/history"
)

type Log struct {
	ExportKey  exportKeyCmd  `cmd:"" help:"Print the signing key, to back it up or to set as LOG_SIGNING_KEY."`
	ReplaceKey replaceKeyCmd `cmd:"" help:"Start a new epoch under LOG_SIGNING_KEY, or if that is unset under a new key."`
}

// logKeyFlags are the settings by which a worker finds the key.
type logKeyFlags struct {
	PubnetSponsorSecret  secret `env:"PUBNET_SPONSOR_SECRET" help:"As the workers have it, if they do."`
	TestnetSponsorSecret secret `env:"TESTNET_SPONSOR_SECRET" help:"As the workers have it, if they do."`

	historySettings `embed:""`
	storageSettings `embed:""`
}

func (f logKeyFlags) withKeys(ctx context.Context, work func(*database, history.Keyring) error) error {
	keys, err := f.keyring(f.storageSettings, f.PubnetSponsorSecret, f.TestnetSponsorSecret)
	if err != nil {
		return err
	}
	db, err := f.openDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	return blameKey(work(db, keys))
}

type exportKeyCmd struct {
	logKeyFlags `embed:""`
}

func (c *exportKeyCmd) Run(ctx context.Context) error {
	return c.withKeys(ctx, func(db *database, keys history.Keyring) error {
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
	return c.withKeys(ctx, func(db *database, keys history.Keyring) error {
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
