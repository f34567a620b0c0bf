package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
)

// OpenSchema returns a pool on the schema souk_gateway, which it creates and
// migrates, so that the database can hold other things too.
func OpenSchema(ctx context.Context, url string, size int32) (*pgxpool.Pool, error) {
	outer, err := postgres.Open(ctx, url, "gateway", size)
	if err != nil {
		return nil, err
	}
	defer outer.Close()
	// Replicas that start together would otherwise collide.
	if _, err := outer.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('souk gateway')); CREATE SCHEMA IF NOT EXISTS souk_gateway`); err != nil {
		return nil, err
	}
	config := outer.Config()
	// A statement, since PgBouncer refuses it as a start-up parameter.
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `SET search_path = souk_gateway`)
		return err
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := postgres.Migrate(ctx, pool); err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

// A store holds one shop's jobs. Other shops may share its table, and then a
// payment buys one job among them all.
type store struct {
	pool *pgxpool.Pool
	shop string
}

// summary is every column but the input and output, which may be large.
const summary = `id::text, service, charge, binding_hash, token_hash, token_owed, stage, coalesce(runner, 0) AS runner, network, payer, nonce,
	since_ledger, settle_key, api_key_hash, work_by, transaction, settled_at, payment, error_code, error_detail, created_at, updated_at, expires_at`

// skipFlush lets its statement commit without waiting for the disk. A crash of
// Postgres can then undo it, though never once a later write has waited.
const skipFlush = `set_config('synchronous_commit', 'off', true)`

// A conflict is why a job cannot be claimed or moved.
type conflict string

func (c conflict) Error() string { return string(c) }

const (
	errIDTaken     conflict = "the job id is taken"
	errPaymentUsed conflict = "the payment is used"
	errOvertaken   conflict = "another runner has taken the job over"
)

// one returns nil if the query finds no job.
func (s store) one(ctx context.Context, sql string, args ...any) (*job, error) {
	rows, _ := s.pool.Query(ctx, sql, args...)
	j, err := pgx.CollectOneRow(rows, pgx.RowToAddrOfStructByNameLax[job])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	return j, err
}

// known returns those of the ids that are taken.
func (s store) known(ctx context.Context, ids []string) ([]string, error) {
	rows, _ := s.pool.Query(ctx, `SELECT id::text FROM gateway_jobs WHERE id = ANY($1)`, ids)
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

// get returns a job, with the first chunk of its output if that is wanted and paid for.
func (s store) get(ctx context.Context, id string, withOutput bool) (*job, error) {
	return s.one(ctx, `
		SELECT `+summary+`, CASE WHEN stage = 'succeeded' AND $2 THEN substr(output, 1, $3) END AS output,
			coalesce(octet_length(output), 0) AS output_size
		FROM gateway_jobs WHERE id = $1`, id, withOutput, chunkSize)
}

// outputChunk returns nothing once the output has been dropped.
func (s store) outputChunk(ctx context.Context, id string, offset int) (chunk []byte, err error) {
	err = s.pool.QueryRow(ctx, `SELECT substr(output, $2, $3) FROM gateway_jobs WHERE id = $1`, id, offset+1, chunkSize).Scan(&chunk)
	return chunk, err
}

func (s store) paymentUsed(ctx context.Context, j *job) (used bool, err error) {
	err = s.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM gateway_jobs WHERE network = $1 AND payer = $2 AND nonce = $3)`,
		j.Network, j.Payer, j.Nonce).Scan(&used)
	return used, err
}

// ahead counts the service's running jobs, and those queued before j.
func (s store) ahead(ctx context.Context, j *job) (running, queued int, err error) {
	err = s.pool.QueryRow(ctx, `
		SELECT count(*) FILTER (WHERE stage = 'running'), count(*) FILTER (WHERE stage = 'queued' AND created_at < $3)
		FROM gateway_jobs WHERE runner IS NOT NULL AND shop = $1 AND service = $2`, s.shop, j.Service, j.CreatedAt).Scan(&running, &queued)
	return running, queued, err
}

