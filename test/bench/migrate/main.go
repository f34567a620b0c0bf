// Command migrate times the upgrade of a database that the first release has filled with settlements.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/test/harness"
)

// seed writes settled payments over the 90 days that they are kept, in the release's schema and with values of the real sizes.
// Each has one signed transaction, and those of the past week also have their metadata. Those of the past month are also sales in the catalog.
const seed = `
	WITH payment AS (
		SELECT n, at, encode(sha256(int8send(n)), 'hex') AS hash, at > now() - interval '7 days' AS recent,
		       (lpad(to_hex((extract(epoch FROM at) * 1000)::bigint), 12, '0') || '7' || left(md5(n::text), 3) || '8' || right(md5(n::text), 15))::uuid AS id,
		       'G' || rpad(upper(md5((n % 50000)::text)), 55, 'A') AS payer, 'G' || rpad(upper(md5((n % 1000)::text)), 55, 'B') AS payee
		FROM generate_series(1, $1::bigint) n, LATERAL (SELECT now() - interval '90 days' * (1 - n::float8 / $1) AS at) AS time
	), settlements AS (
		INSERT INTO settlements (id, network, payer, nonce, digest, asset, pay_to, recipient, amount, simulated_ledger, expiration_ledger, created_at,
			subject, subject_budget, client, max_timeout_seconds, extra, resource, extensions,
			state, transaction, transfer_index, ledger, finished_at, collected_at, collector)
		SELECT id, 'stellar:testnet', payer, hashint8extended(n, 0), decode(hash, 'hex'), rpad('C', 56, 'A'), payee, payee, 10000, n, n + 60, at,
			'public', 0, CASE WHEN recent THEN '192.0.2.1' END, 300, '{"areFeesSponsored":true}',
			CASE WHEN recent THEN repeat('r', 120)::bytea END, CASE WHEN recent THEN repeat('e', 600)::bytea END,
			'settled', hash, 0, n + 1, at, at, decode(hash, 'hex')
		FROM payment
	), submissions AS (
		INSERT INTO submissions (settlement_id, attempt, hash, inner_hash, resource_fee, bid, signed_ledger, envelope)
		SELECT id, 0, hash, reverse(hash), 33000, 200, n, repeat('x', 1232)::bytea FROM payment
	)
	INSERT INTO catalog_sales (network, transaction, identity, code, settled_at)
	SELECT 'stellar:testnet', hash, decode(hash, 'hex'), 'recorded', at FROM payment WHERE at > now() - interval '30 days'`

func main() {
	count := flag.Int("settlements", 1_000_000, "how many settlements to migrate")
	flag.Parse()
	ctx, dir := context.Background(), harness.Must(os.MkdirTemp("", "souk-bench-"))
	defer os.RemoveAll(dir)
	harness.Binary()

	// Seeding need not survive a crash. The migration is measured on a server that syncs to disk.
	withPostgres(ctx, dir, embedded.Throwaway, func(env harness.Env, pool *pgxpool.Pool) {
		if output, err := harness.ReleasedSouk(env, "migrate").CombinedOutput(); err != nil {
			panic(fmt.Sprintf("%v\n%s", err, output))
		}
		harness.Must(pool.Exec(ctx, seed, *count))
		harness.Must(pool.Exec(ctx, `VACUUM ANALYZE`))
	})
	withPostgres(ctx, dir, embedded.Durable, func(env harness.Env, pool *pgxpool.Pool) {
		var size, hash string
		var id uuid.UUID
		harness.Check(pool.QueryRow(ctx, `SELECT pg_size_pretty(pg_database_size(current_database())), id, transaction FROM settlements LIMIT 1`).Scan(&size, &id, &hash))
		took := harness.Timed(func() { harness.Run(env, "migrate") })
		if sale := harness.Must(facilitator.LoadSale(ctx, pool, id)); sale.Transaction != hash {
			panic("a migrated settlement names another transaction")
		}

		harness.Table("Settlements", "Database", "souk migrate")
		harness.Row(*count, size, took)
		harness.AtMost(fmt.Sprintf("Migrating %d settlements from the first release", *count), took, time.Minute)
	})
}

func withPostgres(ctx context.Context, dir string, durability embedded.Durability, use func(harness.Env, *pgxpool.Pool)) {
	server := harness.Must(embedded.Start(ctx, dir, durability))
	defer server.Close()
	pool := harness.Must(pgxpool.New(ctx, server.URL()))
	defer pool.Close()
	use(harness.Env{"DATABASE_URL": server.URL()}, pool)
}
