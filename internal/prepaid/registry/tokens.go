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
	statusNow    = `CASE WHEN status IN ('authorized', 'consumed') AND expires_at < now() THEN 'expired' ELSE status END`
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
			(SELECT count(*) FROM prepaid_tokens WHERE caller = $2 AND unused AND expires_at >= now()) < $6 AS has_room
		), issued AS (
			INSERT INTO prepaid_tokens (id, caller, payee, amount, expires_at)
			SELECT $1, $2, $3, $4::bigint, $5 FROM facts WHERE NOT frozen AND known AND available >= $4 AND has_room
		) SELECT * FROM facts`, t.ID, t.Caller, t.Payee, t.Amount, t.ExpiresAt, maxUnusedTokens,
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
				Reason: fmt.Sprintf("The caller holds %d unused tokens. Use or release one first.", maxUnusedTokens),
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
		UPDATE prepaid_tokens SET status = 'consumed'
		WHERE id = $1 AND status = 'authorized' AND expires_at >= now() AND ($2::text IS NULL OR $2 = $3 || payee) AND NOT `+frozenNow+`
		RETURNING `+tokenColumns, id, target, r.Book.DID(""))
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
			UPDATE prepaid_tokens SET status = $3, task_id = nullif($4, ''), settled_at = CASE WHEN $3 = 'settled' THEN now() END
			WHERE id = $1 AND caller = $2 AND status IN ('authorized', 'consumed') AND expires_at >= now()
			RETURNING `+tokenColumns+`
		), paid AS (
			INSERT INTO prepaid_entries (kind, reference, debit, credit, amount)
			SELECT 'a2a', id, caller, payee, amount FROM finished WHERE status = 'settled'
		) SELECT * FROM finished`, id, caller, string(end), taskID)
}

func queueRelease(batch *pgx.Batch, id uuid.UUID, caller string) {
	var released bool
	batch.Queue(`
		UPDATE prepaid_tokens SET status = 'released'
		WHERE id = $1 AND caller = $2 AND status = 'authorized' AND expires_at >= now()`, id, caller,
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

// statusFilters say what statusNow does, in terms that an index can find among many settled tokens.
var statusFilters = map[a2a.Status]string{
	"":             `true`,
	a2a.Authorized: `unused AND expires_at >= now()`,
	a2a.Consumed:   `status = 'consumed' AND expires_at >= now() AND created_at > now() - interval '2 hours'`, // twice maxTTL
	a2a.Settling:   `false`,
	a2a.Settled:    `status = 'settled'`,
	a2a.Released:   `dropped AND status = 'released'`,
	a2a.Failed:     `dropped AND status = 'failed'`,
	a2a.Expired:    `status IN ('authorized', 'consumed') AND expires_at < now()`,
}

func (r Registry) list(ctx context.Context, caller string, status a2a.Status, limit int) ([]token, error) {
	filter, ok := statusFilters[status]
	if !ok {
		return nil, account.Invalid("status must be authorized, consumed, settling, settled, released, expired or failed.")
	}
	rows, _ := r.Pool.Query(ctx, `SELECT `+tokenColumns+` FROM prepaid_tokens WHERE caller = $1 AND `+filter+` ORDER BY created_at DESC LIMIT $2`, caller, limit)
	return pgx.CollectRows(rows, func(row pgx.CollectableRow) (token, error) { return scanToken(row) })
}

// Prune forgets tokens after 30 days. The entries that paid them stay.
func Prune(ctx context.Context, pool *pgxpool.Pool) error {
	return postgres.Prune(ctx, pool, "prepaid_tokens", "created_at < now() - interval '30 days'")
}
