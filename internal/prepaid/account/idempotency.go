package account

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/ratelimit"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/x402"
)

// Codes for a key that cannot be used now.
const (
	CodeKeyMismatch   = "idempotency_mismatch"
	CodeKeyInProgress = "idempotency_in_progress"
)

const (
	maxIdempotencyKey = 128
	// claimLifetime outlasts any request, and is how long a crash blocks a retry.
	claimLifetime = time.Minute
	replyLifetime = 24 * time.Hour
	// callBytes is about what a token or a receipt takes with its entry and their indexes.
	callBytes = 1 << 10
	// databaseTimeout outlasts a restart of Postgres.
	databaseTimeout = 10 * time.Second
)

var (
	errMismatch = &httpapi.Error{
		Status: http.StatusConflict, Code: CodeKeyMismatch,
		Reason: "This Idempotency-Key was used for a different request in the last 24 hours.",
	}
	errInProgress = &httpapi.Error{
		Status: http.StatusConflict, Code: CodeKeyInProgress, Retryable: true, RetryAfter: time.Second,
		Reason: "A request with this Idempotency-Key is still in progress.",
	}
)

// Replies holds the answers that are kept for idempotency keys.
var Replies = SealedColumn{Table: "prepaid_replies", OwnerColumn: "key", Column: "reply"}

// A Claim is the right to carry out one request.
type Claim struct {
	accounts *Accounts
	account  string
	key      []byte // nil when no key is held
	request  []byte
	claimant uuid.UUID
	reserved int64 // bytes of the storage quota, until they are committed
}

// Once makes a request that carries an Idempotency-Key take effect once. If the account has used
// the key before, it returns the stored reply. Otherwise it calls work, which must commit through the claim.
//
// The key is claimed before the work starts, and the reply is stored in the same transaction as
// the work. It is encrypted, since it may hold a token or a tool's result. A failure frees the key.
func (a *Accounts) Once(r *http.Request, account string, body []byte, work func(*Claim) ([]byte, error)) (reply []byte, replayed bool, err error) {
	claim := &Claim{accounts: a, account: account}
	defer claim.free(r.Context())
	if reply, err = claim.take(r, body); reply != nil || err != nil {
		return reply, err == nil, err
	}
	reply, err = work(claim)
	return reply, false, err
}

// take claims the request's key, if it has one, or returns the reply that is stored under it.
func (c *Claim) take(r *http.Request, body []byte) (replay []byte, err error) {
	names := r.Header.Values(x402.HeaderIdempotencyKey)
	if len(names) == 0 {
		return nil, nil
	}
	if len(names) > 1 || names[0] == "" || utf8.RuneCountInString(names[0]) > maxIdempotencyKey {
		return nil, httpapi.BadRequest("Send one Idempotency-Key of 1 to 128 characters.")
	}
	key, request := digest(c.account, []byte(names[0])), digest(r.URL.EscapedPath(), body)
	c.claimant = uuid.New()

	var holder uuid.UUID
	var firstRequest, sealed []byte
	var batch pgx.Batch
	batch.Queue(`
		INSERT INTO prepaid_replies AS r VALUES ($1, $2, $3, NULL, now() + $4::interval)
		ON CONFLICT (key) DO UPDATE SET request = $2, claimant = $3, reply = NULL, expires_at = excluded.expires_at
		WHERE r.expires_at < now()`, key, request, c.claimant, claimLifetime)
	batch.Queue(`SELECT claimant, request, reply FROM prepaid_replies WHERE key = $1`, key).
		QueryRow(func(row pgx.Row) error { return row.Scan(&holder, &firstRequest, &sealed) })
	err = c.accounts.Pool.AcquireFunc(r.Context(), func(conn *pgxpool.Conn) error {
		c.key, c.request = key, request // From here on, even an error may leave the key claimed.
		// If a caller could cut this short, the claim might commit after it had been freed.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), databaseTimeout)
		defer cancel()
		return conn.SendBatch(ctx, &batch).Close()
	})
	if err != nil || holder == c.claimant {
		return nil, err
	}
	c.key = nil
	switch {
	case !bytes.Equal(firstRequest, request):
		return nil, errMismatch
	case sealed == nil:
		return nil, errInProgress
	}
	return c.accounts.Keys.Open(string(key), sealed)
}

