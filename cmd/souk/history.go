package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/history"
	historyroutes "github.com/souk402/souk/discovery/history"
	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/docs"
	"github.com/souk402/souk/internal/httpapi"
	"github.com/souk402/souk/internal/stellar"
	"github.com/souk402/souk/origincheck"
)

type historySettings struct {
	LogSigningKey secret `env:"LOG_SIGNING_KEY" help:"The key that signs the history log, as 64 hexadecimal digits. Only workers need it. Unset, one is made and kept in the database."`
}

func (s *service) addHistory(ctx context.Context) error {
	if !s.settings.BazaarEnabled {
		return nil
	}
	if s.has(roleWorker) {
		// No flood of reads may keep a version out of the log.
		pool, err := s.pool(ctx, "log", 1)
		if err != nil {
			return err
		}
		sequencer, err := history.NewSequencer(ctx, pool, string(s.settings.LogSigningKey))
		if err != nil {
			return blameKey(err)
		}
		s.background(sequencer.Run)
	}
	if !s.has(roleDiscovery) {
		return nil
	}
	log := history.NewReader(s.db.Pool)
	historyroutes.Routes(s.routes.Group("", httpapi.AllowAnyOrigin), log)
	config := pages.Config{Catalog: s.discovery, History: log, Sellers: sellers{s}, Assets: map[string][]stellar.Asset{}, OpenAPI: docs.OpenAPI}
	for _, chain := range s.chains {
		config.Assets[chain.ID] = chain.assets
	}
	pages.Routes(s.routes, config)
	return nil
}

func blameKey(err error) error {
	if fault, ok := errors.AsType[history.KeyError](err); ok {
		return badSetting("LOG_SIGNING_KEY", "%s", string(fault))
	}
	return err
}

// sellers joins the seller page to the origin check, which discovery may not import.
type sellers struct{ *service }

func (s sellers) Find(ctx context.Context, url string) ([]bazaar.Listing, error) {
	return bazaar.Find(ctx, s.db.Pool, url)
}

func (s sellers) DryRun(ctx context.Context, url, method, toolName string) (bazaar.Check, error) {
	report, err := s.checker.DryRun(ctx, origincheck.Request{URL: url, Method: method, ToolName: toolName})
	return report.Check, err
}

func (s sellers) Recheck(ctx context.Context, id uuid.UUID) error { return s.checker.Recheck(ctx, id) }

type logCmd struct {
	ExportKey  exportKeyCmd  `cmd:"" help:"Print the signing key that the database holds, to keep it in LOG_SIGNING_KEY instead."`
	ReplaceKey replaceKeyCmd `cmd:"" help:"Start a new epoch under LOG_SIGNING_KEY, or if that is unset under a new key kept in the database."`
}

type exportKeyCmd struct {
	storageSettings `embed:""`
}

func (c *exportKeyCmd) Run(ctx context.Context) error {
	db, err := c.openDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	key, err := history.ExportKey(ctx, db.Pool)
	if err == nil {
		fmt.Println(key)
	}
	return err
}

type replaceKeyCmd struct {
	storageSettings `embed:""`
	historySettings `embed:""`
}

func (c *replaceKeyCmd) Run(ctx context.Context) error {
	db, err := c.openDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := history.ReplaceKey(ctx, db.Pool, string(c.LogSigningKey)); err != nil {
		return blameKey(err)
	}
	head, err := history.NewReader(db.Pool).Head(ctx)
	if err == nil {
		fmt.Printf("Epoch %d has begun. Auditors will refuse it until you give them the new key:\n%s\n", head.Epoch, head.Key)
	}
	return err
}
