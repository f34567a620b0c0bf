package access

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
)

const keyPrefix = "souk_"

// A Key is what is stored of an API key: never the secret itself.
type Key struct {
	Digest          []byte     `json:"-"`
	Name            string     `json:"name"`
	Network         string     `json:"network"`
	RatePerMinute   int        `json:"ratePerMinute"`          // 0 is unlimited
	HourlyFeeBudget int64      `json:"hourlyFeeBudgetStroops"` // 0 leaves only the network's budget
	CreatedAt       time.Time  `json:"createdAt"`
	RevokedAt       *time.Time `json:"revokedAt,omitzero"`

	// A self-service key has the account and the client address that made it. Its limits come from the settings.
	Owner   string `json:"owner,omitzero"`
	Address string `json:"-"`
}

// Subject names the key in usage and settlement records.
func (k Key) Subject() string { return "key:" + hex.EncodeToString(k.Digest[:8]) }

// newSecret returns a secret with 130 random bits, so a fast hash gives a guesser nothing.
func newSecret() (secret string, digest []byte) {
	secret = keyPrefix + rand.Text()
	sum := sha256.Sum256([]byte(secret))
	return secret, sum[:]
}

// CreateKey stores a key with the given name, network and limits, and returns its secret.
func CreateKey(ctx context.Context, pool *pgxpool.Pool, key Key) (string, error) {
	secret, digest := newSecret()
	_, err := pool.Exec(ctx, `
		INSERT INTO api_keys (digest, name, network, rate_per_minute, hourly_fee_budget) VALUES ($1, $2, $3, $4, $5)`,
		digest, key.Name, key.Network, key.RatePerMinute, key.HourlyFeeBudget)
	if postgres.Violates(err, "api_keys_live_name") {
		return "", fmt.Errorf("a key named %q exists; revoke it or choose another name", key.Name)
	}
	if err != nil {
		return "", fmt.Errorf("store key: %w", err)
	}
	return secret, nil
}

// ErrNoSuchKey is returned when no key in use has the given name.
var ErrNoSuchKey = errors.New("no key in use has that name")

// RevokeKey ends a key's use. Every replica notices within refreshInterval.
func RevokeKey(ctx context.Context, pool *pgxpool.Pool, name string) error {
	result, err := pool.Exec(ctx, `UPDATE api_keys SET revoked_at = now() WHERE name = $1 AND revoked_at IS NULL`, name)
	if err != nil {
		return fmt.Errorf("revoke key: %w", err)
	}
	if result.RowsAffected() == 0 {
		return ErrNoSuchKey
	}
	return nil
}

// ListKeys returns the keys, revoked ones too, oldest first.
func ListKeys(ctx context.Context, pool *pgxpool.Pool) ([]Key, error) {
	return selectKeys(ctx, pool, `true`)
}

// selectKeys returns the keys that meet a condition, which is SQL and must be a constant.
func selectKeys(ctx context.Context, pool *pgxpool.Pool, condition string, args ...any) ([]Key, error) {
	rows, _ := pool.Query(ctx, `
		SELECT digest, name, network, rate_per_minute, hourly_fee_budget, created_at, revoked_at, coalesce(owner, ''), coalesce(address, '')
		FROM api_keys WHERE `+condition+` ORDER BY created_at`, args...)
	keys, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Key])
	if err != nil {
		return nil, fmt.Errorf("list keys: %w", err)
	}
	return keys, nil
}
