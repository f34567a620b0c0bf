package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/doctor"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid/treasury"
)

// lossIsNews is how long after a loss of commits the doctor asks for attention.
const lossIsNews = time.Hour

// examineFailover reports a failover or a restore, and what it holds back.
func (c *Doctor) examineFailover(ctx context.Context, findings *doctor.Findings, db *database, chains []chain) error {
	state, err := postgres.ReadState(ctx, db.Pool)
	if err != nil {
		return err
	}
	lost := "commits before " + state.LostAt.UTC().Format(time.RFC3339) + " may have been lost"
	switch {
	case state.Undecided:
		findings.Add("failover", "the database has failed over or been restored", "Keep a replica running: it finds out within seconds whether commits were lost.")
	case state.LostAt.Unix() == 0:
		findings.Add("failover", "no loss of commits has been seen", "")
	case c.AfterRestore || time.Since(state.LostAt) > lossIsNews:
		findings.Add("failover", lost, "")
	default:
		findings.Add("failover", lost, "Repeat any recent `souk keys revoke` and `souk block`. Only synchronous replication prevents such a loss.")
		if err := listWithheld(ctx, findings, db, chains, state); err != nil {
			return err
		}
	}

	paused, err := treasury.IsPaused(ctx, db.Pool)
	if paused {
		findings.Add("prepaid", "withdrawals are paused until the ledger agrees with the chain",
			"A running service needs about two minutes. If it takes longer, `souk prepaid reconcile` says what is missing.")
	}
	return err
}

func listWithheld(ctx context.Context, findings *doctor.Findings, db *database, chains []chain, state postgres.State) error {
	for _, chain := range chains {
		withheld, err := facilitator.Withheld(ctx, db.Pool, chain.Network, state.LostAt)
		if err != nil {
			return err
		}
		check := chain.Name() + " restore"
		findings.Add(check, fmt.Sprintf("of the payments that the database shows as unanswered, %d may have been answered", len(withheld)), "")
		for _, payment := range withheld {
			findings.Add(check, fmt.Sprintf("if it had landed, no success will be given for payer %s, nonce %d, to %s", payment.Payer, payment.Nonce, payment.PayTo), "")
		}
	}
	return nil
}

func (c *Doctor) examineLog(ctx context.Context, findings *doctor.Findings, db *database) error {
	keys, err := c.Service.logKeys()
	if err != nil || !c.Service.BazaarEnabled {
		return err
	}
	err = history.Check(ctx, db.Pool, keys)
	_, lacksKey := errors.AsType[history.KeyError](err)
	switch {
	case err == nil:
		findings.Add("log", "can be signed", "")
	case errors.Is(err, history.ErrNotStarted):
		findings.Add("log", "is started by the first worker", "")
	case lacksKey:
		findings.Add("log", "no running worker has its key, and nor do these settings", err.Error()+".")
	case errors.Is(err, history.ErrDamaged):
		findings.Add("log", err.Error(), "Restore the database from a backup.")
	case errors.Is(err, history.ErrNoWorker):
		findings.Add("log", err.Error(), "Start a replica with the worker role and these settings.")
	default:
		return fmt.Errorf("examine the history log: %w", err)
	}
	return nil
}
