// Package store holds every SQL statement on payments and on the transactions that carry them.
//
// A payment is claimed as pending, and changes state once, to settled or failed:
//
//	Claim ──▶ pending ──Settle──▶ settled ──Collect──▶ its one success is handed out
//	             │                    ▲                              │
//	             └──Fail──▶ failed    └──────────Uncollect───────────┘
//
// While it is pending, AddAttempt stores each signed version of its transaction, and Abandon
// ends them. Every write is conditional on the state that it was decided from, so replicas
// may race, and any replica can finish what another began.
//
// Functions that take a pgx.Batch only queue their statements, so that the caller can commit
// them together with the sponsor's channel account leases and fee reservations.
package store

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// A Store reads and writes the payments of every network.
type Store struct{ Pool *pgxpool.Pool }

// A State is pending until there is proof of a payment's outcome.
type State string

// The states of a payment.
const (
	Pending State = "pending"
	Settled State = "settled"
	Failed  State = "failed"
)

// A Payment is a row of the payments table.
type Payment struct {
	ID      uuid.UUID // version 7, so it holds the time of the claim
	Network string
	Scheme  string
	Digest  []byte // of the request, so that only a repeat of it can collect the success

	Payer, PayTo, Asset string
	Amount              string // what is transferred
	AuthorizedAmount    string // what the payer signed for
	Calls               int64  // 1, unless a deferred scheme shows many of its calls as one payment
	Nonce               int64
	SimulatedLedger     uint32 // at whose close the nonce was unspent
	ExpirationLedger    uint32

	// Who sent it: an API key or "public", that key's hourly fee budget, and a keyless caller's address.
	Subject       string
	SubjectBudget int64
	Client        string

	// What the request said besides. Open does not read these.
	MaxTimeoutSeconds           int
	Extra, Resource, Extensions []byte
	Served                      []byte // its x402.HeaderServed

	State           State
	TransactionHash string // of the transaction on the chain, ours or not
	TransferIndex   *int   // which of its events is this payment
	Ledger          uint32 // that decided
	FinishedAt      *time.Time
	// FailureCode is the cause of a failure. On a pending payment, it is the cause to report if nobody lands it.
	FailureCode, FailureReason string

	Collected bool
	Collector []byte // the token that has collected the success or, until then, the only one that may
	Closed    bool   // its seller has collected the success for nobody

	Attempts []Attempt // oldest first
}

// An Attempt is one signed version of the transaction that we sent for a payment.
type Attempt struct {
	Hash      string `json:"hash"`
	InnerHash string `json:"innerHash"`
	MaxFee    int64  `json:"maxFee,string"`
}

// Hash returns the transaction on the chain, or else the last that we sent.
func (p *Payment) Hash() string {
	if p.TransactionHash == "" && len(p.Attempts) > 0 {
		return p.Attempts[len(p.Attempts)-1].Hash
	}
	return p.TransactionHash
}

// IsWithheld reports whether nobody may have the success because lost commits may have handed it out.
func (p *Payment) IsWithheld() bool { return p.Collected && p.Collector == nil && !p.Closed }

// SettledBy says whose transaction made a settled payment: "souk" or "third_party".
func (p *Payment) SettledBy() string {
	if slices.ContainsFunc(p.Attempts, func(a Attempt) bool { return a.Hash == p.TransactionHash }) {
		return "souk"
	}
	return "third_party"
}

// Authorization returns what to look for on the chain.
func (p *Payment) Authorization() landing.Authorization {
	amount, _ := new(big.Int).SetString(p.Amount, 10)
	return landing.Authorization{
		Transfer: stellar.Transfer{Asset: stellar.MustAddress(p.Asset), From: stellar.MustAddress(p.Payer), To: stellar.MustAddress(p.PayTo), Amount: amount},
		Nonce:    p.Nonce, Expiration: p.ExpirationLedger, Since: p.SimulatedLedger,
	}
}

// These are the columns of a Payment, from a row of payments that is named p.
const (
	coreColumns = `
		p.id, p.network, p.scheme, p.payer, p.pay_to, p.asset, p.amount::text, coalesce(p.authorized_amount, p.amount)::text AS authorized_amount,
		1 AS calls, p.nonce, p.simulated_ledger, p.expiration_ledger, p.subject, p.subject_budget, p.state, coalesce(p.ledger, 0) AS ledger`
	publicColumns = coreColumns + `,
		coalesce(p.transaction_hash, '') AS transaction_hash, p.transfer_index, p.finished_at,
		coalesce(p.failure_code, '') AS failure_code, coalesce(p.failure_reason, '') AS failure_reason,
		ARRAY(SELECT (hash, inner_hash, resource_fee + 2 * bid) FROM transactions
		      WHERE id = (SELECT transaction_id FROM payment_transactions WHERE payment_id = p.id) ORDER BY attempt) AS attempts`
	allColumns = publicColumns + `,
		p.digest, coalesce(p.client, '') AS client, p.max_timeout_seconds, p.extra, p.resource, p.extensions, p.served,
		p.collected_at IS NOT NULL AS collected, p.collector, p.closed`
)

// collectOne returns nil if there is no row.
func collectOne(rows pgx.Rows) (*Payment, error) {
	p, err := pgx.CollectOneRow(rows, pgx.RowToAddrOfStructByName[Payment])
	if err != nil && !errors.Is(err, pgx.ErrNoRows) {
		return nil, fmt.Errorf("read a payment: %w", err)
	}
	return p, nil
}

// Find returns the payment that has claimed an authorization, or nil.
func (s Store) Find(ctx context.Context, network, payer string, nonce int64) (*Payment, error) {
	rows, _ := s.Pool.Query(ctx, `SELECT `+allColumns+` FROM payments p WHERE payer = $1 AND nonce = $2 AND network = $3`, payer, nonce, network)
	return collectOne(rows)
}

// Get returns the payment with an id, or nil.
func (s Store) Get(ctx context.Context, id uuid.UUID) (*Payment, error) {
	rows, _ := s.Pool.Query(ctx, `SELECT `+allColumns+` FROM payments p WHERE id = $1`, id)
	return collectOne(rows)
}
