package gateway

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/sdk/buyer"
)

const storeTimeout = 10 * time.Second

// A store holds one shop's jobs. Other shops may share its table, and then a
// payment buys one job among them all.
type store struct {
	pool *pgxpool.Pool
	shop string // its public URL
	// lookups keeps half of the pool for paid jobs, since anyone can ask for a job by id.
	lookups *semaphore.Weighted
}

func newStore(pool *pgxpool.Pool, shop string) store {
	return store{pool: pool, shop: shop, lookups: semaphore.NewWeighted(int64(max(1, pool.Config().MaxConns/2)))}
}

// smallColumns leaves out the input and the output.
const smallColumns = `id::text, service, charge, binding_hash, token_hash, token_owed, stage, coalesce(runner, 0) AS runner, network, payer, nonce,
	since_ledger, settle_key, api_key_hash, work_by, transaction, settled_at, payment, error_code, error_detail, created_at, updated_at, expires_at`

// A conflict is why a job cannot be claimed or saved. Trying again will not help.
type conflict string

func (c conflict) Error() string { return string(c) }

const (
	errIDTaken     conflict = "the job id is taken"
	errPaymentUsed conflict = "the payment is used"
	errTakenOver   conflict = "another runner has taken the job over"
)

// queryJob returns nil if the query finds no job.
func (s store) queryJob(ctx context.Context, sql string, args ...any) (*job, error) {
	rows, _ := s.pool.Query(ctx, sql, args...)
	j, err := pgx.CollectOneRow(rows, pgx.RowToAddrOfStructByNameLax[job])
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	j.decoded = &buyer.Payment{Since: j.SinceLedger}
	if j.Payment != nil { // it is erased once the job has expired
		err = json.Unmarshal(j.Payment, &j.decoded.Payload)
	}
	return j, err
}

// get returns a job or nil, with the first chunk of its output if that is wanted and paid for.
func (s store) get(ctx context.Context, id string, withOutput bool) (*job, error) {
	if err := s.lookups.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer s.lookups.Release(1)
	return s.queryJob(ctx, `
		SELECT `+smallColumns+`, CASE WHEN stage = 'succeeded' AND $2 THEN substr(output, 1, $3) END AS output,
			coalesce(octet_length(output), 0) AS output_size
		FROM gateway_jobs WHERE id = $1`, id, withOutput, chunkSize)
}

// outputChunk returns nothing once the output has been erased.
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

// claim takes the job id and the payment, both or neither [J4] [P9]. It may be repeated after
// an error that leaves it unknown whether it committed: the random settle key identifies the first attempt's row.
func (s store) claim(ctx context.Context, j *job) error {
	claimed, err := s.pool.Exec(ctx, `
		INSERT INTO gateway_jobs AS j (id, shop, service, charge, binding_hash, token_hash, stage, runner, network, payer, nonce,
			since_ledger, settle_key, work_by, payment, input, created_at, updated_at, expires_at, token_owed, api_key_hash)
		VALUES ($1, $2, $3, $4, $5, $6, $7, 0, $8, $9, $10, $11, $12, $13, $14, $15, $16, $16, $17, $18, $19)
		ON CONFLICT (id) DO UPDATE SET alive_at = now() WHERE j.runner = 0 AND j.settle_key = excluded.settle_key`,
		j.ID, s.shop, j.Service, string(j.Charge), j.BindingHash, j.TokenHash, string(j.Stage), j.Network, j.Payer, j.Nonce,
		j.SinceLedger, j.SettleKey, j.WorkBy, j.Payment, j.Input, j.CreatedAt, j.ExpiresAt, j.TokenOwed, j.APIKeyHash)
	switch {
	case err == nil && claimed.RowsAffected() == 0:
		return errIDTaken
	case postgres.Violates(err, "gateway_jobs_one_per_payment"):
		return errPaymentUsed
	}
	return err
}

