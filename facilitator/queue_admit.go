package facilitator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/big"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const admissionTimeout = 5 * time.Second

var (
	errNotStored = scheme.Refuse(x402.CodeSigningFailed, "The facilitator could not store the transaction, so it was not sent. Send the same request again.")
	errNoSponsor = scheme.Refuse(x402.CodeSponsorUnavailable, "The sponsor's account is not funded yet, and the payment was not sent. Try again later.")

	errFundsInFlight = scheme.Refuse(x402.CodePayerRateLimited, "The payer's other payments in flight leave too little for this one. Try again when they have landed.")
)

// An admission is a payment that has been given a channel account and its fee.
type admission struct {
	*queuedPayment
	transaction uuid.UUID
	ledger      uint32 // the latest that is known to have closed
	channel     sponsor.Channel
	submission  sponsor.Submission
}

// admit claims, funds, signs and stores as many payments as there is capacity for, in
// one database transaction, and then has them sent. The rest go on waiting.
func (q *queue) admit(ctx context.Context, batch []*queuedPayment) error {
	if _, funded := q.sponsor.Spendable(); !funded {
		setLastErr(batch, errNoSponsor)
		return nil
	}
	limited, cancel := context.WithTimeout(ctx, admissionTimeout)
	defer cancel()
	var stored []*admission
	err := pgx.BeginFunc(limited, q.store.Pool, func(tx pgx.Tx) error {
		admitted, err := q.claim(limited, tx, batch)
		if err == nil {
			err = q.signAndStore(limited, tx, admitted)
		}
		if err == nil {
			stored = admitted
		}
		return err
	})
	if err != nil {
		setLastErr(batch, errNotStored)
		for _, a := range stored {
			a.unknownCommit = &unknownCommitError{a.submission.Hash}
			q.tracker.rememberHash(claimOf(a.Authorization), a.submission.Hash)
		}
		return fmt.Errorf("admit payments: %w", err)
	}

	for _, a := range stored {
		q.tracker.start(ctx, a.Authorization, a.submission, a.share, a.ledger)
		a.record.Attempts = []store.Attempt{{Hash: a.submission.Hash}}
		a.finish(&a.submission, nil)
	}
	// Copies within the batch now have a record to wait on.
	for _, p := range batch {
		if !p.isDone() && hasCopy(stored, p) {
			p.finish(nil, errClaimed)
		}
	}
	return nil
}

func setLastErr(batch []*queuedPayment, err error) {
	for _, p := range batch {
		p.lastErr = err
	}
}

func hasCopy(admitted []*admission, p *queuedPayment) bool {
	return slices.ContainsFunc(admitted, func(a *admission) bool { return claimOf(a.Authorization) == claimOf(p.Authorization) })
}

// claim refuses the payments that may not be sent, and writes the claims, leases and fees of those that can be.
func (q *queue) claim(ctx context.Context, tx pgx.Tx, batch []*queuedPayment) ([]*admission, error) {
	ledger := q.follower.Latest()
	var reads pgx.Batch
	q.sponsor.Lock(&reads)
	capacity, spending, others := q.sponsor.ReadCapacity(&reads, ledger, len(batch)), q.sponsor.ReadSpending(&reads), q.sponsor.ReadDemand(&reads)
	histories := map[*queuedPayment]*store.History{}
	for _, p := range batch {
		histories[p] = store.ReadHistory(&reads, p.record)
	}
	if err := tx.SendBatch(ctx, &reads).Close(); err != nil {
		return nil, err
	}

	var admitted []*admission
	var writes pgx.Batch
	full := false
	for _, p := range inFairOrder(batch, others, math.MaxInt) {
		if p == nil {
			capacity.Reserve(typicalSize)
			continue
		}
		if histories[p].Claimed {
			// After an unknown commit the claim may be this payment's own. Its caller
			// must then be told pending, even if the record cannot be read.
			p.finish(nil, cmp.Or(p.unknownCommit, errClaimed))
			continue
		}
		// We hold the lock and see no claim, so an earlier commit did not happen.
		p.unknownCommit = nil
		if p.waiting.Err() != nil {
			continue
		}
		p.lastErr = nil
		// Once one does not fit, no later one is let past it.
		if full = full || !capacity.Fits(p.draft.Size); full || hasCopy(admitted, p) {
			continue
		}
		err := q.checkHistory(p, histories[p], admitted)
		if err == nil {
			err = q.reserveFee(p, spending)
		}
		if err != nil {
			p.finish(nil, err)
			continue
		}
		a := &admission{queuedPayment: p, transaction: uuid.Must(uuid.NewV7()), ledger: max(ledger, p.Since)}
		p.record.ID = uuid.Must(uuid.NewV7())
		store.Claim(&writes, p.record)
		a.channel = q.sponsor.Lease(&writes, capacity, sponsor.Holder{Transaction: a.transaction, Share: p.share, Size: p.draft.Size}, a.ledger)
		admitted = append(admitted, a)
	}
	q.sponsor.SaveSpending(&writes, spending)
	return admitted, tx.SendBatch(ctx, &writes).Close()
}

