package facilitator

import (
	"context"
	"fmt"
	"log/slog"
	"math/big"
	"slices"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/x402"
)

// successesPerCommit lets the first callers be answered while the rest are recorded.
const successesPerCommit = 32

var causeExpired = store.Cause{
	Code: x402.CodeTransactionExpired, Reason: "The authorization expired before the network included it. Nothing was paid; sign a new payment.",
}

// causeSuperseded blames the payer, since only a payer can sign twice with one nonce.
func causeSuperseded(payer string) store.Cause {
	return store.Cause{Code: x402.CodeNonceUsed, Reason: "The payer's nonce was spent without making this transfer.", Blamed: payer}
}

// resolve ends a payment whose nonce is spent or whose authorization has expired, once the chain has the proof.
func (t *tracker) resolve(ctx context.Context, p *inFlight, nonce landing.Nonce) error {
	paymentScheme, err := t.policy.SchemeNamed(p.Scheme)
	if err != nil {
		return fmt.Errorf("payment %s stays pending until its scheme, %s, is served again", p.ID, p.Scheme)
	}
	outcome, err := t.finder.Resolve(ctx, p.authorization, nonce, t.judgeFor(paymentScheme, p), p.Transaction.InnerHash)
	switch {
	case err != nil:
		return err
	case outcome.Status == landing.Landed:
		settlementsReconciled.WithLabelValues(p.Network).Inc()
		return t.settle(ctx, proven{p, store.Proof{Payment: p.OpenPayment, Outcome: outcome}})
	case outcome.Status == landing.Superseded:
		return t.fail(ctx, p, outcome.Ledger, causeSuperseded(p.Payer))
	case outcome.Status == landing.Expired:
		return t.fail(ctx, p, outcome.Ledger, causeExpired)
	}
	return nil
}

// judgeFor returns the scheme's judge. Where a settling account chose the amount, the chain says what it
// was: a failover may have lost the claim of the transaction that landed, and p be a later one for another amount.
func (t *tracker) judgeFor(s scheme.Scheme, p *inFlight) landing.Judge {
	return func(tx *landing.Transaction, a landing.Authorization) (landing.Outcome, error) {
		if metered, ok := s.(scheme.Metered); ok && slices.Contains(t.policy.Settlers, tx.Source) {
			a.Amount, _ = new(big.Int).SetString(p.AuthorizedAmount, 10)
			return metered.JudgeCharge(tx, a)
		}
		// The record does not say whether it is a deposit: a buyer's transfer to the scheme's own contract.
		a.Deposit = a.To == t.policy.Contracts[s.Name()] && !slices.Contains(t.policy.Settlers, a.From)
		return s.Judge(tx, a)
	}
}

// settleAll records a ledger's successes in a few database transactions.
func (t *tracker) settleAll(ctx context.Context, ledger uint32, landed []proven) {
	var commits sync.WaitGroup
	for some := range slices.Chunk(landed, successesPerCommit) {
		commits.Go(func() {
			together := t.settle(ctx, some...)
			for _, one := range some {
				var err error
				if together != nil {
					err = t.settle(ctx, one) // One payment's trouble must not hold up the others.
				}
				t.endCheck(ctx, ledger, err, one.payment)
			}
		})
	}
	commits.Wait()
}

// settle commits successes together with their catalog jobs, and wakes their callers.
func (t *tracker) settle(ctx context.Context, landed ...proven) error {
	proofs := make([]store.Proof, len(landed))
	for i := range landed {
		proofs[i] = landed[i].proof
	}
	records, err := t.store.Settle(ctx, proofs, func(tx pgx.Tx, records []*store.Payment) {
		// A deferred scheme's transactions are not its sales.
		t.announce(ctx, tx, slices.DeleteFunc(slices.Clone(records), func(record *store.Payment) bool { return record == nil || t.policy.IsDeferred(record.Scheme) }))
	})
	if err != nil {
		return fmt.Errorf("record the success of %s: %w", proofs[0].Hash, err)
	}

	retry.Wake(t.released)
	for i, record := range records {
		p := landed[i].payment
		if record == nil {
			// Either its transfer proves another payment, or it was decided already, or a failover has lost its claim.
			taken, err := t.store.IsTaken(ctx, proofs[i])
			if err == nil && taken {
				err = t.fail(ctx, p, proofs[i].Ledger, causeSuperseded(p.Payer))
			}
			if err != nil {
				return err
			}
		}
		t.wakeCallers(p, record)
	}
	return nil
}

// announce tells the catalog and the hook of settled payments, once tx commits.
func (t *tracker) announce(ctx context.Context, tx pgx.Tx, settled []*store.Payment) {
	sales := make([]x402.Sale, len(settled))
	for i, record := range settled {
		sales[i] = SaleOf(record)
	}
	t.catalog.enqueue(ctx, tx, sales...)
	if t.onSettled != nil {
		isolate(ctx, tx, "webhook_enqueue", func(savepoint pgx.Tx) error { return t.onSettled(ctx, savepoint, settled) })
	}
}

func (t *tracker) fail(ctx context.Context, p *inFlight, ledger uint32, cause store.Cause) error {
	record, err := t.store.Fail(ctx, p.ID, ledger, cause)
	if err != nil {
		return err
	}
	if record != nil {
		settlementsReconciled.WithLabelValues(p.Network).Inc()
		slog.InfoContext(ctx, "a payment failed", "network", p.Network, "transaction", record.Hash(), "code", record.FailureCode)
	}
	t.wakeCallers(p, record)
	return nil
}

// wakeCallers ends the wait for a payment. With no record, its callers read the database themselves.
func (t *tracker) wakeCallers(p *inFlight, record *store.Payment) {
	t.mu.Lock()
	defer t.mu.Unlock()
	p.watch.end(record)
}
