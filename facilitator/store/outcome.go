package store

import (
	"context"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/sdk/landing"
)

// A Proof ties a payment to a transfer on the chain.
type Proof struct {
	Payment *OpenPayment
	landing.Outcome
	// ByOurTransaction is set if the payment's own latest attempt made the transfer, which frees its channel account.
	ByOurTransaction bool
}

// Settle marks payments as settled, and calls beforeCommit in the same database transaction. One transfer event
// can prove only one payment. The result has nil for a payment that was not pending, or whose transfers are all taken.
func (s Store) Settle(ctx context.Context, proofs []Proof, beforeCommit func(pgx.Tx, []*Payment)) ([]*Payment, error) {
	settled := make([]*Payment, len(proofs))
	var batch pgx.Batch
	for i, proof := range proofs {
		p, amount := proof.Payment, proof.Payment.Amount
		if proof.Amount != nil {
			amount = proof.Amount.String()
		}
		batch.Queue(`
			UPDATE payments p
			SET state = 'settled', transaction_hash = $2, transfer_index = unclaimed.index, ledger = $3, finished_at = now(),
			    failure_code = NULL, failure_reason = NULL,
			    amount = $5::text::numeric, authorized_amount = nullif(coalesce(authorized_amount, amount), $5::text::numeric)
			FROM (SELECT min(index) AS index FROM unnest($4::integer[]) AS index
			      WHERE NOT EXISTS (SELECT FROM payments WHERE transaction_hash = $2 AND transfer_index = index)) AS unclaimed
			WHERE id = $1 AND state = 'pending' AND unclaimed.index IS NOT NULL
			RETURNING `+allColumns, p.ID, proof.Hash, int64(proof.Ledger), proof.Transfers, amount,
		).Query(func(rows pgx.Rows) (err error) {
			settled[i], err = collectOne(rows)
			return err
		})
		if proof.ByOurTransaction {
			sponsor.Release(&batch, *p.Channel, p.Transaction.ID, new(p.Channel.Sequence+1))
		}
	}
	return settled, pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		beforeCommit(tx, settled)
		return nil
	})
}

// IsTaken reports whether every transfer of a proof already proves some other payment.
func (s Store) IsTaken(ctx context.Context, proof Proof) (bool, error) {
	var taken int
	err := s.Pool.QueryRow(ctx, `SELECT count(*) FROM payments WHERE transaction_hash = $1 AND transfer_index = ANY ($2) AND id <> $3`,
		proof.Hash, proof.Transfers, proof.Payment.ID).Scan(&taken)
	return taken == len(proof.Transfers), err
}

// Fail marks a payment as failed from this ledger on, and returns nil if it was not pending. A cause that
// blames a party replaces the one that Abandon stored. Any other is used only if none was stored.
func (s Store) Fail(ctx context.Context, id uuid.UUID, ledger uint32, cause Cause) (*Payment, error) {
	rows, _ := s.Pool.Query(ctx, `
		UPDATE payments p SET state = 'failed', ledger = $2, finished_at = now(),
		    failure_code = CASE WHEN $5 = '' THEN coalesce(failure_code, $3) ELSE $3 END,
		    failure_reason = CASE WHEN $5 = '' THEN coalesce(failure_reason, $4) ELSE $4 END,
		    blamed = coalesce(nullif($5, ''), blamed), blamed_at = CASE WHEN $5 = '' THEN blamed_at ELSE now() END
		WHERE id = $1 AND state = 'pending' RETURNING `+allColumns, id, int64(ledger), cause.Code, cause.Reason, cause.Blamed)
	return collectOne(rows)
}
