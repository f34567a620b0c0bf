package registry

import (
	"context"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid/a2a"
	"github.com/souk402/souk/internal/prepaid/account"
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

// Expiry is computed from the time and not stored, so it is exact and needs no sweep.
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

func (r Registry) myTokens(c *gin.Context, caller account.Caller) (any, error) {
	limit, err := account.Limit(c)
	if err != nil {
		return nil, err
	}
	tokens, err := r.list(c.Request.Context(), caller.Account, a2a.Status(c.Query("status")), limit)
	if err != nil {
		return nil, err
	}
	summaries := make([]a2a.TokenSummary, len(tokens))
	for i, t := range tokens {
		summaries[i] = a2a.TokenSummary{Terms: r.terms(t), Status: t.Status, CreatedAt: t.CreatedAt, ExpiresAt: t.ExpiresAt, SettledAt: t.SettledAt}
	}
	return summaries, nil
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
