package main

import (
	"fmt"
	"time"

	"github.com/riverqueue/river"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/test/harness"
)

// Both databases have the same work due, so that the ratio shows only what their size adds.
const (
	dueListings = 200
	dueRows     = 10_000
)

// A job is a case in which the worker finds work due, and is proved to have done it.
type job struct {
	kind, work string
	// queue defaults to River's, and args to a query for one empty set of arguments.
	queue, args string
	prepare     func()
	// due is a query for whether any work is left.
	due string
}

func (r *rig) jobs() (cases []timing) {
	for _, j := range append(r.catalogJobs(), r.retentionJobs()...) {
		cases = append(cases, timing{name: "job " + j.kind + ", " + j.work, prepare: j.prepare, run: func() time.Duration { return r.work(j) }})
	}
	return cases
}

// work enqueues a job's kind, and returns the time from the start of the first to the end of the last.
func (r *rig) work(j job) time.Duration {
	if j.queue == "" {
		j.queue, j.args = river.QueueDefault, `SELECT '{}'::jsonb`
	}
	last := r.db.text(`SELECT coalesce(max(id), 0) FROM river_job`)
	r.db.exec(`
		WITH inserted AS (INSERT INTO river_job (kind, queue, args, max_attempts) SELECT $1, $2, args, 1 FROM (`+j.args+`) a (args))
		SELECT pg_notify('public.river_insert', json_build_object('queue', $2::text)::text)`, j.kind, j.queue)
	const these = ` FROM river_job WHERE kind = $1 AND id > $2::text::bigint`
	// A job may leave a part of its work to another that it enqueues.
	const ended = `SELECT bool_and(state = 'completed') IS TRUE` + these
	r.await(j.kind+" to end with nothing due", `SELECT CASE WHEN (`+ended+`) THEN NOT EXISTS (`+j.due+`) ELSE false END`, j.kind, last)
	// A reading planned for later would be counted against some other case.
	r.db.exec(`UPDATE listings SET facts_due_at = NULL WHERE facts_due_at > now()`)
	return harness.Must(time.ParseDuration(r.db.text(`SELECT extract(epoch FROM max(finalized_at) - min(attempted_at)) || 's'`+these, j.kind, last)))
}

// stock lists resources that the loopback seller has, and sets one of their times to now.
func (r *rig) stock(column string) {
	contents := make([]bazaar.Content, dueListings)
	for i := range contents {
		contents[i] = listed(fmt.Sprint(r.seller.URL, "/", column, i), busySeller.Address())
	}
	ids := harness.Must(bazaartest.Seed(r.db.ctx, r.db.Pool, contents))
	r.db.exec(`UPDATE listings SET `+column+` = now() WHERE id = ANY ($1)`, ids)
}

func (r *rig) catalogJobs() []job {
	network, listings := stellar.Testnet.ID, fmt.Sprint(dueListings, " listings")
	const (
		checksDue = ` FROM listings WHERE host = '127.0.0.1' AND check_due_at <= now()`
		lastSale  = ` FROM settlements WHERE id = (SELECT id FROM settlements ORDER BY id DESC LIMIT 1)`
	)
	return []job{{
		kind: "origin_check", work: listings, queue: bazaar.CheckArgs{Network: network}.InsertOpts().Queue,
		prepare: func() { r.stock("check_due_at") },
		args:    `SELECT jsonb_build_object('listing', id, 'network', network)` + checksDue,
		due:     `SELECT` + checksDue,
	}, {
		kind: "stellar_facts", work: listings, queue: bazaar.FactsArgs{Network: network}.InsertOpts().Queue,
		prepare: func() {
			r.await("earlier facts", `SELECT NOT EXISTS (
				SELECT FROM listings WHERE facts_due_at <= now() UNION ALL SELECT FROM river_job WHERE kind = 'stellar_facts' AND finalized_at IS NULL)`)
			r.stock("facts_due_at")
		},
		args: `SELECT jsonb_build_object('network', '` + network + `')`,
		due:  `SELECT FROM listings WHERE facts_due_at <= now()`,
	}, {
		kind: "catalog_sale", work: "one sale", queue: "catalog_testnet",
		prepare: func() {
			r.call("POST /settle", r.payment(busyPayer.Address(), "/weather"), `"success":true`)
			r.db.exec(`DELETE FROM catalog_sales WHERE transaction = (SELECT transaction` + lastSale + `)`)
		},
		args: `SELECT jsonb_build_object('settlement', id)` + lastSale,
		due:  `SELECT` + lastSale + ` AND NOT EXISTS (SELECT FROM catalog_sales c WHERE c.transaction = settlements.transaction)`,
	}, {
		kind: "catalog_sweep", work: fmt.Sprint(dueRows, " sales to count"),
		prepare: func() {
			r.db.exec(`
				INSERT INTO catalog_sales (network, transaction, identity, listing_id, code, settled_at, uncounted)
				SELECT network, gen_random_uuid(), identity, id, '', now(), true FROM (SELECT * FROM listings WHERE host = 'shop1.example.com' LIMIT 10) l, generate_series(1, $1::integer)`, dueRows/10)
		},
		due: `SELECT FROM catalog_sales WHERE uncounted`,
	}}
}

func (r *rig) retentionJobs() []job {
	add := func(first int, age time.Duration) {
		r.db.exec(pastPayments, past{first: first, count: dueRows, oldest: age + day, newest: age}.arguments(true))
	}
	return []job{{
		kind: "prune_settlements", work: fmt.Sprint(dueRows, " to strip and ", dueRows, " to delete"),
		prepare: func() {
			add(1_000_000_000, 8*day)
			add(1_100_000_000, 91*day)
		},
		due: `SELECT FROM settlements WHERE nonce = 1100000000 OR nonce = 1000000000 AND client IS NOT NULL`,
	}, {
		kind: "catalog_retention", work: fmt.Sprint(dueRows, " sales and ", dueListings, " listings"),
		prepare: func() {
			r.db.exec(`DELETE FROM catalog_sales WHERE settled_at < now() - interval '30 days'`)
			add(1_200_000_000, 31*day)
			pending := make([]bazaartest.Listing, dueListings)
			for i := range pending {
				pending[i] = bazaartest.Listing{Content: listed(fmt.Sprint(r.seller.URL, "/pending", i), busySeller.Address()), State: bazaar.Pending}
			}
			r.db.exec(`UPDATE listings SET expires_at = now() WHERE id = ANY ($1)`, harness.Must(bazaartest.SeedListings(r.db.ctx, r.db.Pool, pending...)))
		},
		due: `SELECT FROM catalog_sales WHERE settled_at < now() - interval '30 days' UNION ALL SELECT FROM listings WHERE expires_at <= now()`,
	}, {
		kind: "access_retention", work: fmt.Sprint(dueRows, " clients and ", dueRows, " days of keys"),
		prepare: func() {
			r.db.exec(`INSERT INTO rate_windows SELECT now() - interval '1 hour', i, 1 FROM generate_series(1, $1::integer) i`, dueRows)
			r.db.exec(`INSERT INTO usage_days SELECT i, current_date - 500, '', '', '', '', 1, 0 FROM generate_series(1, $1::integer) i`, dueRows)
		},
		due: `SELECT FROM rate_windows WHERE minute < now() - interval '30 minutes' UNION ALL SELECT FROM usage_days WHERE day < current_date - 450`,
	}}
}
