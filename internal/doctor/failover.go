package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid"
	"github.com/souk402/souk/internal/prepaid/treasury"
)

// lossAlertPeriod is how long after a loss of commits the doctor reports a fault.
const lossAlertPeriod = time.Hour

// examineFailover reports a failover or a restore, and what it holds back.
func (e *examination) examineFailover(ctx context.Context) error {
	state, err := postgres.ReadState(ctx, e.pool)
	if err != nil {
		return err
	}
	lost := "commits before " + state.LostAt.UTC().Format(time.RFC3339) + " may have been lost"
	switch {
	case state.Undecided:
		e.Add("failover", "the database has failed over or been restored", "Keep a replica running: it finds out within seconds whether commits were lost.")
	case state.LostAt.Unix() == 0:
		e.Add("failover", "no loss of commits has been seen", "")
	case e.restored || time.Since(state.LostAt) > lossAlertPeriod:
		e.Add("failover", lost, "")
	default:
		e.Add("failover", lost, "Repeat any recent `souk keys revoke` and `souk block`. Only synchronous replication prevents such a loss.")
		if err := e.listWithheld(ctx, state); err != nil {
			return err
		}
	}

	paused, err := treasury.IsPaused(ctx, e.pool)
	if paused {
		e.Add("prepaid", "withdrawals are paused until the ledger agrees with the chain",
			"A running service needs about two minutes. If it takes longer, `souk prepaid reconcile` says what is missing.")
	}
	return err
}

func (e *examination) listWithheld(ctx context.Context, state postgres.State) error {
	for _, chain := range e.chains {
		withheld, err := store.Store{Pool: e.pool}.Uncollected(ctx, chain.ID, state.LostAt)
		if err != nil {
			return err
		}
		check := chain.Name() + " restore"
		e.Add(check, fmt.Sprintf("of the payments that the database shows as unanswered, %d may have been answered", len(withheld)), "")
		for _, payment := range withheld {
			e.Add(check, fmt.Sprintf("if it had landed, no success will be given for payer %s, nonce %d, to %s", payment.Payer, payment.Nonce, payment.PayTo), "")
		}
	}
	return nil
}

// afterRestore records a loss of commits, which the service cannot always notice by itself. It also freezes
// prepaid balances and revokes their keys, which is too disruptive for the service to do unasked.
func (e *examination) afterRestore(ctx context.Context) error {
	// Every replica, whatever its roles, keeps a connection of this pool open.
	var serving int
	err := e.pool.QueryRow(ctx, `
		SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'souk access'`).Scan(&serving)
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
