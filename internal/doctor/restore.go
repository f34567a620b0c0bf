package doctor

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid"
)

// afterRestore declares the loss that the service would mostly have noticed, and takes the
// steps that are too disruptive to take on a suspicion: a freeze, and revoking prepaid keys.
func (e *examination) afterRestore(ctx context.Context) error {
	// Every replica, whatever its roles, keeps this pool busy.
	serving, err := countConnections(ctx, e.pool, "access")
	if err != nil {
		return fmt.Errorf("look for running replicas: %w", err)
	}
	if serving > 0 {
		return fmt.Errorf("stop every replica before --after-restore: %d of their connections are open", serving)
	}

	state, err := postgres.DeclareRestore(ctx, e.pool)
	if err != nil {
		return err
	}
	frozen, err := prepaid.FreezeAndRevoke(ctx, e.pool)
	if err != nil {
		return fmt.Errorf("freeze prepaid balances: %w", err)
	}
	if frozen {
		e.Add("prepaid", "balances are frozen, and their API keys and allowances are revoked",
			"Start the service, run `souk prepaid reconcile` and book what it lists. Then run it with --unfreeze.")
	}

	if err := e.listWithheld(ctx, state); err != nil {
		return err
	}

	keys, err := e.settings.LogKeys()
	if err != nil {
		return err
	}
	epoch, err := history.StartEpoch(ctx, e.pool, keys, "Restored from a backup.")
	if err != nil {
		return app.NameKeySetting(err)
	}
	e.Add("log", fmt.Sprintf("epoch %d has begun, and auditors will be told", epoch.Number), "")

	// Revocations since the backup are lost with it, and nothing on the chain can bring them back.
	all, err := access.ListKeys(ctx, e.pool)
	for _, key := range all {
		if key.RevokedAt == nil {
			e.Add("keys", key.Name+" is in use: revoke it again if you did since the backup", "")
		}
	}
	e.Add("blocks", "are as in the backup: repeat any `souk block` made since", "")
	return err
}

// countConnections counts the connections that pools of this name have open, in any process.
func countConnections(ctx context.Context, pool *pgxpool.Pool, name string) (open int, err error) {
	err = pool.QueryRow(ctx, `
		SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'souk ' || $1`, name).Scan(&open)
	return open, err
}
