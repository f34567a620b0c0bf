package cli

import (
	"context"
	"fmt"

	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/doctor"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid"
)

// afterRestore declares the loss that the service would mostly have noticed, and takes the
// steps that are too disruptive to take on a suspicion: a freeze, and revoking prepaid keys.
func (c *Doctor) afterRestore(ctx context.Context, findings *doctor.Findings, db *database, chains []chain) error {
	// Every replica, whatever its roles, keeps this pool busy.
	serving, err := doctor.Connections(ctx, db.Pool, "access")
	if err != nil {
		return fmt.Errorf("look for running replicas: %w", err)
	}
	if serving > 0 {
		return fmt.Errorf("stop every replica before --after-restore: %d of their connections are open", serving)
	}

	state, err := postgres.DeclareRestore(ctx, db.Pool)
	if err != nil {
		return err
	}
	frozen, err := prepaid.AfterRestore(ctx, db.Pool)
	if err != nil {
		return fmt.Errorf("freeze prepaid balances: %w", err)
	}
	if frozen {
		findings.Add("prepaid", "balances are frozen, and their API keys and allowances are revoked",
			"Start the service, run `souk prepaid reconcile` and book what it lists. Then run it with --unfreeze.")
	}

	if err := listWithheld(ctx, findings, db, chains, state); err != nil {
		return err
	}

	keys, err := c.Service.logKeys()
	if err != nil {
		return err
	}
	epoch, err := history.StartEpoch(ctx, db.Pool, keys, "Restored from a backup.")
	if err != nil {
		return blameKey(err)
	}
	findings.Add("log", fmt.Sprintf("epoch %d has begun, and auditors will be told", epoch.Number), "")

	// Revocations since the backup are lost with it, and nothing on the chain can bring them back.
	all, err := access.ListKeys(ctx, db.Pool)
	for _, key := range all {
		if key.RevokedAt == nil {
			findings.Add("keys", key.Name+" is in use: revoke it again if you did since the backup", "")
		}
	}
	findings.Add("blocks", "are as in the backup: repeat any `souk block` made since", "")
	return err
}