// save stores a job's new stage and any new output, unless another runner has taken the job over.
// It also compares the settle key, in case a failover lost this job and its id was claimed again.
// With "runner = $2", the planner might scan the index of unfinished jobs instead of using the id.
func (s store) save(ctx context.Context, j *job) error {
	saved, err := s.pool.Exec(ctx, `
		UPDATE gateway_jobs SET stage = $4, transaction = $5, settled_at = $6, error_code = $7, error_detail = $8,
			updated_at = $9, expires_at = $10, output = CASE WHEN $4::gateway_stage <> 'failed' THEN coalesce($11, output) END,
			runner = CASE WHEN NOT $12 THEN runner END, input = CASE WHEN NOT $12 THEN input END
		WHERE id = $1 AND runner IS NOT DISTINCT FROM $2 AND settle_key = $3`,
		j.ID, j.Runner, j.SettleKey, string(j.Stage), j.Transaction, j.SettledAt, j.ErrorCode, j.ErrorDetail,
		j.UpdatedAt, j.ExpiresAt, j.unsavedOutput, j.Stage.Final())
	if err == nil && saved.RowsAffected() == 0 {
		return errTakenOver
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

// heartbeat records that the jobs' runners are alive.
func (s store) heartbeat(ctx context.Context, running []*job) error {
	ids, runners := make([]string, len(running)), make([]int64, len(running))
	for i, j := range running {
		ids[i], runners[i] = j.ID, j.Runner
	}
	_, err := s.pool.Exec(ctx, `
		UPDATE gateway_jobs SET alive_at = now() WHERE (id, runner) IN (SELECT * FROM unnest($1::uuid[], $2::bigint[]))`, ids, runners)
	return err
}

// A silentJob has only its id, service, charge and stage, and the time since its last heartbeat.
type silentJob struct {
	job
	Silence time.Duration
}

// silentJobs returns the services' unfinished jobs that have had no heartbeat for this long, oldest first.
func (s store) silentJobs(ctx context.Context, silence time.Duration, services []string) ([]silentJob, error) {
	rows, _ := s.pool.Query(ctx, `
		SELECT id::text, service, charge, stage, now() - alive_at AS silence FROM gateway_jobs
		WHERE runner IS NOT NULL AND shop = $1 AND alive_at < now() - $2::interval AND service = ANY($3)
		ORDER BY created_at`, s.shop, silence, services)
	return pgx.CollectRows(rows, pgx.RowToStructByNameLax[silentJob])
}

// takeOver gives a silent job to a new runner. It returns nil if the job is finished, has had a heartbeat
// or belongs to none of the services. A job that was settling may have sent its payment, so it becomes uncertain.
func (s store) takeOver(ctx context.Context, id string, runner int64, silence time.Duration, services []string) (*job, error) {
	return s.queryJob(ctx, `
		UPDATE gateway_jobs SET runner = $2, alive_at = now(),
			stage = CASE stage WHEN 'settling' THEN 'payment_uncertain' ELSE stage END,
			updated_at = CASE stage WHEN 'settling' THEN now() ELSE updated_at END
		WHERE id = $1 AND stage NOT IN ('succeeded', 'failed') AND alive_at < now() - $3::interval AND service = ANY($4)
		RETURNING `+smallColumns+`, input`, id, runner, silence, services)
}

// findStranded returns an error that describes an unfinished job of this shop's on another network or of another
// service. If this shop has never sold, its URL may have changed, so it also describes any other shop's silent job.
func (s store) findStranded(ctx context.Context, network string, services []string, silence time.Duration) error {
	var shop, service string
	err := s.pool.QueryRow(ctx, `
		SELECT shop, service, network FROM gateway_jobs WHERE runner IS NOT NULL AND CASE
			WHEN shop = $1 THEN network <> $2 OR service <> ALL($3)
			ELSE alive_at < now() - $4::interval AND NOT EXISTS (SELECT FROM gateway_jobs WHERE shop = $1) END
		LIMIT 1`, s.shop, network, services, silence).Scan(&shop, &service, &network)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil
	} else if err != nil {
		return err
	}
	return fmt.Errorf("the database has unfinished jobs of the service %q on %s at the public_url %s; run a file that has it until they finish", service, network, shop)
}

// dropExpired erases results that are past their retention [J15]. The row stays, so that
// the job id remains bound to its request and the payment remains used.
func (s store) dropExpired(ctx context.Context, now time.Time) error {
	for {
		dropped, err := s.pool.Exec(ctx, `
			UPDATE gateway_jobs SET output = NULL, payment = NULL, settle_key = '', api_key_hash = NULL, error_detail = ''
			WHERE id = ANY (ARRAY (
				SELECT id FROM gateway_jobs WHERE runner IS NULL AND payment IS NOT NULL AND expires_at < $1
				ORDER BY expires_at LIMIT 1000 FOR UPDATE SKIP LOCKED))`, now)
		if err != nil || dropped.RowsAffected() == 0 {
			return err
		}
	}
}