func digest(scope string, data []byte) []byte {
	sum := sha256.Sum256(append([]byte(scope+"\n"), data...))
	return sum[:]
}

// storageRate is each account's storage quota. Every replica counts for itself, which costs a payment no write.
func (a *Accounts) storageRate() ratelimit.Rate {
	return ratelimit.Rate{Burst: a.DailyStorageMB << 20, Period: 24 * time.Hour}
}

func (c *Claim) chargeStorage(bytes int64) {
	c.accounts.storage.Charge(c.account, c.accounts.storageRate(), bytes, time.Now())
}

// Reserve counts one call, plus extraBytes, against the account's storage quota. The bytes are
// given back unless the claim is committed. Withdrawals and replays do not reserve any.
func (c *Claim) Reserve(extraBytes int) error {
	size := callBytes + int64(extraBytes)
	if wait := c.accounts.storage.Take(c.account, c.accounts.storageRate(), size, time.Now()); wait > 0 {
		return OverLimit(wait, "An account may store %d MB a day: 1 KB for each call, with its metadata and any reply kept for an Idempotency-Key.",
			c.accounts.DailyStorageMB)
	}
	c.reserved += size
	return nil
}

// Commit runs the batch and stores the reply in one transaction. An error from one of the batch's callbacks rolls it back.
func (c *Claim) Commit(ctx context.Context, batch *pgx.Batch, reply []byte) error {
	if c.key != nil {
		// If the claim lapsed and a retry has taken it, the null claimant fails the batch.
		batch.Queue(`
			INSERT INTO prepaid_replies AS r VALUES ($1, $2, $3, $4, now() + $5::interval)
			ON CONFLICT (key) DO UPDATE SET claimant = CASE r.claimant WHEN $3 THEN $3 END, reply = $4, expires_at = excluded.expires_at`,
			c.key, c.request, c.claimant, c.accounts.Keys.Seal(string(c.key), reply), replyLifetime)
	}
	err := c.accounts.commit(ctx, batch)
	if failure, ok := errors.AsType[*pgconn.PgError](err); ok && failure.ColumnName == "claimant" {
		return errInProgress
	}
	if err != nil {
		return err
	}
	if c.key != nil {
		c.chargeStorage(int64(len(reply)))
	}
	c.key, c.reserved = nil, 0
	return nil
}

// commit waits out a restart of the database, or a provider would not be paid for work that it has done.
// Only the transaction's beginning is tried again, since a later step may have taken effect.
func (a *Accounts) commit(ctx context.Context, batch *pgx.Batch) error {
	var tx pgx.Tx
	err := retry.For(ctx, databaseTimeout, func(ctx context.Context) (err error) {
		tx, err = a.Pool.Begin(ctx)
		return err
	})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }() // It does nothing after a commit.
	if err := tx.SendBatch(ctx, batch).Close(); err != nil {
		return err
	}
	return tx.Commit(ctx)
}

// free gives up what was reserved, and the key for a retry, unless a reply was committed.
func (c *Claim) free(ctx context.Context) {
	if c.reserved > 0 {
		c.chargeStorage(-c.reserved)
	}
	if c.key == nil {
		return
	}
	jobs.Finish(ctx, "prepaid_free_key", func(ctx context.Context) error {
		_, err := c.accounts.Pool.Exec(ctx, `DELETE FROM prepaid_replies WHERE key = $1 AND claimant = $2 AND reply IS NULL`, c.key, c.claimant)
		return err
	})
}

// Prune forgets expired idempotency keys.
func Prune(ctx context.Context, pool *pgxpool.Pool) error {
	return postgres.Prune(ctx, pool, "prepaid_replies", "expires_at < now()")
}
