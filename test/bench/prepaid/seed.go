package main

import (
	"context"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/test/harness"
)

// history numbers @size payments. The older half are between the busy account and the payee, in
// turns; the rest go round a ring of 100 accounts. So they change no balance. One in a hundred is due for pruning.
const history = `(
	SELECT n, lpad(to_hex(n + @size), 32, '0') AS id,
		CASE WHEN n > @size / 2 THEN 'ring' || n % 100 WHEN n % 4 < 2 THEN @busy ELSE @payee END AS payer,
		CASE WHEN n > @size / 2 THEN 'ring' || (n + 1) % 100 WHEN n % 4 < 2 THEN @payee ELSE @busy END AS payee,
		now() - CASE WHEN n <= @size / 100 THEN interval '2 years' ELSE interval '2 hours' + (@size - n) * interval '1 second' END AS at
	FROM generate_series(1, @size::integer) AS n) AS history`

var seeds = []string{
	`INSERT INTO prepaid_entries (kind, reference, debit, credit, amount, created_at)
	SELECT CASE n % 2 WHEN 0 THEN 'a2a' ELSE 'mcp' END, id, payer, payee, 1, at FROM ` + history,

	// Expired tokens are rare but for the payee, all of whose own have expired.
	`INSERT INTO prepaid_tokens (id, caller, payee, amount, stage, created_at, expires_at)
	SELECT id::uuid, payer, payee, 1, (CASE WHEN payer = @payee OR n % 50000 = 0 THEN 'open' ELSE 'settled' END)::prepaid_token_stage, at, at
	FROM ` + history + ` WHERE n % 2 = 0`,

	`INSERT INTO prepaid_receipts
	SELECT 'rcpt_' || id, id::uuid, 'echo', payer, payee, at, 1, 500, 'success', id || id FROM ` + history + ` WHERE n % 2 = 1`,

	`INSERT INTO prepaid_replies SELECT id::bytea, id::bytea, id::uuid, id::bytea, at + interval '30 days' FROM ` + history + ` WHERE n % 10 = 0`,
	`INSERT INTO prepaid_transfers SELECT id, id || id, payer, 1 - n % 200, 'service', at FROM ` + history + ` WHERE n % 100 = 0`,
	`INSERT INTO prepaid_withdrawals (id, account, amount, payment, status, created_at)
	SELECT id::uuid, payer, 1, '', 'refunded', at FROM ` + history + ` WHERE n % 100 = 0`,
	`INSERT INTO prepaid_providers SELECT id, id, '', 'mcp', NULL, 1, true FROM ` + history + ` WHERE n % 100 = 0`,
	`INSERT INTO prepaid_tools SELECT id::uuid, id, id, id, '', NULL, true FROM ` + history + ` WHERE n % 100 = 0`,
	`INSERT INTO a2a_served (digest, token, issuer, payee, caller, owed, served_at, expires_at)
	SELECT id::bytea, '', '', payee, payer, false, at, at FROM ` + history + ` WHERE n % 10 = 0`,
}

// seed adds so many entries, and to every other table what would have come with them.
func (r *rig) seed(ctx context.Context, busy *account, size int) {
	args := pgx.NamedArgs{"size": size, "busy": busy.owner.Address(), "payee": r.payee.owner.Address()}
	var seeding sync.WaitGroup
	for _, sql := range seeds {
		seeding.Go(func() {
			var batch pgx.Batch
			batch.Queue(`SELECT set_config('session_replication_role', 'replica', true)`) // No trigger fires.
			batch.Queue(sql, args)
			harness.Check(r.database.Pool.SendBatch(ctx, &batch).Close())
		})
	}
	seeding.Wait()
	harness.Must(r.database.Pool.Exec(ctx, `VACUUM ANALYZE prepaid_entries, prepaid_tokens, prepaid_receipts, prepaid_replies,
		prepaid_transfers, prepaid_withdrawals, prepaid_providers, prepaid_tools, a2a_served`))
}