// checkAdmission returns the refusal that claim would now give a simulated payment. It locks and reserves nothing.
// What the payer can still spend is nil if its balance is unknown.
func (q *queue) checkAdmission(ctx context.Context, call *settleCall, simulated *simulation) (spendable *big.Int, err error) {
	p := &queuedPayment{Payment: call.payment, record: call.record(), simulation: simulated, share: call.share(), ownPayer: call.caller.IsPayer}
	err = retry.Within(ctx, databaseTimeout, func(ctx context.Context) error {
		var reads pgx.Batch
		history, spending := store.ReadHistory(&reads, p.record), q.sponsor.ReadSpending(&reads)
		if err := q.store.Pool.SendBatch(ctx, &reads).Close(); err != nil {
			return err
		}
		if history.Claimed {
			return scheme.Refuse(x402.CodeNonceUsed, "Another payment has this payer and nonce. Sign a new one.")
		}
		if simulated.balance != nil {
			spendable = new(big.Int).Sub(simulated.balance, &history.Committed)
		}
		return cmp.Or(q.checkHistory(p, history, nil), q.reserveFee(p, spending))
	})
	return spendable, err
}

// checkHistory refuses a payment that is likely to fail on chain at the sponsor's cost.
// Only a payment that has passed simulation gets here, so a forgery counts against nobody.
func (q *queue) checkHistory(p *queuedPayment, history *store.History, admitted []*admission) error {
	needed := new(big.Int).Add(&history.Committed, p.Amount)
	for _, a := range admitted {
		if a.From == p.From && a.Asset == p.Asset {
			needed.Add(needed, a.Amount)
		}
	}
	switch balance := p.simulation.balance; {
	case q.failureLimit > 0 && history.PayerFailures >= q.failureLimit && !p.ownPayer:
		return tooManyFailures(x402.CodePayerCooldown, p.From)
	case q.failureLimit > 0 && history.RecipientFailures >= q.failureLimit:
		return tooManyFailures(x402.CodePayToRateLimited, p.To.Base())
	case balance != nil && needed.Cmp(balance) > 0:
		return errFundsInFlight // Each of the payer's payments passes simulation alone.
	}
	return nil
}

func tooManyFailures(code string, party stellar.Address) error {
	return scheme.Refuse(code, "Too many payments have failed on chain because of %s in the past hour. Try again later.", party)
}

func (q *queue) reserveFee(p *queuedPayment, spending *sponsor.Spending) error {
	resourceFee := int64(p.simulation.resources.ResourceFee)
	charge := sponsor.NewCharge(p.share, p.record.SubjectBudget, resourceFee, sponsor.Total(resourceFee, p.simulation.bid))
	switch err := q.sponsor.Afford(spending, charge); {
	case errors.Is(err, sponsor.ErrCallerBudget):
		return scheme.Refuse(x402.CodeCallerBudgetExhausted, "The payment was not sent: %v. Try again later.", err)
	case err != nil:
		return scheme.Refuse(x402.CodeSponsorUnavailable, "The payment was not sent: %v. Try again later.", err)
	}
	return nil
}

func (q *queue) signAndStore(ctx context.Context, tx pgx.Tx, admitted []*admission) (err error) {
	var batch pgx.Batch
	for _, a := range admitted {
		if a.submission, err = q.sponsor.Sign(a.draft, a.channel, a.simulation.bid, lastValidLedger(a.Expiration, a.ledger)); err != nil {
			return err
		}
		store.AddTransaction(&batch, a.transaction, a.submission, a.ledger, a.record.ID)
	}
	return tx.SendBatch(ctx, &batch).Close()
}
