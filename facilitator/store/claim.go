package store

import (
	"context"
	"math/big"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/sdk/stellar"
)

// History is what earlier payments say about a new one.
type History struct {
	// Claimed is set if another payment has its payer and nonce.
	Claimed bool
	// Committed is what the payer's other payments take from the balance that its simulation saw.
	Committed big.Int
	// These count the past hour's failures that each party was shown to have caused.
	PayerFailures, RecipientFailures int
}

// ReadHistory queues a query that fills the result.
func ReadHistory(batch *pgx.Batch, p *Payment) *History {
	h := new(History)
	batch.Queue(`
		SELECT EXISTS (SELECT FROM payments WHERE payer = $2 AND nonce = $3 AND network = $1),
		       ((SELECT coalesce(sum(amount), 0) FROM payments
		         WHERE state = 'pending' AND network = $1 AND payer = $2 AND asset = $4 AND failure_code IS NULL) +
		        (SELECT coalesce(sum(amount), 0) FROM payments
		         WHERE state = 'settled' AND payer = $2 AND ledger > $5 AND network = $1 AND asset = $4
		           AND finished_at > now() - interval '2 minutes'))::text,
		       count(*) FILTER (WHERE blamed = $2 AND blamed = payer), count(*) FILTER (WHERE blamed = $6 AND blamed <> payer)
		FROM payments WHERE blamed IN ($2, $6) AND blamed_at > now() - interval '1 hour' AND network = $1`,
		p.Network, p.Payer, p.Nonce, p.Asset, int64(p.SimulatedLedger), p.recipient(),
	).QueryRow(func(row pgx.Row) error {
		var committed string
		err := row.Scan(&h.Claimed, &committed, &h.PayerFailures, &h.RecipientFailures)
		h.Committed.SetString(committed, 10)
		return err
	})
	return h
}

// recipient is PayTo without its muxed id.
func (p *Payment) recipient() string { return stellar.MustAddress(p.PayTo).Base().String() }

// Claim queues the insertion of a pending payment. It fails if the authorization is claimed
// already. A claim needs no transaction: without one, the payment is decided by its nonce alone.
func Claim(batch *pgx.Batch, p *Payment) {
	batch.Queue(`
		INSERT INTO payments (id, network, scheme, digest, payer, pay_to, recipient, asset, amount, authorized_amount,
		                      nonce, simulated_ledger, expiration_ledger, subject, subject_budget, client,
		                      max_timeout_seconds, extra, resource, extensions, collector, served)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9::text::numeric, nullif($10::text, $9)::numeric,
		        $11, $12, $13, $14, $15, nullif($16, ''),
		        $17, $18, $19, $20, $21, $22)`,
		p.ID, p.Network, p.Scheme, p.Digest, p.Payer, p.PayTo, p.recipient(), p.Asset, p.Amount, p.AuthorizedAmount,
		p.Nonce, int64(p.SimulatedLedger), int64(p.ExpirationLedger), p.Subject, p.SubjectBudget, p.Client,
		p.MaxTimeoutSeconds, p.Extra, p.Resource, p.Extensions, p.Collector, p.Served)
}

// AddTransaction queues the storing of a transaction's first attempt, and of the payments that it carries.
func AddTransaction(batch *pgx.Batch, id uuid.UUID, first sponsor.Submission, ledger uint32, payments ...uuid.UUID) {
	AddAttempt(batch, id, first, ledger)
	batch.Queue(`INSERT INTO payment_transactions (payment_id, transaction_id) SELECT unnest($1::uuid[]), $2`, payments, id)
}

// AddAttempt queues the storing of signed bytes, which were signed after this ledger.
func AddAttempt(batch *pgx.Batch, id uuid.UUID, s sponsor.Submission, ledger uint32) {
	batch.Queue(`
		INSERT INTO transactions (id, attempt, hash, inner_hash, resource_fee, bid, signed_ledger, envelope, repriced)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)`, id, s.Attempt, s.Hash, s.InnerHash, s.ResourceFee, s.Bid, int64(ledger), s.Envelope, s.Repriced)
}

// Reclaim stores again a payment that has been sent, in case a failover lost it, and reports whether it
// was missing. Its transaction gets no channel account, so nothing more is sent for it.
func (s Store) Reclaim(ctx context.Context, p *Payment, sent sponsor.Submission) (bool, error) {
	if found, err := s.Find(ctx, p.Network, p.Payer, p.Nonce); found != nil || err != nil {
		return false, err
	}
	var batch pgx.Batch
	Claim(&batch, p)
	AddTransaction(&batch, uuid.Must(uuid.NewV7()), sent, p.SimulatedLedger, p.ID)
	err := s.Pool.SendBatch(ctx, &batch).Close()
	return err == nil, err
}
