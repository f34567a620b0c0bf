package facilitator

import (
	"errors"
	"math/big"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/sdk/stellar"
)

// A standing is what the database knows against a ticket.
type standing struct {
	claimed bool
	// committed is what the payer's other payments take from the balance that the simulation saw.
	committed                        big.Int
	payerFailures, recipientFailures int
}

func (n *network) readStanding(batch *pgx.Batch, t *ticket) *standing {
	s := new(standing)
	batch.Queue(`
		SELECT EXISTS (SELECT FROM settlements WHERE payer = $2 AND nonce = $3 AND network = $1),
		       ((SELECT coalesce(sum(amount), 0) FROM settlements
		         WHERE state = 'pending' AND network = $1 AND payer = $2 AND asset = $4 AND failure_code IS NULL) +
		        (SELECT coalesce(sum(amount), 0) FROM settlements
		         WHERE state = 'settled' AND payer = $2 AND ledger > $5 AND network = $1 AND asset = $4
		           AND finished_at > now() - interval '2 minutes'))::text,
		       count(*) FILTER (WHERE blamed = $2 AND blamed = payer), count(*) FILTER (WHERE blamed = $6 AND blamed <> payer)
		FROM settlements WHERE blamed IN ($2, $6) AND blamed_at > now() - interval '1 hour' AND network = $1`,
		n.id, t.Payer, t.Nonce, t.Token, int64(t.Since), t.To.Base().String(),
	).QueryRow(func(row pgx.Row) error {
		var committed string
		err := row.Scan(&s.claimed, &committed, &s.payerFailures, &s.recipientFailures)
		s.committed.SetString(committed, 10)
		return err
	})
	return s
}

// include counts the payer's payments that were admitted earlier in the same batch.
func (s *standing) include(t *ticket, admitted []*admission) {
	for _, a := range admitted {
		if a.From == t.From && a.Asset == t.Asset {
			s.committed.Add(&s.committed, a.Amount)
		}
	}
}

// permit applies the limits that protect the sponsor, and reserves the fee. Only
// a payment that has passed simulation gets here, so a forgery spends nobody's quota.
func (n *network) permit(t *ticket, s *standing, spending *sponsor.Spending) error {
	switch limit := n.config.FailureLimit; {
	case limit > 0 && s.payerFailures >= limit:
		return cooldown(CodePayerCooldown, t.From)
	case limit > 0 && s.recipientFailures >= limit:
		return cooldown(CodePayToRateLimited, t.To.Base())
	case t.balance != nil && new(big.Int).Add(&s.committed, t.Amount).Cmp(t.balance) > 0:
		// Each would pass simulation alone, and fail on chain at the sponsor's cost.
		return rules.Refuse(CodePayerRateLimited, "The payer's other payments in flight leave too little for this one. Try again when they have landed.")
	}
	resourceFee := int64(t.resources.ResourceFee)
	switch err := n.sponsor.Afford(spending, charge(t.share, t.caller.HourlyFeeBudget, resourceFee, sponsor.Total(resourceFee, t.bid))); {
	case errors.Is(err, sponsor.ErrCallerBudget):
		return rules.Refuse(CodeCallerBudgetExhausted, "The payment was not sent: %v. Try again later.", err)
	case err != nil:
		return rules.Refuse(CodeSponsorUnavailable, "The payment was not sent: %v. Try again later.", err)
	}
	return nil
}

func cooldown(code string, party stellar.Address) error {
	return rules.Refuse(code, "Too many payments have failed on chain because of %s in the past hour. Try again later.", party)
}

func charge(share fair.Share, subjectBudget, resourceFee, stroops int64) sponsor.Charge {
	return sponsor.Charge{Share: share, SubjectBudget: subjectBudget, Costly: resourceFee > sponsor.CostlyFee, Stroops: stroops}
}
