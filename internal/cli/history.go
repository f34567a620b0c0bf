package cli

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/history"
	historyroutes "github.com/souk402/souk/discovery/history"
	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/docs"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/origincheck"
	"github.com/souk402/souk/sdk/stellar"
)

type historySettings struct {
	LogSigningKey secret `env:"LOG_SIGNING_KEY" help:"The key that signs the history log, as 64 hexadecimal digits. Only workers need it. Unset, one is derived from the sponsor's secret if that is set, or else made under DATA_DIR."`

	dev pages.Dev // set only by souk dev
}

func (h historySettings) keyring(storage storageSettings, sponsors ...secret) (history.Keyring, error) {
	dir, err := storage.dataDir()
	keys := history.Keyring{Secret: string(h.LogSigningKey), Dir: filepath.Join(dir, "log")}
	for _, sponsor := range sponsors {
		if sponsor != "" {
			keys.Shared = append(keys.Shared, string(sponsor))
		}
	}
	return keys, err
}

func (c *Serve) logKeys() (history.Keyring, error) {
	return c.keyring(c.storageSettings, c.Pubnet.SponsorSecret, c.Testnet.SponsorSecret)
}

func (s *service) addHistory(ctx context.Context) error {
	if !s.settings.BazaarEnabled {
		return nil
	}
	if s.has(roleWorker) {
		// No flood of reads may keep a version out of the log.
		pool, err := s.pool(ctx, "log")
		if err != nil {
			return err
		}
		keys, err := s.settings.logKeys()
		if err != nil {
			return err
		}
		sequencer, err := history.NewSequencer(ctx, pool, keys)
		if err != nil {
			return blameKey(err)
		}
		s.ready.Add("log", sequencer.Ready)
		s.background(sequencer.Run)
	}
	if !s.has(roleDiscovery) {
		return nil
	}
	log := history.NewReader(s.db.Pool)
	historyroutes.Routes(s.routes.Group("", httpapi.AllowAnyOrigin), log)
	config := pages.Config{Catalog: s.discovery, History: log, Sellers: sellers{s}, Assets: map[string][]stellar.Asset{}, OpenAPI: docs.OpenAPI}
	config.Dev = s.settings.dev
	for _, chain := range s.chains {
		config.Assets[chain.ID] = chain.assets
	}
	pages.Routes(s.router, config, s.gate.Handle)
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

func (s sellers) DryRun(ctx context.Context, url, method, toolName string) (bazaar.Report, error) {
	return s.checker.DryRun(ctx, origincheck.Request{URL: url, Method: method, ToolName: toolName})
}

func (s sellers) Recheck(ctx context.Context, id uuid.UUID) error { return s.checker.Recheck(ctx, id) }
