package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/fair"
)

// An OpenPayment is pending, or is decided while its transaction still holds a channel account.
type OpenPayment struct {
	Payment
	Transaction Transaction      // zero if it has none
	Channel     *sponsor.Channel // nil once released
	Share       fair.Share       // whose part of the fee budget pays for a replacement
}

// A Transaction is the latest attempt of one of our transactions, without its signed bytes.
type Transaction struct {
	ID               uuid.UUID
	Attempt          int
	Hash, InnerHash  string
	ResourceFee, Bid int64
	// These are the ledgers after which this attempt, and the first, were signed.
	SignedLedger, FirstSignedLedger uint32
	Repriced, Abandoned             bool
}

// Open returns a network's open payments. They are in order of id, so that replicas lock rows in the same order.
func (s Store) Open(ctx context.Context, network string) ([]OpenPayment, error) {
	// Each LIMIT forces an index lookup. Without them, a plan that was made while the tables were empty would scan them when full.
	rows, _ := s.Pool.Query(ctx, `
		SELECT `+coreColumns+`,
		       CASE WHEN t.id IS NOT NULL THEN (t.id, t.attempt, t.hash, t.inner_hash, t.resource_fee, t.bid, t.signed_ledger,
		                                        attempts.first_signed, attempts.repriced, t.abandoned)
		            ELSE (uuid '00000000-0000-0000-0000-000000000000', 0, text '', text '', 0, 0, 0, 0, false, false) END AS transaction,
		       CASE WHEN c.address IS NOT NULL THEN (c.address, c.number, c.sequence) END AS channel,
		       coalesce(c.share, ARRAY[p.subject, '', '']) AS share
		FROM (SELECT id FROM payments WHERE network = $1 AND state = 'pending'
		      UNION SELECT unnest(ARRAY(SELECT payment_id FROM payment_transactions WHERE transaction_id = channels.transaction_id))
		            FROM channels WHERE network = $1 AND transaction_id IS NOT NULL) AS open
		JOIN LATERAL (SELECT * FROM payments WHERE id = open.id LIMIT 1) p ON true
		LEFT JOIN LATERAL (SELECT transaction_id FROM payment_transactions WHERE payment_id = p.id LIMIT 1) link ON true
		LEFT JOIN LATERAL (SELECT * FROM transactions WHERE id = link.transaction_id ORDER BY attempt DESC LIMIT 1) t ON true
		LEFT JOIN LATERAL (SELECT min(signed_ledger) AS first_signed, bool_or(repriced) AS repriced FROM transactions WHERE id = t.id) attempts ON true
		LEFT JOIN channels c ON c.transaction_id = t.id
		ORDER BY p.id`, network)
	open, err := pgx.CollectRows(rows, pgx.RowToStructByNameLax[OpenPayment])
	if err != nil {
		return nil, fmt.Errorf("read open payments: %w", err)
	}
	return open, nil
}

// Submission returns an attempt with its signed bytes.
func (s Store) Submission(ctx context.Context, t Transaction) (sponsor.Submission, error) {
	rows, _ := s.Pool.Query(ctx, `
		SELECT attempt, hash, inner_hash, resource_fee, bid, envelope, repriced FROM transactions WHERE id = $1 AND attempt = $2`, t.ID, t.Attempt)
	return pgx.CollectOneRow(rows, pgx.RowToStructByName[sponsor.Submission])
}

// LockForReplacement queues a lock that must precede AddAttempt and Abandon. It fails with pgx.ErrNoRows if,
// since p was read, the payment has been decided or its transaction replaced or abandoned.
func LockForReplacement(batch *pgx.Batch, p *OpenPayment) {
	exists := func(row pgx.Row) error { return row.Scan() }
	batch.Queue(`SELECT FROM payments WHERE id = $1 AND state = 'pending' FOR UPDATE`, p.ID).QueryRow(exists)
	// A statement of its own, so that it sees whatever was committed while the lock was awaited.
	batch.Queue(`SELECT FROM transactions WHERE id = $1 HAVING max(attempt) = $2 AND NOT bool_or(abandoned)`,
		p.Transaction.ID, p.Transaction.Attempt).QueryRow(exists)
}

// A Cause says why a payment, or our transaction for it, has failed.
type Cause struct {
	Code, Reason string
	Blamed       string // the payer or the recipient, if one is shown to be at fault
	Hash         string // of our transaction, if it is on the chain
}

// Abandon ends our transaction for a payment, and releases its channel account with the sequence number that the
// chain shows. The payment stays pending, since anyone can still land its authorization. It keeps the first cause given.
// It does nothing if another replica has replaced the transaction since p was read.
func (s Store) Abandon(ctx context.Context, p *OpenPayment, cause Cause, sequence *int64) error {
	var batch pgx.Batch
	LockForReplacement(&batch, p)
	batch.Queue(`
		UPDATE payments SET failure_code = $2, failure_reason = $3, blamed = nullif($4, ''), blamed_at = now(), transaction_hash = nullif($5, '')
		WHERE id = $1 AND state = 'pending' AND failure_code IS NULL`, p.ID, cause.Code, cause.Reason, cause.Blamed, cause.Hash)
	batch.Queue(`UPDATE transactions SET abandoned = true WHERE id = $1`, p.Transaction.ID)
	sponsor.Release(&batch, *p.Channel, p.Transaction.ID, sequence)
	err := pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error { return tx.SendBatch(ctx, &batch).Close() })
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	return err
}

// Release frees the channel account of a transaction that no longer matters.
func (s Store) Release(ctx context.Context, p *OpenPayment, sequence *int64) error {
	var batch pgx.Batch
	sponsor.Release(&batch, *p.Channel, p.Transaction.ID, sequence)
	return s.Pool.SendBatch(ctx, &batch).Close()
}
