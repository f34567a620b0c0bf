package account

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
)

const (
	keyPrefix = "spk_"
	maxKeys   = 100
)

var keyKinds = map[string]Credential{"consumer": Consumer, "provider": Provider}

func (a *Accounts) keyHolder(ctx context.Context, secret string) (Caller, error) {
	var account, kind string
	digest := sha256.Sum256([]byte(secret))
	err := a.Pool.QueryRow(ctx, `SELECT account, kind FROM prepaid_keys WHERE digest = $1`, digest[:]).Scan(&account, &kind)
	if errors.Is(err, pgx.ErrNoRows) {
		err = nil
	}
	return Caller{account, keyKinds[kind]}, err
}

func (a *Accounts) createKey(c *gin.Context, caller Caller) (any, error) {
	var request struct {
		Kind string `json:"kind"`
	}
	if err := httpapi.ReadJSON(c, &request); err != nil {
		return nil, err
	}
	if _, ok := keyKinds[request.Kind]; !ok {
		return nil, httpapi.BadRequest(`Set kind to "consumer" or "provider".`)
	}
	key := prepaidapi.Key{ID: uuid.New(), Kind: request.Kind, Secret: keyPrefix + rand.Text() + rand.Text()}
	digest := sha256.Sum256([]byte(key.Secret))
	err := a.Pool.QueryRow(c.Request.Context(), `
		INSERT INTO prepaid_keys (id, digest, account, kind) SELECT $1, $2, $3, $4
		WHERE (SELECT count(*) FROM prepaid_keys WHERE account = $3) < $5
		RETURNING created_at`, key.ID, digest[:], caller.Account, key.Kind, maxKeys).Scan(&key.CreatedAt)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, &httpapi.Error{
			Status: http.StatusConflict, Code: CodeLimitReached,
			Reason: fmt.Sprintf("The account has %d keys. Revoke one first.", maxKeys),
		}
	}
	c.Status(http.StatusCreated)
	return key, err
}

func (a *Accounts) listKeys(c *gin.Context, caller Caller) (any, error) {
	rows, _ := a.Pool.Query(c.Request.Context(), `SELECT id, kind, created_at FROM prepaid_keys WHERE account = $1 ORDER BY created_at`, caller.Account)
	keys, err := pgx.CollectRows(rows, pgx.RowToStructByPos[prepaidapi.Key])
	return keys, err
}

func (a *Accounts) revokeKey(c *gin.Context, caller Caller) (any, error) {
	id, _ := uuid.Parse(c.Param("id")) // A malformed id names no key.
	deleted, err := a.Pool.Exec(c.Request.Context(), `DELETE FROM prepaid_keys WHERE id = $1 AND account = $2`, id, caller.Account)
	if err != nil {
		return nil, err
	}
	if deleted.RowsAffected() == 0 {
		return nil, NotFound("The account has no key with this id.")
	}
	c.Status(http.StatusNoContent)
	return nil, nil
}

// RevokeKeys revokes every account's keys.
func RevokeKeys(ctx context.Context, pool *pgxpool.Pool) error {
	_, err := pool.Exec(ctx, `DELETE FROM prepaid_keys`)
	return err
}
