package store

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/postgres"
)

// A Hold claims a metered authorization for the caller that will choose its amount. Its state changes once:
//
//	TakeHold ──▶ open ──Charge──▶ charged   a payment may now be claimed and sent
//	              └─────Waive───▶ waived    the charge is zero, and nothing is ever sent
type Hold struct {
	ID             uuid.UUID
	Network, Payer string
	Nonce          int64
	Digest         []byte
	Secret         []byte // nil if nobody verified it, and it can be settled only for its ceiling
	Asset, Ceiling string
	Expiration     uint32
	State          HoldState
}

// A HoldState is "" where there is no hold.
type HoldState string

// The states of a hold.
const (
	Held    HoldState = "open"
	Charged HoldState = "charged"
	Waived  HoldState = "waived"
)

const isHold = `network = $1 AND payer = $2 AND nonce = $3`

const insertHold = `
	INSERT INTO holds (network, payer, nonce, id, digest, secret, expiration_ledger, state, asset, ceiling)
	SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10::text::numeric `

func (h *Hold) columns() []any {
	return []any{h.Network, h.Payer, h.Nonce, h.ID, h.Digest, h.Secret, int64(h.Expiration), h.State, h.Asset, h.Ceiling}
}

// TakeHold stores an open hold unless the authorization has one, and returns the one that it has. It stores none, and returns the
// zero Hold, if the ceilings of the payer's open holds at this ledger would then pass what it can spend. That is nil if unknown.
func (s Store) TakeHold(ctx context.Context, h Hold, spendable *big.Int, ledger uint32) (Hold, error) {
	var limit *string
	if spendable != nil {
		limit = new(spendable.String())
	}
	h.State = Held
	var batch pgx.Batch
	batch.Queue(`SELECT pg_advisory_xact_lock(hashtext('holds'), hashtext($1))`, h.Payer)
	batch.Queue(insertHold+`
		WHERE $11::text IS NULL OR $11::text::numeric >= $10::text::numeric + (
			SELECT coalesce(sum(ceiling), 0) FROM holds WHERE state = 'open' AND payer = $2 AND network = $1 AND asset = $9 AND expiration_ledger > $12)
		ON CONFLICT DO NOTHING`, append(h.columns(), limit, int64(ledger))...)
	var found Hold
	batch.Queue(`SELECT id, digest, secret, state FROM holds WHERE `+isHold, h.Network, h.Payer, h.Nonce).QueryRow(func(row pgx.Row) error {
		return ignoreNoRows(row.Scan(&found.ID, &found.Digest, &found.Secret, &found.State))
	})
	if err := s.Pool.SendBatch(ctx, &batch).Close(); err != nil {
		return Hold{}, fmt.Errorf("take a hold: %w", err)
	}
	return found, nil
}

// Charge rules out a zero charge, if one of the secrets is the hold's. For its ceiling, anyone may charge an authorization
// that nobody holds, which then cannot be held. It returns the hold's state, or "" if it is not this caller's to charge.
func (s Store) Charge(ctx context.Context, h Hold, secrets [][]byte, isCeiling bool) (state HoldState, err error) {
	var batch pgx.Batch
	if isCeiling {
		h.Secret, h.State = nil, Charged
		batch.Queue(insertHold+`ON CONFLICT DO NOTHING`, h.columns()...)
	}
	batch.Queue(`
		UPDATE holds SET state = CASE state WHEN 'open' THEN 'charged' ELSE state END
		WHERE `+isHold+` AND digest = $4 AND (secret = ANY ($5) OR secret IS NULL AND $6) RETURNING state`,
		h.Network, h.Payer, h.Nonce, h.Digest, secrets, isCeiling,
	).QueryRow(func(row pgx.Row) error { return ignoreNoRows(row.Scan(&state)) })
	if err := s.Pool.SendBatch(ctx, &batch).Close(); err != nil {
		return "", fmt.Errorf("charge a hold: %w", err)
	}
	return state, nil
}

// A Waiver is the result of asking for the one success of a zero charge.
type Waiver struct {
	State   HoldState // "" if the hold is not this caller's
	Granted bool      // the token holds the success
	Repeat  bool      // and held it before this call
}

// Waive queues the end of a hold with a zero charge, whose success goes to the token. A hold from before lostAt
// may have ended in commits that were lost, so it stays open unless the token is its secret, which may repeat a success.
func Waive(batch *pgx.Batch, h Hold, secrets [][]byte, token []byte, lostAt time.Time) *Waiver {
	w := new(Waiver)
	const isCallers = isHold + ` AND digest = $4 AND secret = ANY ($5)`
	var first bool
	batch.Queue(`
		UPDATE holds SET state = 'waived', collector = $6
		WHERE `+isCallers+` AND state = 'open' AND (secret = $6 OR created_at >= $7) RETURNING true`,
		h.Network, h.Payer, h.Nonce, h.Digest, secrets, token, lostAt,
	).QueryRow(func(row pgx.Row) error { return ignoreNoRows(row.Scan(&first)) })
	batch.Queue(`SELECT state, collector IS NOT DISTINCT FROM $6 FROM holds WHERE `+isCallers,
		h.Network, h.Payer, h.Nonce, h.Digest, secrets, token,
	).QueryRow(func(row pgx.Row) error {
		err := row.Scan(&w.State, &w.Granted)
		w.Repeat = w.Granted && !first
		return ignoreNoRows(err)
	})
	return w
}

// StillWaived returns a row for as long as the database remembers the zero charge of network $1, payer $2 and nonce $3.
const StillWaived = `SELECT FROM holds WHERE ` + isHold + ` AND state = 'waived'`

// PruneHolds deletes a network's holds whose authorizations expired before a ledger.
func (s Store) PruneHolds(ctx context.Context, network string, ledger uint32) error {
	return postgres.Prune(ctx, s.Pool, "holds", `network = $1 AND expiration_ledger < $2`, network, int64(ledger))
}

func ignoreNoRows(err error) error {
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	return err
}
