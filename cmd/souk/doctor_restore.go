package main

import (
	"context"
	"fmt"

	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/prepaid"
)

// afterRestore has each part square what the backup remembers with what has happened since.
func (c *doctorCmd) afterRestore(ctx context.Context, db *database, chains []chain) ([]finding, error) {
	var serving int
	// Every replica, whatever its roles, keeps this pool busy.
	err := db.QueryRow(ctx, `
		SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'souk access'`).Scan(&serving)
	if err != nil {
		return nil, fmt.Errorf("look for running replicas: %w", err)
	}
	if serving > 0 {
		return nil, fmt.Errorf("stop every replica before --after-restore: %d of their connections are open", serving)
	}

	var findings []finding
	frozen, err := prepaid.AfterRestore(ctx, db.Pool)
	if err != nil {
		return nil, fmt.Errorf("freeze prepaid balances: %w", err)
	}
	if frozen {
		findings = append(findings, finding{"prepaid", "balances are frozen, and their API keys and allowances are revoked", "Run `souk prepaid reconcile` and book what it lists. Then start the service, and run it with --unfreeze."})
	}

	for _, chain := range chains {
		restored, err := facilitator.AfterRestore(ctx, db.Pool, chain.rpc, chain.Network)
		if err != nil {
			return nil, fmt.Errorf("reconcile with %s: %w", chain.Name(), err)
		}
		findings = append(findings, finding{Check: chain.Name() + " restore", Detail: fmt.Sprintf(
			"%d payments are still in flight, and %d may have been answered since the backup", restored.InFlight, len(restored.Withheld))})
		for _, payment := range restored.Withheld {
			findings = append(findings, finding{Check: chain.Name() + " restore", Detail: fmt.Sprintf(
				"no success will be given for payer %s, nonce %d, to %s", payment.Payer, payment.Nonce, payment.PayTo)})
		}
	}

	keys, err := c.Service.logKeys()
	if err != nil {
		return nil, err
	}
	epoch, err := history.StartEpoch(ctx, db.Pool, keys, "Restored from a backup.")
	if err != nil {
		return nil, blameKey(err)
	}
	findings = append(findings, finding{Check: "log", Detail: fmt.Sprintf("epoch %d has begun, and auditors will be told", epoch.Number)})

	// Revocations since the backup are lost with it, and nothing on the chain can bring them back.
	return append(findings, finding{Check: "keys", Detail: "are as in the backup: repeat any `souk keys revoke` or `souk block` since"}), nil
}
