package facilitator

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/stellar"
)

const admissionTimeout = 5 * time.Second

var (
	errNotStored = rules.Refuse(CodeSigningFailed, "The facilitator could not store the transaction, so it was not sent. Send the same request again.")
	errNoSponsor = rules.Refuse(CodeSponsorUnavailable, "The sponsor's account is not funded yet, and the payment was not sent. Try again later.")
)

// An admission is a ticket that has been given a channel and a share of the budget.
type admission struct {
	*ticket
	id         uuid.UUID
	channel    sponsor.Channel
	submission sponsor.Submission
}

// A standing is what the database knows against a ticket.
type standing struct {
	claimed bool
	// committed is what the payer's other payments take from the balance that the simulation saw.
	committed                        big.Int
	payerFailures, recipientFailures int
}

// admit claims, funds, signs and stores as many tickets as there are channels,
// in one transaction, and then sends them. It leaves the rest unanswered.
func (n *network) admit(ctx context.Context, tickets []*ticket) error {
	if _, funded := n.sponsor.Spendable(); !funded {
		excuse(tickets, errNoSponsor)
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	ledger := n.follower.Latest()
	var stored []*admission
	err := pgx.BeginFunc(limited, n.pool, func(tx pgx.Tx) error {
		admitted, err := n.claim(limited, tx, tickets)
		if err == nil {
			err = n.signAndStore(limited, tx, admitted, ledger)
		}
		if err == nil {
			stored = admitted
		}
		return err
	})
	if err != nil {
		excuse(tickets, errNotStored)
		for _, a := range stored {
			a.excuse = &doubtfulCommit{a.submission.Hash}
		}
		return fmt.Errorf("admit payments: %w", err)
	}

	for _, a := range stored {
		sale := a.Sale()
		sale.ID = a.id
		n.tracker.launch(ctx, a.Authorization, a.submission, max(ledger, a.Since))
		a.answer(&record{sale: sale, digest: a.Digest(), state: Pending, submitted: a.submission.Hash, subject: a.caller.Subject, justSent: true}, nil)
	}
	// Copies within the batch now have a record to wait on.
	for _, t := range tickets {
		if !t.isAnswered() && hasCopy(stored, t) {
			t.answer(nil, errClaimed)
		}
	}
	return nil
}

// excuse notes why tickets are still waiting. A doubt outranks any other reason.
func excuse(tickets []*ticket, reason error) {
	for _, t := range tickets {
		if _, doubtful := errors.AsType[*doubtfulCommit](t.excuse); !doubtful {
			t.excuse = reason
		}
	}
}

// claim answers the tickets that may not be sent, and writes the claims, leases
// and fees of those that can be.
func (n *network) claim(ctx context.Context, tx pgx.Tx, tickets []*ticket) ([]*admission, error) {
	var reads pgx.Batch
	var channels []sponsor.Channel
	n.sponsor.Lock(&reads)
	n.sponsor.ReadFreeChannels(&reads, len(tickets), &channels)
	spending := n.sponsor.ReadSpending(&reads)
	standings := make([]standing, len(tickets))
	for i, t := range tickets {
		n.readStanding(&reads, t, &standings[i])
	}
	if err := tx.SendBatch(ctx, &reads).Close(); err != nil {
		return nil, err
	}

	var admitted []*admission
	var writes pgx.Batch
	for i, t := range tickets {
		s := &standings[i]
		if s.claimed {
			// If the claim is this ticket's own, its caller must hear pending even should the record prove unreadable.
			if doubt, ok := errors.AsType[*doubtfulCommit](t.excuse); ok {
				t.answer(nil, doubt)
			} else {
				t.answer(nil, errClaimed)
			}
			continue
		}
		if t.waiting.Err() != nil {
			continue
		}
		t.excuse = nil // With the lock held, an earlier commit is no longer in doubt.
		if hasCopy(admitted, t) || len(admitted) == len(channels) {
			continue
		}
		s.include(t, admitted)
		if err := n.permit(t, s, spending); err != nil {
			t.answer(nil, err)
			continue
		}
		a := &admission{ticket: t, id: uuid.Must(uuid.NewV7()), channel: channels[len(admitted)]}
		n.writeClaim(&writes, a)
		n.sponsor.Lease(&writes, a.channel, a.id)
		admitted = append(admitted, a)
	}
	n.sponsor.SaveSpending(&writes, spending)
	return admitted, tx.SendBatch(ctx, &writes).Close()
}

func (n *network) readStanding(batch *pgx.Batch, t *ticket, s *standing) {
	batch.Queue(`
		SELECT EXISTS (SELECT FROM settlements WHERE payer = $2 AND nonce = $3 AND network = $1),
		       ((SELECT coalesce(sum(amount), 0) FROM settlements
		         WHERE state = 'pending' AND network = $1 AND payer = $2 AND asset = $4 AND failure_code IS NULL) +
		        (SELECT coalesce(sum(amount), 0) FROM settlements
		         WHERE state = 'settled' AND payer = $2 AND ledger > $5 AND network = $1 AND asset = $4
		           AND finished_at > now() - interval '1 minute'))::text,
		       count(*) FILTER (WHERE blamed = $2 AND blamed = payer), count(*) FILTER (WHERE blamed = $6 AND blamed <> payer)
		FROM settlements WHERE blamed IN ($2, $6) AND blamed_at > now() - interval '1 hour' AND network = $1`,
		n.id, t.Payer, t.Nonce, t.Token, int64(t.Since), t.To.Base().String(),
	).QueryRow(func(row pgx.Row) error {
		var committed string
		err := row.Scan(&s.claimed, &committed, &s.payerFailures, &s.recipientFailures)
		s.committed.SetString(committed, 10)
		return err
	})
}

func hasCopy(admitted []*admission, t *ticket) bool {
	return slices.ContainsFunc(admitted, func(a *admission) bool { return claimOf(a.Authorization) == claimOf(t.Authorization) })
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
	switch err := n.sponsor.Afford(spending, charge(t.caller.Subject, t.caller.HourlyFeeBudget, resourceFee, sponsor.Total(resourceFee, t.bid))); {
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

func charge(subject string, subjectBudget, resourceFee, stroops int64) sponsor.Charge {
	return sponsor.Charge{Subject: subject, SubjectBudget: subjectBudget, Costly: resourceFee > sponsor.CostlyFee, Stroops: stroops}
}

func (n *network) writeClaim(batch *pgx.Batch, a *admission) {
	sale := a.Sale()
	terms := sale.Requirements
	batch.Queue(`
		INSERT INTO settlements (id, network, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger,
		                         expiration_ledger, subject, subject_budget, max_timeout_seconds, extra, resource, extensions, client)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9::text::numeric, $10, $11, $12, $13, $14, $15, $16, $17, nullif($18, ''))`,
		a.id, n.id, a.Payer, a.Nonce, a.Digest(), terms.Asset, terms.PayTo, a.To.Base().String(), terms.Amount, int64(a.Since),
		int64(a.Expiration), a.caller.Subject, a.caller.HourlyFeeBudget, terms.MaxTimeoutSeconds,
		[]byte(terms.Extra), []byte(sale.Resource), []byte(sale.Extensions), clientOf(a.caller))
}

func (n *network) signAndStore(ctx context.Context, tx pgx.Tx, admitted []*admission, ledger uint32) (err error) {
	var batch pgx.Batch
	for _, a := range admitted {
		if a.submission, err = n.sponsor.Sign(a.Envelope().V1.Tx.Operations[0], a.resources, a.Expiration, a.channel, a.bid); err != nil {
			return err
		}
		writeSubmission(&batch, a.id, a.submission, max(ledger, a.Since))
	}
	return tx.SendBatch(ctx, &batch).Close()
}

func writeSubmission(batch *pgx.Batch, id uuid.UUID, s sponsor.Submission, ledger uint32) {
	batch.Queue(`
		INSERT INTO submissions (settlement_id, attempt, hash, inner_hash, resource_fee, bid, signed_ledger, envelope)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`, id, s.Attempt, s.Hash, s.InnerHash, s.ResourceFee, s.Bid, int64(ledger), s.Envelope)
}
