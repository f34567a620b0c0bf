package app

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery/historyapi"
	"github.com/souk402/souk/discovery/pages"
	"github.com/souk402/souk/docs"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/origincheck"
)

// History holds the settings of the history log.
type History struct {
	LogSigningKey setting.Secret `env:"LOG_SIGNING_KEY" help:"The key that signs the history log, as 64 hexadecimal digits. Only workers need it. Unset, one is derived from the sponsor's secret if that is set, or else made under DATA_DIR."`
}

// Keyring returns the places where the log's signing key may be found.
func (h History) Keyring(storage Storage, sponsors ...setting.Secret) (history.Keyring, error) {
	dir, err := storage.Dir()
	keys := history.Keyring{Secret: string(h.LogSigningKey), Dir: filepath.Join(dir, "log")}
	for _, sponsor := range sponsors {
		if sponsor != "" {
			keys.Shared = append(keys.Shared, string(sponsor))
		}
	}
	return keys, err
}

// LogKeys returns the keyring of a replica with these settings.
func (c *Settings) LogKeys() (history.Keyring, error) {
	return c.Keyring(c.Storage, c.Payments.Pubnet.SponsorSecret, c.Payments.Testnet.SponsorSecret)
}

func (s *Service) addHistory(ctx context.Context) error {
	if !s.settings.BazaarEnabled {
		return nil
	}
	if s.has(RoleWorker) {
		// The log has its own pool, so that a flood of reads cannot delay signing.
		pool, err := s.pool(ctx, "log")
		if err != nil {
			return err
		}
		keys, err := s.settings.LogKeys()
		if err != nil {
			return err
		}
		sequencer, err := history.NewSequencer(ctx, pool, keys)
		if err != nil {
			return NameKeySetting(err)
		}
		s.ready.Add("log", sequencer.Ready)
		s.background(sequencer.Run)
	} else {
		s.ready.Add("log", history.NewReader(s.accessPool).Ready)
	}
	if !s.has(RoleDiscovery) {
		return nil
	}
	log := history.NewReader(s.db.Pool)
	historyapi.Routes(s.routes.Group("", httpapi.AllowAnyOrigin), log)
	config := pages.Config{Catalog: s.discovery, History: log, Sellers: sellers{s}, Assets: s.assets(), OpenAPI: docs.OpenAPI, Dev: s.settings.Dev}
	config.Keys = s.keyAdvice()
	pages.Routes(s.router, config, s.gate.Handle)
	return nil
}

// NameKeySetting makes an error about the signing key a setting.Error, and returns any other error unchanged.
func NameKeySetting(err error) error {
	if fault, ok := errors.AsType[history.KeyError](err); ok {
		return setting.Errorf("LOG_SIGNING_KEY", "%s", string(fault))
	}
	return err
}

// sellers joins the seller page to the origin check, which discovery may not import.
type sellers struct{ *Service }

func (s sellers) DryRun(ctx context.Context, url, method, toolName string) (bazaar.Report, error) {
	return s.checker.DryRun(ctx, origincheck.Request{URL: url, Method: method, ToolName: toolName})
}

func (s sellers) Recheck(ctx context.Context, id uuid.UUID) error { return s.catalog.Recheck(ctx, id) }
