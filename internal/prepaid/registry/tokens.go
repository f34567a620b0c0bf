package registry

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/httpapi"
	"github.com/souk402/souk/internal/postgres"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/pipeline"
)

// A token is a stored payment token. The zero value is none.
type token struct {
	ID                   uuid.UUID
	Caller, Payee        string
	Amount               int64
	Status               a2a.Status
	Lapsed               bool // its time is up, whatever its status
	CreatedAt, ExpiresAt time.Time
	SettledAt            *time.Time
}

func (t token) open() bool { return t.Status == a2a.Authorized || t.Status == a2a.Consumed }

// idOf returns a token's id. Being a hash, it is all that needs to be stored.
func idOf(secret string) uuid.UUID { return uuid.NewHash(sha256.New(), uuid.Nil, []byte(secret), 8) }

// Expiry is read off the clock rather than written, so it is exact and needs no sweep.
const (
	statusNow    = `CASE WHEN stage <> 'open' THEN stage::text WHEN expires_at < now() THEN 'expired' WHEN verified THEN 'consumed' ELSE 'authorized' END`
	isLive       = `stage = 'open' AND expires_at >= now()`
	tokenColumns = `id, caller, payee, amount, ` + statusNow + ` AS status, expires_at < now(), created_at, expires_at, settled_at`
	frozenNow    = `(SELECT frozen FROM prepaid_book WHERE only_row)`
	selectToken  = `SELECT ` + tokenColumns + ` FROM prepaid_tokens WHERE id = $1`
)

// scanToken returns no token if there is no row.
func scanToken(row pgx.Row) (t token, err error) {
	err = row.Scan((*[16]byte)(&t.ID), &t.Caller, &t.Payee, &t.Amount, &t.Status, &t.Lapsed, &t.CreatedAt, &t.ExpiresAt, &t.SettledAt)
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return t, err
}

func queryToken(ctx context.Context, lane *pipeline.Pipeline, caller, sql string, args ...any) (t token, err error) {
	var batch pgx.Batch
	batch.Queue(sql, args...).QueryRow(func(row pgx.Row) (err error) {
		t, err = scanToken(row)
		return err
	})
	err = lane.Run(ctx, caller, &batch)
	return t, err
}

func (r Registry) queueIssue(batch *pgx.Batch, t token) {
	// The lock makes the count of unused tokens exact. It is the caller's alone.
	batch.Queue(`SELECT pg_advisory_xact_lock(hashtextextended($1, 402))`, t.Caller)
	batch.Queue(`
		WITH facts AS (SELECT
			`+frozenNow+` AS frozen,
			EXISTS (SELECT FROM prepaid_accounts WHERE address = $3) AS known,
			(SELECT coalesce(sum(amount), 0)::bigint FROM prepaid_pockets WHERE account = $2) AS available,
			(SELECT count(*) FILTER (WHERE NOT verified) < $6 AND count(*) < $7 FROM prepaid_tokens WHERE caller = $2 AND `+isLive+`) AS has_room
		), issued AS (
			INSERT INTO prepaid_tokens (id, caller, payee, amount, expires_at)
			SELECT $1, $2, $3, $4::bigint, $5 FROM facts WHERE NOT frozen AND known AND available >= $4 AND has_room
		) SELECT * FROM facts`, t.ID[:], t.Caller, t.Payee, t.Amount, t.ExpiresAt, maxUnusedTokens, maxLiveTokens,
	).QueryRow(func(row pgx.Row) error {
		var frozen, known, hasRoom bool
		var available int64
		switch err := row.Scan(&frozen, &known, &available, &hasRoom); {
		case err != nil:
			return err
		case frozen:
			return account.ErrFrozen
		case !known:
			return errPayeeUnknown
		case available < t.Amount:
			return account.Short(r.Book, available, t.Amount)
		case !hasRoom:
			return &httpapi.Error{
				Status: http.StatusTooManyRequests, Code: account.CodeLimitReached, Retryable: true,
				Reason: fmt.Sprintf("The caller holds %d unused tokens, or %d unsettled ones. Settle or release one first.", maxUnusedTokens, maxLiveTokens),
			}
		}
		return nil
	})
}

