package facilitator

import (
	"context"
	"fmt"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// A Settlement is the public view of a payment. It holds only what the network
// has been shown: no resource, caller or envelope, and not who collected it.
type Settlement struct {
	Network          string `json:"network"`
	State            State  `json:"state"`
	Transaction      string `json:"transaction"`
	Payer            string `json:"payer"`
	Nonce            int64  `json:"nonce,string"`
	PayTo            string `json:"payTo"`
	Asset            string `json:"asset"`
	Amount           string `json:"amount"`
	ExpirationLedger uint32 `json:"expirationLedger"`

	// The evidence. Ledger holds the transfer or, for a failure, is the one from which there can be none.
	Ledger       uint32       `json:"ledger,omitzero"`
	EventIndex   *int         `json:"eventIndex,omitzero"`
	SettledBy    string       `json:"settledBy,omitzero"`
	ErrorReason  string       `json:"errorReason,omitzero"`
	ErrorMessage string       `json:"errorMessage,omitzero"`
	Submissions  []Submission `json:"submissions"`

	id uuid.UUID
}

// A Submission is one transaction that was sent for a payment.
type Submission struct {
	Hash      string `json:"hash"`
	InnerHash string `json:"innerHash"`
	MaxFee    int64  `json:"maxFee,string"`
}

func querySettlements(ctx context.Context, pool *pgxpool.Pool, condition string, args ...any) ([]Settlement, error) {
	// Planned on each call, since no one plan suits both a busy recipient and a rare one.
	args = append([]any{pgx.QueryExecModeCacheDescribe}, args...)
	rows, _ := pool.Query(ctx, `
		SELECT id, network, state, coalesce(transaction, ''), payer, nonce, pay_to, asset, amount::text, expiration_ledger,
		       coalesce(ledger, 0), transfer_index, coalesce(failure_code, ''), coalesce(failure_reason, ''),
		       ARRAY(SELECT (hash, inner_hash, resource_fee + 2 * bid) FROM submissions WHERE settlement_id = s.id ORDER BY attempt)
		FROM settlements s WHERE `+condition, args...)
	settlements, err := pgx.CollectRows(rows, func(row pgx.CollectableRow) (s Settlement, err error) {
		err = row.Scan(&s.id, &s.Network, &s.State, &s.Transaction, &s.Payer, &s.Nonce, &s.PayTo, &s.Asset, &s.Amount, &s.ExpirationLedger,
			&s.Ledger, &s.EventIndex, &s.ErrorReason, &s.ErrorMessage, &s.Submissions)
		var submitted []string
		for _, submission := range s.Submissions {
			submitted = append(submitted, submission.Hash)
		}
		s.Transaction = knownBy(s.Transaction, submitted)
		switch s.State {
		case Settled:
			s.SettledBy = settledBy(s.Transaction, submitted)
		case Pending:
			s.ErrorReason, s.ErrorMessage = "", "" // A cause is not an outcome until it is proven.
		case Failed:
		}
		return s, err
	})
	if err != nil {
		return nil, fmt.Errorf("read settlements: %w", err)
	}
	return settlements, nil
}
