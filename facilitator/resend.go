package facilitator

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/sdk/stellar"
)

// push gets a live transaction, whose sequence number is still free, into a ledger.
func (t *tracker) push(ctx context.Context, f *flight, ledger uint32) error {
	last := t.receiptOf(f)
	waited := ledger - min(ledger, f.signedIn)
	bid := t.sponsor.Fees.NextBid(f.submission, waited, last.isTurnedAway())
	if bid == f.submission.Bid && last.isQueued() && waited < sponsor.StuckLedgers {
		return nil
	}
	if err := t.loadEnvelope(ctx, f); err != nil {
		return err
	}
	if bid != f.submission.Bid {
		if sent, err := t.bidUp(ctx, f, ledger, bid); sent || err != nil {
			return err
		}
	}
	go t.send(context.WithoutCancel(ctx), f.watch, f.submission, f.share)
	return nil
}

func (t *tracker) loadEnvelope(ctx context.Context, f *flight) error {
	return t.pool.QueryRow(ctx, `SELECT envelope FROM submissions WHERE settlement_id = $1 AND attempt = $2`,
		f.id, f.submission.Attempt).Scan(&f.submission.Envelope)
}

// errStay ends a replacement that the budget, or the want of a channel, rules out for now.
var errStay = errors.New("the submission stays as it is")

// bidUp raises the bid, if the budget allows.
func (t *tracker) bidUp(ctx context.Context, f *flight, ledger uint32, bid int64) (bool, error) {
	var spending *sponsor.Spending
	return t.replace(ctx, f, ledger,
		func(reads *pgx.Batch) { spending = t.sponsor.ReadSpending(reads) },
		func(writes *pgx.Batch) (sponsor.Submission, error) {
			if rise := sponsor.Total(0, bid-f.submission.Bid); rise > 0 &&
				t.sponsor.Afford(spending, charge(f.share, f.subjectBudget, f.submission.ResourceFee, rise)) != nil {
				return sponsor.Submission{}, errStay
			}
			t.sponsor.SaveSpending(writes, spending)
			return t.sponsor.Rebid(f.submission, bid)
		})
}

// reprice simulates again a payment whose transaction failed for want of rent, and sends it once more.
// Only the fee changes, so the footprint is still the one whose effects were checked.
func (t *tracker) reprice(ctx context.Context, f *flight, ledger uint32, sequence *int64) (sent bool, err error) {
	if f.repriced || ledger >= f.lastLedger {
		return false, nil
	}
	if err := t.loadEnvelope(ctx, f); err != nil {
		return false, err
	}
	call, err := f.submission.Call()
	if err != nil {
		return false, err
	}
	simulation, err := t.rpc.AtLeast(ledger).Simulate(ctx, stellar.CallEnvelope(*call.HostFunction.InvokeContract, call.Auth...), protocol.AuthModeEnforce)
	if err != nil || simulation.Error != "" {
		return false, err
	}
	resources, refusal := t.price(&simulation, f.submission.Bid)
	if refusal != nil {
		return false, nil //nolint:nilerr // The payment is abandoned, which is no fault.
	}
	return t.move(ctx, f, ledger, sequence, int64(resources.ResourceFee))
}

// move signs the payment again on a free channel, once its transaction has missed or used its sequence
// number. One that missed it cost nothing, so its fee stays reserved, and newFee is 0. Otherwise newFee
// is the resource fee of a second transaction, which the budget must allow.
func (t *tracker) move(ctx context.Context, f *flight, ledger uint32, sequence *int64, newFee int64) (sent bool, err error) {
	if err := t.loadEnvelope(ctx, f); err != nil {
		return false, err
	}
	var room *sponsor.Room
	var spending *sponsor.Spending
	defer func() { f.watch.takenAt, f.watch.olderSince = 0, 0 }()
	return t.replace(ctx, f, ledger,
		func(reads *pgx.Batch) {
			sponsor.Release(reads, *f.channel, f.id, sequence)
			room, spending = t.sponsor.ReadRoom(reads, ledger, 1), t.sponsor.ReadSpending(reads)
		},
		func(writes *pgx.Batch) (sponsor.Submission, error) {
			// It has waited longest, so it does not queue for a share of the ledger.
			if !room.HasChannel() ||
				newFee > 0 && t.sponsor.Afford(spending, charge(f.share, f.subjectBudget, newFee, sponsor.Total(newFee, f.submission.Bid))) != nil {
				return sponsor.Submission{}, errStay
			}
			t.sponsor.SaveSpending(writes, spending)
			channel := t.sponsor.Lease(writes, room, sponsor.Tenant{Settlement: f.id, Share: f.share}, ledger)
			next, err := t.sponsor.Move(f.submission, channel, cmp.Or(newFee, f.submission.ResourceFee))
			next.Repriced = newFee > 0
			return next, err
		})
}

// replace stores and sends a flight's next submission. Of replicas that try at
// once, only one finds the attempt it read still the latest.
func (t *tracker) replace(ctx context.Context, f *flight, ledger uint32, read func(*pgx.Batch), sign func(*pgx.Batch) (sponsor.Submission, error)) (sent bool, err error) {
	var next sponsor.Submission
	err = pgx.BeginFunc(ctx, t.pool, func(tx pgx.Tx) (err error) {
		var reads, writes pgx.Batch
		t.sponsor.Lock(&reads)
		reads.Queue(`
			SELECT 1 FROM settlements WHERE id = $1 AND state = 'pending' AND failure_code IS NULL
			AND NOT EXISTS (SELECT FROM submissions WHERE settlement_id = $1 AND attempt > $2) FOR UPDATE`,
			f.id, f.submission.Attempt).QueryRow(func(row pgx.Row) error { return row.Scan(new(int)) })
		read(&reads)
		if err := tx.SendBatch(ctx, &reads).Close(); err != nil {
			return err
		}
		if next, err = sign(&writes); err != nil {
			return err
		}
		writeSubmission(&writes, f.id, next, ledger)
		return tx.SendBatch(ctx, &writes).Close()
	})
	switch {
	case errors.Is(err, errStay):
		return false, nil
	case errors.Is(err, pgx.ErrNoRows):
		return true, nil // Another replica has moved on, and sends what it stored.
	case err != nil:
		return false, fmt.Errorf("replace submission %s: %w", f.submission.Hash, err)
	}
	go t.send(context.WithoutCancel(ctx), f.watch, next, f.share)
	return true, nil
}
