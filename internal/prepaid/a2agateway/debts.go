package a2agateway

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/riverqueue/river"
	"golang.org/x/sync/errgroup"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/prepaid/a2a"
)

const (
	// firstCheck is how long after a call starts its issuer is first asked whether it was paid.
	firstCheck = time.Second
	// lastCheck is how long before a token expires its issuer is asked again. Afterwards it may not say that it was paid.
	lastCheck     = 3 * time.Second
	checksAtOnce  = 16
	pruneInterval = 10 * time.Minute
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

// take records the start of work for a token. It refuses a token that has been used, and a caller that owes too much.
func (g *Gateway) take(ctx context.Context, work served) error {
	err := g.tryTake(ctx, work)
	if !errors.Is(err, errTooMuchUnpaid) {
		return err
	}
	// The caller may have paid since we last asked.
	jobs.Failed(ctx, "a2a_check", g.checkCaller(ctx, work))
	return g.tryTake(ctx, work)
}

func (g *Gateway) tryTake(ctx context.Context, work served) error {
	var batch pgx.Batch
	batch.Queue(`SELECT pg_advisory_xact_lock(hashtextextended($1 || $2, 403))`, g.DID, work.Caller)
	batch.Queue(`
		WITH taken AS (
			INSERT INTO a2a_served (digest, token, issuer, payee, caller, expires_at)
			SELECT $1, $2, $3, $4, $5, $6 WHERE $7 > (
				SELECT count(*) FROM a2a_served WHERE payee = $4 AND issuer = $3 AND caller = $5 AND owed AND served_at > now() - interval '1 day')
			ON CONFLICT DO NOTHING RETURNING true
		) SELECT EXISTS (SELECT FROM taken), EXISTS (SELECT FROM a2a_served WHERE digest = $1)`,
		digest(work.Token), work.Token, work.Issuer, g.DID, work.Caller, work.ExpiresAt, g.MaxUnpaid,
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
	if err := g.Pool.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	jobs.Failed(ctx, "a2a_check", g.enqueueCheck(ctx, digest(work.Token))) // If this fails, maintain enqueues it later.
	return nil
}

// record notes what became of a piece of work. Nothing is owed for a failure, even
// one that shows only when the task is fetched later.
func (g *Gateway) record(ctx context.Context, paid served, outcome a2a.Outcome) (err error) {
	const forgive = `UPDATE a2a_served SET owed = false, token = '' `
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

type checkArgs struct {
	Digest []byte `json:"digest"` // of the token
}

func (checkArgs) Kind() string { return "a2a_check" }

// queue is named for the payee, so that other gateways on the database do not fetch its jobs.
func (g *Gateway) queue() string { return fmt.Sprintf("a2a_%x", digest(g.DID)[:8]) }

func (g *Gateway) enqueueCheck(ctx context.Context, token []byte) error {
	_, err := g.jobs.Insert(ctx, checkArgs{token}, &river.InsertOpts{Queue: g.queue(), UniqueOpts: river.UniqueOpts{ByArgs: true}})
	return err
}

// runChecks asks issuers whether served tokens were paid, until ctx ends.
func (g *Gateway) runChecks(ctx context.Context) error {
	plan := jobs.NewPlan()
	plan.Queues = map[string]river.QueueConfig{g.queue(): {MaxWorkers: checksAtOnce}}
	river.AddWorker(plan.Workers, river.WorkFunc(g.workCheck))
	return jobs.Run(ctx, g.Pool, plan)
}

// maintain replaces missing jobs and deletes old rows. It is not a periodic
// job, because River's leader may be another gateway on the same database.
func (g *Gateway) maintain(ctx context.Context) error {
	rows, _ := g.Pool.Query(ctx, `SELECT digest FROM a2a_served WHERE payee = $1 AND token <> ''`, g.DID)
	open, err := pgx.CollectRows(rows, pgx.RowTo[[]byte])
	for _, token := range open {
		err = cmp.Or(err, g.enqueueCheck(ctx, token))
	}
	return errors.Join(err,
		postgres.Prune(ctx, g.Pool, "a2a_served", "served_at < now() - interval '1 day' AND expires_at < now()"),
		postgres.Prune(ctx, g.Pool, "a2a_owners", "created_at < now() - $1::interval", ownerRetention))
}

const selectUnchecked = `SELECT token, issuer, caller, expires_at FROM a2a_served WHERE token <> '' AND `

// workCheck asks about one token until the answer is final. Each wait is as long
// as the job is old, except that one wait ends just before the token expires.
func (g *Gateway) workCheck(ctx context.Context, job *river.Job[checkArgs]) error {
	wait := time.Since(job.CreatedAt)
	if wait < firstCheck {
		return river.JobSnooze(min(firstCheck-wait, firstCheck))
	}
	rows, _ := g.Pool.Query(ctx, selectUnchecked+`digest = $1`, job.Args.Digest)
	work, err := pgx.CollectOneRow(rows, pgx.RowToStructByPos[served])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	final, err := g.check(ctx, work)
	if jobs.Failed(ctx, "a2a_check", err); final {
		return nil
	}
	if left := time.Until(work.ExpiresAt) - lastCheck; left > 0 {
		wait = min(wait, left)
	}
	return river.JobSnooze(wait)
}

// checkCaller asks about every token that a caller may still owe for.
func (g *Gateway) checkCaller(ctx context.Context, work served) error {
	rows, _ := g.Pool.Query(ctx, selectUnchecked+`payee = $1 AND issuer = $2 AND caller = $3 AND owed`, g.DID, work.Issuer, work.Caller)
	open, err := pgx.CollectRows(rows, pgx.RowToStructByPos[served])
	var checks errgroup.Group
	checks.SetLimit(checksAtOnce)
	for _, earlier := range open {
		checks.Go(func() error {
			_, err := g.check(ctx, earlier)
			return err
		})
	}
	return cmp.Or(err, checks.Wait())
}

// check asks a token's issuer what became of it, and records the answer if it is final.
func (g *Gateway) check(ctx context.Context, work served) (final bool, err error) {
	verdict, err := g.verify(ctx, work)
	if err != nil {
		return false, fmt.Errorf("ask %s: %w", work.Issuer, err)
	}
	if verdict.Valid || verdict.Status == a2a.Settling {
		return false, nil
	}
	paid := verdict.Status == a2a.Settled || verdict.SettledAt != nil
	_, err = g.Pool.Exec(ctx, `UPDATE a2a_served SET owed = owed AND NOT $2, token = '' WHERE digest = $1`, digest(work.Token), paid)
	return err == nil, err
}