// claim takes the job id and the payment, both or neither [J4] [P9]. Like save, it
// may be repeated after an error that leaves its commit in doubt.
func (s store) claim(ctx context.Context, j *job) error {
	claimed, err := s.pool.Exec(ctx, `
		INSERT INTO gateway_jobs AS j (id, shop, service, charge, binding_hash, token_hash, stage, runner, network, payer, nonce,
			since_ledger, settle_key, work_by, payment, input, created_at, updated_at, expires_at, token_owed, api_key_hash)
		VALUES ($1, $2, $3, $4, $5, $6, $7, 0, $8, $9, $10, $11, $12, $13, $14, $15, $16, $16, $17, $18, $19)
		ON CONFLICT (id) DO UPDATE SET alive_at = now() WHERE j.runner = 0 AND j.settle_key = excluded.settle_key
		RETURNING CASE WHEN $20 THEN `+skipFlush+` END`,
		j.ID, s.shop, j.Service, string(j.Charge), j.BindingHash, j.TokenHash, string(j.Stage), j.Network, j.Payer, j.Nonce,
		j.SinceLedger, j.SettleKey, j.WorkBy, j.Payment, j.Input, j.CreatedAt, j.ExpiresAt, j.TokenOwed, j.APIKeyHash, j.recoverable())
	switch {
	case err == nil && claimed.RowsAffected() == 0:
		return errIDTaken
	case postgres.Violates(err, "gateway_jobs_one_per_payment"):
		return errPaymentUsed
	}
	return err
}

// save stores a job's new stage, with its output if that is new, provided that
// the job is still its runner's. The key tells it from a later claim of its id,
// should Postgres have lost this one. With "runner =", the planner might scan the
// index of unfinished jobs instead of using the id.
func (s store) save(ctx context.Context, j *job, output []byte) error {
	saved, err := s.pool.Exec(ctx, `
		UPDATE gateway_jobs SET stage = $4, transaction = $5, settled_at = $6, error_code = $7, error_detail = $8,
			updated_at = $9, expires_at = $10, output = CASE WHEN $4::gateway_stage <> 'failed' THEN coalesce($11, output) END,
			runner = CASE WHEN NOT $12 THEN runner END, input = CASE WHEN NOT $12 THEN input END
		WHERE id = $1 AND runner IS NOT DISTINCT FROM $2 AND settle_key = $3
		RETURNING CASE WHEN $13 THEN `+skipFlush+` END`,
		j.ID, j.Runner, j.SettleKey, string(j.Stage), j.Transaction, j.SettledAt, j.ErrorCode, j.ErrorDetail,
		j.UpdatedAt, j.ExpiresAt, output, j.Stage.Final(), j.recoverable())
	if err == nil && saved.RowsAffected() == 0 {
		return errOvertaken
	}
	return err
}

func (s store) noteTokenSent(ctx context.Context, id string) error {
	_, err := s.pool.Exec(ctx, `UPDATE gateway_jobs SET token_owed = false WHERE id = $1`, id)
	return err
}

func (s store) forgetAPIKey(ctx context.Context, id string) error {
	_, err := s.pool.Exec(ctx, `UPDATE gateway_jobs SET api_key_hash = NULL WHERE id = $1`, id)
	return err
}

// dropExpired erases results past their retention [J15]. What binds the job id
// and marks the payment as used is kept.
func (s store) dropExpired(ctx context.Context, now time.Time) error {
	for {
		dropped, err := s.pool.Exec(ctx, `
			UPDATE gateway_jobs SET output = NULL, payment = NULL, settle_key = '', api_key_hash = NULL, error_detail = ''
			WHERE id = ANY (ARRAY (
				SELECT id FROM gateway_jobs WHERE runner IS NULL AND payment IS NOT NULL AND expires_at < $1 ORDER BY expires_at LIMIT 1000))`, now)
		if err != nil || dropped.RowsAffected() == 0 {
			return err
		}
	}
}
