package doctor

import (
	"context"
	"errors"
	"fmt"

	"github.com/souk402/souk/bazaar/history"
)

func (e *examination) examineLog(ctx context.Context) error {
	keys, err := e.settings.LogKeys()
	if err != nil || !e.settings.BazaarEnabled {
		return err
	}
	err = history.Check(ctx, e.pool, keys)
	_, lacksKey := errors.AsType[history.KeyError](err)
	switch {
	case err == nil:
		e.Add("log", "can be signed", "")
	case errors.Is(err, history.ErrNotStarted):
		e.Add("log", "is started by the first worker", "")
	case lacksKey:
		e.Add("log", "no running worker has its key, and nor do these settings", err.Error()+".")
	case errors.Is(err, history.ErrDamaged):
		e.Add("log", err.Error(), "Restore the database from a backup.")
	case errors.Is(err, history.ErrNoWorker):
		e.Add("log", err.Error(), "Start a replica with the worker role and these settings.")
	default:
		return fmt.Errorf("examine the history log: %w", err)
	}
	return nil
}