// consume marks an authorized token as verified, if it is for the target, and returns it as it then is.
// A freeze keeps it unmarked, since work done for it could not be paid.
// A crash may forget the mark, which decides nothing: a verified token can still be released.
func (r Registry) consume(ctx context.Context, id uuid.UUID, target *string) (token, error) {
	consumed, err := queryToken(ctx, r.Lanes.Quick, "", `
		UPDATE prepaid_tokens SET verified = true
		WHERE id = $1 AND NOT verified AND `+isLive+` AND ($2::text IS NULL OR $2 = $3 || payee) AND NOT `+frozenNow+`
		RETURNING `+tokenColumns, id[:], target, r.Book.DID(""))
	if err != nil || consumed.ID != uuid.Nil {
		return consumed, err
	}
	return queryToken(ctx, r.Lanes.Quick, "", selectToken, id)
}

// finish gives the caller's open token its final status, and pays it if that is settled.
// It returns no token if it changed none.
func (r Registry) finish(ctx context.Context, id uuid.UUID, caller string, end a2a.Status, taskID string) (token, error) {
	return queryToken(ctx, r.Lanes.Durable, caller, `
		WITH finished AS (
			UPDATE prepaid_tokens SET stage = $3::prepaid_token_stage, task_id = nullif($4, ''), settled_at = CASE WHEN $3::prepaid_token_stage = 'settled' THEN now() END
			WHERE id = $1 AND caller = $2 AND `+isLive+`
			RETURNING `+tokenColumns+`
		), paid AS (
			INSERT INTO prepaid_entries (kind, reference, debit, credit, amount)
			SELECT 'a2a', id, caller, payee, amount FROM finished WHERE status = 'settled'
		) SELECT * FROM finished`, id[:], caller, string(end), taskID)
}

func queueRelease(batch *pgx.Batch, id uuid.UUID, caller string) {
	var released bool
	batch.Queue(`
		UPDATE prepaid_tokens SET stage = 'released'
		WHERE id = $1 AND caller = $2 AND NOT verified AND `+isLive, id, caller,
	).Exec(func(tag pgconn.CommandTag) error {
		released = tag.RowsAffected() == 1
		return nil
	})
	batch.Queue(selectToken, id).QueryRow(func(row pgx.Row) error {
		found, err := scanToken(row)
		if err != nil || released {
			return err
		}
		return refuse(found, caller, "release")
	})
}

func (r Registry) list(ctx context.Context, caller string, status a2a.Status, limit int) ([]token, error) {
	const newest = ` ORDER BY created_at DESC LIMIT $2`
	var source string
	switch status {
	case "":
		source = `unnest(enum_range(NULL::prepaid_token_stage)) AS each_stage,
			LATERAL (SELECT * FROM prepaid_tokens WHERE caller = $1 AND stage = each_stage` + newest + `) AS tokens`
	case a2a.Authorized, a2a.Consumed:
		// Live tokens are few. OFFSET has them found first, and not by a walk through the expired ones.
		source = `(SELECT * FROM prepaid_tokens WHERE caller = $1 AND ` + isLive + ` OFFSET 0) AS live WHERE ` + statusNow + ` = '` + string(status) + `'`
	case a2a.Expired:
		source = `prepaid_tokens WHERE caller = $1 AND stage = 'open' AND expires_at < now()`
	case a2a.Settled, a2a.Released, a2a.Failed:
		source = `prepaid_tokens WHERE caller = $1 AND stage = '` + string(status) + `'`
	case a2a.Settling:
		return nil, nil // The transfer commits with the token.
	default:
		return nil, account.Invalid("status must be authorized, consumed, settling, settled, released, expired or failed.")
	}
	rows, _ := r.Pool.Query(ctx, `SELECT `+tokenColumns+` FROM `+source+newest, caller, limit)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (token, error) { return scanToken(row) })
}

// Prune forgets tokens after 30 days. The entries that paid them stay.
func Prune(ctx context.Context, pool *pgxpool.Pool) error {
	return postgres.Prune(ctx, pool, "prepaid_tokens", `created_at AT TIME ZONE 'UTC' < now() AT TIME ZONE 'UTC' - interval '30 days'`)
}
