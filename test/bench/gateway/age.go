package main

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"time"

	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/gateway/jobclient"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/test/bench/express"
	"github.com/souk402/souk/test/harness"
)

// A timing is one of the gateway's interfaces. Its work returns how long it took.
type timing struct {
	name string
	runs int
	work func() time.Duration
}

// age times each interface, adds the old jobs, and times it again.
func (s *shop) age(ctx context.Context) {
	timings := append(s.routes(), s.commandsAndJobs(ctx)...)
	var before []time.Duration
	for _, t := range timings {
		before = append(before, t.median())
	}

	// They span a year, and the last day's still have their results.
	harness.Must(s.pool.Exec(ctx, `
		INSERT INTO gateway_jobs (id, shop, service, charge, binding_hash, token_hash, stage, network, payer, nonce, since_ledger,
			settle_key, work_by, transaction, settled_at, payment, output, created_at, updated_at, expires_at)
		SELECT gen_random_uuid(), shop, service, charge, binding_hash, token_hash, stage, network, payer, -n, since_ledger,
			'', at, transaction, at, CASE WHEN kept THEN payment END, CASE WHEN kept THEN output END, at, at, at + interval '25 hours'
		FROM (SELECT * FROM gateway_jobs WHERE stage = 'succeeded' AND payment IS NOT NULL LIMIT 1) model, generate_series(1, $1::int) n,
			LATERAL (SELECT now() - interval '365 days' * n / $1::int AS at, n < $1::int / 365 AS kept) age`, *oldJobs))
	harness.Must(s.pool.Exec(ctx, `VACUUM ANALYZE gateway_jobs`))
	harness.Must(s.pool.Exec(ctx, `CHECKPOINT`))

	harness.Table("Median", "Few jobs", fmt.Sprintf("%d old jobs", *oldJobs), "Ratio")
	for i, t := range timings {
		after := t.median()
		harness.Row(t.name, before[i], after, harness.Ratio(after, before[i]))
	}
}

func (t timing) median() time.Duration {
	times := make(harness.Times, t.runs)
	for i := range times {
		times[i] = t.work()
	}
	return times.Median()
}

func (s *shop) routes() []timing {
	url := jobsURL(s.URL, plain)
	challenge, ticket := harness.Must(express.Send(newJob(url, jobapi.Ticket{}), "").Challenge()), jobapi.NewTicket()
	paidJob := func(ticket jobapi.Ticket) buyer.Request {
		request := newJob(url, ticket)
		express.Pay(request, challenge, s.expiry())
		return request
	}
	bought := paidJob(ticket)
	express.Send(bought, express.Answer)
	route := func(name, text string, build func() buyer.Request) timing {
		return timing{name, 200, func() time.Duration {
			request := build()
			return harness.Timed(func() { express.Send(request, text) })
		}}
	}
	return []timing{
		route("GET "+jobapi.ManifestPath, jobapi.Standard, func() buyer.Request {
			return buyer.Request{Method: http.MethodGet, URL: s.URL + jobapi.ManifestPath}
		}),
		route("POST /services/NAME/jobs, unpaid", "", func() buyer.Request { return newJob(url, jobapi.NewTicket()) }),
		route("POST /services/NAME/jobs, paid", express.Answer, func() buyer.Request { return paidJob(jobapi.NewTicket()) }),
		route("POST /services/NAME/jobs, repeated", express.Answer, func() buyer.Request { return bought }),
		route("GET /jobs/ID", ticket.ID, func() buyer.Request { return jobclient.CheckStatus(s.URL, ticket) }),
		route("GET /jobs/ID/result", express.Answer, func() buyer.Request { return jobclient.GetResult(s.URL, ticket) }),
	}
}

func (s *shop) commandsAndJobs(ctx context.Context) []timing {
	command := func(name string, work func()) timing {
		return timing{name, 3, func() time.Duration { return harness.Timed(work) }}
	}
	// The hundred newest jobs are made to look interrupted, and are timed by River's own record.
	resume := func() time.Duration {
		harness.Must(s.pool.Exec(ctx, `DELETE FROM river_job`))
		harness.Must(s.pool.Exec(ctx, `
			UPDATE gateway_jobs SET stage = 'settling', runner = 0, settled_at = NULL, alive_at = '2000-01-01' WHERE id = ANY (ARRAY (
				SELECT id FROM gateway_jobs WHERE runner IS NULL AND payment IS NOT NULL ORDER BY expires_at DESC LIMIT 100))`))
		var took *float64
		harness.Check(s.Await("the resumed jobs", func() bool {
			harness.Check(s.pool.QueryRow(ctx, `
				SELECT CASE WHEN bool_and(finalized_at IS NOT NULL) AND NOT EXISTS (SELECT FROM gateway_jobs WHERE runner IS NOT NULL)
					THEN extract(epoch FROM max(finalized_at) - min(attempted_at)) END
				FROM river_job WHERE kind = 'gateway_resume'`).Scan(&took))
			return took != nil
		}))
		return time.Duration(*took * float64(time.Second))
	}
	return []timing{
		{"job gateway_resume, 100 jobs", 1, resume},
		command("souk gateway init", func() { harness.Run(nil, "gateway", "init", filepath.Join(s.dir, jobapi.NewTicket().ID)) }),
		command("souk gateway run --check", func() { harness.Run(s.env, "gateway", "--check", s.file) }),
		{"souk gateway run, until it answers", 3, func() time.Duration {
			s.Stop()
			return harness.Timed(s.start)
		}},
	}
}
