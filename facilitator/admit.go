package facilitator

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/rules"
	"github.com/souk402/souk/facilitator/sponsor"
)

const (
	admissionTimeout = 5 * time.Second
	// sendWindow is the most ledgers for which our transaction is valid, and so holds its
	// channel. It outlasts a five-minute authorization.
	sendWindow = 90
)

// lastLedger is the last in which our transaction for a payment can land. It lapses no
// later than the authorization, so that it never fails on chain for age.
func lastLedger(expiration, firstSigned uint32) uint32 {
	return min(expiration, firstSigned+sendWindow)
}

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

// admit claims, funds, signs and stores as many tickets as there is room for,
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
		admitted, err := n.claimAll(limited, tx, tickets, ledger)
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
			n.sent.Add(claimOf(a.Authorization), a.submission.Hash)
		}
		return fmt.Errorf("admit payments: %w", err)
	}

	for _, a := range stored {
		sale := a.Sale()
		sale.ID = a.id
		n.tracker.launch(ctx, a.Authorization, a.submission, a.share, max(ledger, a.Since))
		a.answer(&record{
			sale: sale, digest: digestOf(a.Payment), state: Pending, submitted: []string{a.submission.Hash}, subject: a.caller.Subject, justSent: true,
		}, nil)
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
		if t.doubt() == nil {
			t.excuse = reason
		}
	}
}

// claimAll answers the tickets that may not be sent, and writes the claims, leases
// and fees of those that can be.
func (n *network) claimAll(ctx context.Context, tx pgx.Tx, tickets []*ticket, ledger uint32) ([]*admission, error) {
	var reads pgx.Batch
	n.sponsor.Lock(&reads)
	room := n.sponsor.ReadRoom(&reads, ledger, len(tickets))
	spending := n.sponsor.ReadSpending(&reads)
	others := n.sponsor.ReadCompetition(&reads)
	standings := map[*ticket]*standing{}
	for _, t := range tickets {
		standings[t] = n.readStanding(&reads, t)
	}
	if err := tx.SendBatch(ctx, &reads).Close(); err != nil {
		return nil, err
	}

	var admitted []*admission
	var writes pgx.Batch
	full := false
	for _, t := range inTurn(tickets, others, math.MaxInt) {
		if t == nil {
			room.SetAside(tickets[0].draft.Size) // Transfers differ little in size.
			continue
		}
		s := standings[t]
		if s.claimed {
			t.answer(nil, cmp.Or(t.doubt(), errClaimed))
			continue
		}
		if t.waiting.Err() != nil {
			continue
		}
		t.excuse = nil // With the lock held, an earlier commit is no longer in doubt.
		// Once one does not fit, no later one is let past it.
		if full = full || !room.Fits(t.draft.Size); full || hasCopy(admitted, t) {
			continue
		}
		s.include(t, admitted)
		if err := n.permit(t, s, spending); err != nil {
			t.answer(nil, err)
			continue
		}
		a := &admission{ticket: t, id: uuid.Must(uuid.NewV7())}
		n.writeClaim(&writes, a)
		a.channel = n.sponsor.Lease(&writes, room, sponsor.Tenant{Settlement: a.id, Share: a.share, Size: a.draft.Size}, max(ledger, a.Since))
		admitted = append(admitted, a)
	}
	n.sponsor.SaveSpending(&writes, spending)
	return admitted, tx.SendBatch(ctx, &writes).Close()
}

func hasCopy(admitted []*admission, t *ticket) bool {
	return slices.ContainsFunc(admitted, func(a *admission) bool { return claimOf(a.Authorization) == claimOf(t.Authorization) })
}

func (n *network) writeClaim(batch *pgx.Batch, a *admission) {
	sale := a.Sale()
	terms := sale.Requirements
	batch.Queue(`
		INSERT INTO settlements (id, network, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger,
		                         expiration_ledger, subject, subject_budget, max_timeout_seconds, extra, resource, extensions, client, collector)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9::text::numeric, $10, $11, $12, $13, $14, $15, $16, $17, nullif($18, ''), $19)`,
		a.id, n.id, a.Payer, a.Nonce, digestOf(a.Payment), terms.Asset, terms.PayTo, a.To.Base().String(), terms.Amount, int64(a.Since),
		int64(a.Expiration), a.caller.Subject, a.caller.HourlyFeeBudget, terms.MaxTimeoutSeconds,
		[]byte(terms.Extra), []byte(sale.Resource), []byte(sale.Extensions), a.caller.client(), a.caller.reservation())
}

func (n *network) signAndStore(ctx context.Context, tx pgx.Tx, admitted []*admission, ledger uint32) (err error) {
	var batch pgx.Batch
	for _, a := range admitted {
		signedIn := max(ledger, a.Since)
		if a.submission, err = n.sponsor.Sign(a.draft, a.channel, a.bid, lastLedger(a.Expiration, signedIn)); err != nil {
			return err
		}
		writeSubmission(&batch, a.id, a.submission, signedIn)
	}
	return tx.SendBatch(ctx, &batch).Close()
}

func writeSubmission(batch *pgx.Batch, id uuid.UUID, s sponsor.Submission, ledger uint32) {
	batch.Queue(`
		INSERT INTO submissions (settlement_id, attempt, hash, inner_hash, resource_fee, bid, signed_ledger, envelope, repriced)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)`, id, s.Attempt, s.Hash, s.InnerHash, s.ResourceFee, s.Bid, int64(ledger), s.Envelope, s.Repriced)
}
