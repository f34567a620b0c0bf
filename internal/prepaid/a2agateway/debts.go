package a2agateway

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid/a2a"
)

const (
	checkInterval = time.Second
	checksAtOnce  = 16
	checksPerTurn = 1000
	pruneInterval = 10 * time.Minute
	// lastLook is how long before its expiry a token is asked about. Afterwards an issuer may not say that it was paid.
	lastLook = 3 * time.Second
)

// served is a token that work was done for. Only the caller can settle it, and only after the work.
type served struct {
	Token, Issuer, Caller string
	ExpiresAt             time.Time
}

func digest(text string) []byte {
	sum := sha256.Sum256([]byte(text))
	return sum[:]
}

var errTooMuchUnpaid = &httpapi.Error{
	Status: http.StatusTooManyRequests, Code: CodeTooMuchUnpaid, Retryable: true,
	Reason: "The caller has too much work that it has not paid for. Settle earlier tokens first; unpaid work counts for a day.",
}

// take records that a token is being worked for, unless it has been or its caller owes too much.
func (g *Gateway) take(ctx context.Context, work served) error {
	err := g.tryTake(ctx, work)
	if !errors.Is(err, errTooMuchUnpaid) {
		return err
	}
	// The caller may have paid since we last asked.
	jobs.Failed(ctx, "a2a_check", g.check(ctx, `
		SELECT token, issuer, caller, expires_at FROM a2a_served
		WHERE payee = $1 AND issuer = $2 AND caller = $3 AND owed AND check_at IS NOT NULL`, g.DID, work.Issuer, work.Caller))
	return g.tryTake(ctx, work)
}

func (g *Gateway) tryTake(ctx context.Context, work served) error {
	var batch pgx.Batch
	batch.Queue(`SELECT pg_advisory_xact_lock(hashtextextended($1 || $2, 403))`, g.DID, work.Caller)
	batch.Queue(`
		WITH taken AS (
			INSERT INTO a2a_served (digest, token, issuer, payee, caller, expires_at, check_at)
			SELECT $1, $2, $3, $4, $5, $6, now() + $8::interval WHERE $7 > (
				SELECT count(*) FROM a2a_served WHERE payee = $4 AND issuer = $3 AND caller = $5 AND owed AND served_at > now() - interval '1 day')
			ON CONFLICT DO NOTHING RETURNING true
		) SELECT EXISTS (SELECT FROM taken), EXISTS (SELECT FROM a2a_served WHERE digest = $1)`,
		digest(work.Token), work.Token, work.Issuer, g.DID, work.Caller, work.ExpiresAt, g.MaxUnpaid, checkInterval,
	).QueryRow(func(row pgx.Row) error {
		var taken, servedBefore bool
		switch err := row.Scan(&taken, &servedBefore); {
		case err != nil || taken:
			return err
		case servedBefore:
			return unpaid(CodeTokenServed, "Work has been done for this token already. Authorize another.")
		default:
			return errTooMuchUnpaid
		}
	})
	return g.Pool.SendBatch(ctx, &batch).Close()
}

// record notes what became of a piece of work. Nothing is owed for a failure, even
// one that shows only when the task is fetched later.
func (g *Gateway) record(ctx context.Context, paid served, outcome a2a.Outcome) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTime)
	defer cancel()
	const forgive = `UPDATE a2a_served SET owed = false, check_at = NULL, token = '' `
	switch failed := outcome.Progress == a2a.Undelivered; {
	case paid.Token != "" && failed:
		_, err = g.Pool.Exec(ctx, forgive+`WHERE digest = $1`, digest(paid.Token))
	case paid.Token != "" && outcome.Progress == a2a.Working && outcome.TaskID != "":
		_, err = g.Pool.Exec(ctx, `UPDATE a2a_served SET task_id = $2 WHERE digest = $1`, digest(paid.Token), digest(outcome.TaskID))
	case failed && outcome.TaskID != "":
		_, err = g.Pool.Exec(ctx, forgive+`WHERE task_id = $1 AND payee = $2 AND owed`, digest(outcome.TaskID), g.DID)
	}
	return err
}

// watchDebts asks issuers whether served tokens were paid, until ctx ends.
func (g *Gateway) watchDebts(ctx context.Context) error {
	checks, prunes := time.Tick(checkInterval), time.Tick(pruneInterval)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-prunes:
			jobs.Failed(ctx, "a2a_prune", postgres.Prune(ctx, g.Pool, "a2a_served", "served_at < now() - interval '1 day' AND expires_at < now()"))
			jobs.Failed(ctx, "a2a_prune", postgres.Prune(ctx, g.Pool, "a2a_owners", "created_at < now() - $1::interval", ownerRetention))
		case <-checks:
			// Each wait is as long as the work is old, except that one ends just before the token does.
			jobs.Failed(ctx, "a2a_check", g.check(ctx, `
				UPDATE a2a_served SET check_at = least(now() + (now() - served_at), CASE WHEN expires_at - $3::interval > now() THEN expires_at - $3::interval END)
				WHERE digest IN (SELECT digest FROM a2a_served WHERE payee = $1 AND check_at <= now() ORDER BY check_at LIMIT $2 FOR UPDATE SKIP LOCKED)
				RETURNING token, issuer, caller, expires_at`, g.DID, checksPerTurn, lastLook))
		}
	}
}

// check asks about the tokens that a query returns, and closes those whose outcome is final.
func (g *Gateway) check(ctx context.Context, query string, args ...any) error {
	rows, _ := g.Pool.Query(ctx, query, args...)
	open, err := pgx.CollectRows(rows, pgx.RowToStructByPos[served])
	if err != nil {
		return err
	}
	var checks errgroup.Group
	checks.SetLimit(checksAtOnce)
	for _, work := range open {
		checks.Go(func() error {
			verdict, err := g.verify(ctx, work)
			if err != nil {
				return fmt.Errorf("ask %s: %w", work.Issuer, err)
			}
			if verdict.Valid || verdict.Status == a2a.Settling {
				return nil
			}
			paid := verdict.Status == a2a.Settled || verdict.SettledAt != nil
			_, err = g.Pool.Exec(ctx, `UPDATE a2a_served SET owed = owed AND NOT $2, check_at = NULL, token = '' WHERE digest = $1`, digest(work.Token), paid)
			return err
		})
	}
	return checks.Wait()
}
