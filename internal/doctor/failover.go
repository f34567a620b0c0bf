package doctor

import (
	"context"
	"fmt"
	"time"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid/treasury"
)

// lossIsNews is how long after a loss of commits the doctor asks for attention.
const lossIsNews = time.Hour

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
	case e.restored || time.Since(state.LostAt) > lossIsNews:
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
		withheld, err := store.Store{Pool: e.pool}.Uncollected(ctx, chain.Network.ID, state.LostAt)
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
