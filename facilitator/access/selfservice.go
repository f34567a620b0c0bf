package access

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres"
)

// SelfService names the group that all keys made by sellers themselves form, in fair shares and rate limits.
const SelfService = "self-service"

// Codes for a self-service key that cannot be made or revoked.
const (
	CodeKeyExists   = "key_exists"
	CodeKeyLimit    = "key_limit_reached"
	CodeKeyNotFound = "key_not_found"
)

const (
	// maxSelfServiceKeys bounds the table that every replica holds in memory. It is for each network, since testnet accounts are free.
	maxSelfServiceKeys = 10_000
	// keysPerAddress may be made in a day, revoked ones included.
	keysPerAddress = 10
	// addressesPerRate is how many addresses' keys it takes to use up the group's rate limit.
	addressesPerRate = 10
)

// SelfServiceConfig holds the terms of the keys that sellers make for themselves. The zero value allows none.
type SelfServiceConfig struct {
	Allowed         bool
	RatePerMinute   int   // for all of them together; 0 is unlimited
	HourlyFeeBudget int64 // stroops, for each
}

// limitSelfService counts a request against the key's address first, so that one flood does not use up the group's limit.
func (g *Gate) limitSelfService(key Key) error {
	together := g.config.SelfService.RatePerMinute
	if err := g.limit(SelfService+" "+key.Address, (together+addressesPerRate-1)/addressesPerRate, ""); err != nil {
		return err
	}
	return g.limit(SelfService, together, " All self-service keys share it.")
}

var errKeyExists = &httpapi.Error{
	Status: http.StatusConflict, Code: CodeKeyExists, Reason: "This account has a key on this network. Revoke it to make another.",
}

// createOwnKey makes an account's one key on a network. Its errors are fit for httpapi.Fail.
func createOwnKey(ctx context.Context, pool *pgxpool.Pool, network, owner, address string) (subject, secret string, err error) {
	secret, digest := newSecret()
	subject = Key{Digest: digest}.Subject() // It is the key's name too.
	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('souk keys'))`); err != nil {
			return err
		}
		var live, recent int
		err := tx.QueryRow(ctx, `
			SELECT count(*) FILTER (WHERE revoked_at IS NULL AND network = $2), count(*) FILTER (WHERE address = $1 AND created_at > now() - interval '1 day')
			FROM api_keys WHERE owner IS NOT NULL`, address, network).Scan(&live, &recent)
		switch {
		case err != nil:
			return err
		case recent >= keysPerAddress:
			return &httpapi.Error{
				Status: http.StatusTooManyRequests, Code: CodeKeyLimit, Retryable: true, RetryAfter: time.Hour,
				Reason: fmt.Sprintf("One address may make %d keys a day.", keysPerAddress),
			}
		case live >= maxSelfServiceKeys:
			return &httpapi.Error{Status: http.StatusConflict, Code: CodeKeyLimit, Reason: "There is no room for more self-service keys. Ask the operator for a key."}
		}
		_, err = tx.Exec(ctx, `
			INSERT INTO api_keys (digest, name, network, rate_per_minute, hourly_fee_budget, owner, address) VALUES ($1, $2, $3, 0, 0, $4, $5)`,
			digest, subject, network, owner, address)
		return err
	})
	if postgres.Violates(err, "api_keys_live_owner") {
		err = errKeyExists
	}
	return subject, secret, err
}

func revokeOwnKey(ctx context.Context, pool *pgxpool.Pool, network, owner string) (subject string, err error) {
	err = pool.QueryRow(ctx, `
		UPDATE api_keys SET revoked_at = now() WHERE owner = $1 AND network = $2 AND revoked_at IS NULL RETURNING name`, owner, network).Scan(&subject)
	if errors.Is(err, pgx.ErrNoRows) {
		err = &httpapi.Error{Status: http.StatusNotFound, Code: CodeKeyNotFound, Reason: "This account has no key on this network."}
	}
	return subject, err
}
