package facilitator

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
)

// errCannotReplace means that the budget, or the want of a channel account, rules out a new attempt for now.
var errCannotReplace = errors.New("the transaction cannot be replaced yet")

// resend gets a transaction whose sequence number is still free into a ledger, with a higher bid if it needs one.
func (t *tracker) resend(ctx context.Context, p *inFlight, ledger uint32) error {
	tx := p.Transaction
	waited := ledger - min(ledger, tx.SignedLedger)
	bid := t.sponsor.Fees.NextBid(sponsor.Submission{Attempt: tx.Attempt, ResourceFee: tx.ResourceFee, Bid: tx.Bid}, waited, p.lastSend.isOutbid())
	if bid == tx.Bid && p.lastSend.isQueued() && waited < sponsor.StuckLedgers {
		return nil
	}
	current, err := t.store.Submission(ctx, tx)
	if err != nil {
		return err
	}
	if bid != tx.Bid {
		if replaced, err := t.rebid(ctx, p, current, ledger, bid); replaced || err != nil {
			return err
		}
	}
	go t.send(context.WithoutCancel(ctx), p.watch, current, p.Share)
	return nil
}

// rebid changes the bid, if the budget allows.
func (t *tracker) rebid(ctx context.Context, p *inFlight, current sponsor.Submission, ledger uint32, bid int64) (replaced bool, err error) {
	var spending *sponsor.Spending
	return t.replace(ctx, p, ledger,
		func(reads *pgx.Batch) { spending = t.sponsor.ReadSpending(reads) },
		func(writes *pgx.Batch) (sponsor.Submission, error) {
			rise := sponsor.Total(0, bid-current.Bid)
			if rise > 0 && t.sponsor.Afford(spending, sponsor.NewCharge(p.Share, p.SubjectBudget, current.ResourceFee, rise)) != nil {
				return sponsor.Submission{}, errCannotReplace
			}
			t.sponsor.SaveSpending(writes, spending)
			return t.sponsor.Rebid(current, bid)
		})
}

// reprice sends once more a payment whose transaction failed for want of rent. Only
// the fee changes, so the footprint is still the one whose effects were checked.
func (t *tracker) reprice(ctx context.Context, p *inFlight, ledger uint32, sequence *int64) (replaced bool, err error) {
	current, err := t.store.Submission(ctx, p.Transaction)
	if err != nil {
		return false, err
	}
	fee, err := t.simulator.currentFee(ctx, current, ledger)
	if fee == 0 {
		return false, err
	}
	return t.move(ctx, p, ledger, sequence, fee)
}

// move signs the transaction again on a free channel account. If another transaction took its sequence number
// it cost nothing, so its fee stays reserved and newFee is 0. If it failed on chain, newFee is the resource
// fee of the second transaction, which the budget must allow.
func (t *tracker) move(ctx context.Context, p *inFlight, ledger uint32, sequence *int64, newFee int64) (replaced bool, err error) {
	current, err := t.store.Submission(ctx, p.Transaction)
	if err != nil {
		return false, err
	}
	p.progress.sequenceUsedBy, p.progress.sequenceLowSince = 0, 0
	var capacity *sponsor.Capacity
	var spending *sponsor.Spending
	return t.replace(ctx, p, ledger,
		func(reads *pgx.Batch) {
			sponsor.Release(reads, *p.Channel, p.Transaction.ID, sequence)
			capacity, spending = t.sponsor.ReadCapacity(reads, ledger, 1), t.sponsor.ReadSpending(reads)
		},
		func(writes *pgx.Batch) (sponsor.Submission, error) {
			// It has waited longest, so it does not queue for a share of the ledger.
			charge := sponsor.NewCharge(p.Share, p.SubjectBudget, newFee, sponsor.Total(newFee, current.Bid))
			if !capacity.HasChannel() || newFee > 0 && t.sponsor.Afford(spending, charge) != nil {
				return sponsor.Submission{}, errCannotReplace
			}
			t.sponsor.SaveSpending(writes, spending)
			channel := t.sponsor.Lease(writes, capacity, sponsor.Holder{Transaction: p.Transaction.ID, Share: p.Share}, ledger)
			next, err := t.sponsor.Move(current, channel, cmp.Or(newFee, current.ResourceFee))
			next.Repriced = newFee > 0
			return next, err
		})
}

// replace stores and sends a transaction's next attempt. In one database transaction it runs the queries that
// read queues, and then those that sign queues. Of replicas that try at once, only one gets as far as sign.
func (t *tracker) replace(ctx context.Context, p *inFlight, ledger uint32, read func(*pgx.Batch), sign func(*pgx.Batch) (sponsor.Submission, error)) (replaced bool, err error) {
	var next sponsor.Submission
	err = pgx.BeginFunc(ctx, t.store.Pool, func(tx pgx.Tx) (err error) {
		var reads, writes pgx.Batch
		t.sponsor.Lock(&reads)
		store.LockForReplacement(&reads, p.OpenPayment)
		read(&reads)
		if err := tx.SendBatch(ctx, &reads).Close(); err != nil {
			return err
		}
		if next, err = sign(&writes); err != nil {
			return err
		}
		store.AddAttempt(&writes, p.Transaction.ID, next, ledger)
		return tx.SendBatch(ctx, &writes).Close()
	})
	switch {
	case errors.Is(err, errCannotReplace):
		return false, nil
	case errors.Is(err, pgx.ErrNoRows):
		return true, nil // Another replica has moved on, and sends what it stored.
	case err != nil:
		return false, fmt.Errorf("replace transaction %s: %w", p.Transaction.Hash, err)
	}
	go t.send(context.WithoutCancel(ctx), p.watch, next, p.Share)
	return true, nil
}
