package gateway_test

import (
	"io/fs"
	"slices"
	"testing"
	"testing/fstest"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/gateway"
	"github.com/souk402/souk/internal/gateway/gatewaytest"
	"github.com/souk402/souk/internal/gateway/jobapi"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/migrations"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func texts(t *testing.T, pool *pgxpool.Pool, query string) []string {
	t.Helper()
	rows, _ := pool.Query(t.Context(), query)
	found, err := pgx.CollectRows(rows, pgx.RowTo[string])
	check(t, err)
	return found
}

func tables(t *testing.T, pool *pgxpool.Pool) []string {
	return texts(t, pool, `SELECT tablename::text FROM pg_tables WHERE schemaname = current_schema() AND tablename !~ '^(river|goose)_' ORDER BY 1`)
}

// definitions describes the columns and indexes of the gateways' tables.
func definitions(t *testing.T, pool *pgxpool.Pool) []string {
	return texts(t, pool, `
		SELECT concat_ws(' ', table_name, column_name, udt_name, is_nullable, column_default) FROM information_schema.columns
		WHERE table_schema = current_schema() AND table_name ~ '^(gateway|a2a)_'
		UNION ALL SELECT replace(indexdef, schemaname || '.', '') FROM pg_indexes
		WHERE schemaname = current_schema() AND tablename ~ '^(gateway|a2a)_' ORDER BY 1`)
}

// migrateAsFirstRelease gives a database what the first release gave a gateway's: every table of migrations 1 to 7.
func migrateAsFirstRelease(t *testing.T, pool *pgxpool.Pool) {
	names, err := fs.Glob(migrations.Files, "0000[1-7]_*.sql")
	check(t, err)
	files := fstest.MapFS{}
	for _, name := range names {
		text, err := migrations.Files.ReadFile(name)
		check(t, err)
		files[name] = &fstest.MapFile{Data: text}
	}
	check(t, postgres.MigrateOnly(t.Context(), pool, files))
}

func TestAGatewayAndTheServiceShareADatabaseInEitherOrder(t *testing.T) {
	t.Parallel()
	service := pgtest.Pool(t)
	for name, url := range map[string]func(testing.TB) string{"gateway first": pgtest.EmptyURL, "service first": pgtest.URL} {
		t.Run(name, func(t *testing.T) {
			url := url(t)
			public := pgtest.Open(t, url)
			for range 2 { // the second round is a restart
				before := tables(t, public)
				own, err := gateway.OpenSchema(t.Context(), url, 2)
				check(t, err)
				defer own.Close()
				if after := tables(t, public); !slices.Equal(after, before) {
					t.Errorf("the gateway left %v outside its schema, where there was %v", after, before)
				}
				check(t, postgres.Migrate(t.Context(), public))
				if got := tables(t, own); !slices.Equal(got, []string{"a2a_owners", "a2a_served", "gateway_jobs"}) {
					t.Errorf("the gateway has the tables %v", got)
				}
				if got := tables(t, public); !slices.Equal(got, tables(t, service)) {
					t.Errorf("the service has the tables %v", got)
				}
				if got, want := definitions(t, own), definitions(t, service); !slices.Equal(got, want) {
					t.Errorf("a migration that is not the gateway's changes its tables:\n got %q\nwant %q", got, want)
				}
			}
		})
	}
}

func TestASchemaOfTheFirstReleaseOpensBesideTheService(t *testing.T) {
	t.Parallel()
	url := pgtest.URL(t)
	service := pgtest.Open(t, url)
	config := service.Config()
	config.ConnConfig.RuntimeParams["search_path"] = "souk_gateway"
	old, err := pgxpool.NewWithConfig(t.Context(), config)
	check(t, err)
	defer old.Close()
	_, err = old.Exec(t.Context(), `CREATE SCHEMA souk_gateway`)
	check(t, err)
	migrateAsFirstRelease(t, old)
	_, err = old.Exec(t.Context(), `
		INSERT INTO a2a_served (digest, token, issuer, payee, caller, task_id, expires_at) VALUES ('d', 't', 'i', 'p', 'c', 'task', now())`)
	check(t, err)
	want := append([]string{"a2a_owners"}, tables(t, old)...)

	own, err := gateway.OpenSchema(t.Context(), url, 2)
	check(t, err)
	defer own.Close()
	if got := tables(t, own); !slices.Equal(got, want) || !slices.Equal(definitions(t, own), definitions(t, service)) {
		t.Errorf("got the tables %v, want %v, defined as in a new database", got, want)
	}
	if got := texts(t, own, `SELECT s.token FROM a2a_served s JOIN a2a_owners o ON o.token = s.digest`); !slices.Equal(got, []string{"t"}) {
		t.Errorf("the A2A gateway's tokens are %v", got)
	}
}

// In the first release a job that no request ran named its River job as its runner.
func TestJobsOfTheFirstReleaseFinishAfterAnUpgrade(t *testing.T) {
	t.Parallel()
	url := pgtest.EmptyURL(t)
	migrateAsFirstRelease(t, pgtest.Open(t, url))
	c := newFixture(t, gatewaytest.NewEnv(t), options{Charge: jobapi.Upfront, Killable: true, Database: url})
	tickets := []jobapi.Ticket{c.start(c.sign())}
	c.await(tickets[0], jobapi.Succeeded)
	release := c.Upstream.Block(t, "/count")
	riverStates := []string{"", "available", "running", "scheduled", "discarded"}
	for range riverStates {
		tickets = append(tickets, c.start(c.sign()))
		c.await(tickets[len(tickets)-1], jobapi.Running)
	}
	c.interceptSettle(gatewaytest.LoseRequest)
	tickets = append(tickets, c.startUncertain(c.sign()))

	c.CrashDuring(func() {
		for i, state := range riverStates[1:] {
			_, err := c.DB.Exec(t.Context(), `
				WITH task AS (
					INSERT INTO river_job (kind, args, queue, max_attempts, state, finalized_at)
					SELECT 'gateway_resume', jsonb_build_object('jobId', id), 'gateway_' || left(encode(sha256(shop::bytea), 'hex'), 16), 1,
						$2::text::river_job_state, CASE WHEN $2 = 'discarded' THEN now() END
					FROM gateway_jobs WHERE id = $1 RETURNING id)
				UPDATE gateway_jobs SET runner = (SELECT id FROM task) WHERE id = $1`, tickets[2+i].ID, state)
			c.check(err)
		}
		c.check(gateway.Migrate(t.Context(), c.DB))
		c.interceptSettle(forward)
		release()
	})
	for i, ticket := range tickets {
		if job := c.await(ticket, jobapi.Succeeded); string(job.Output) != gatewaytest.Output {
			t.Errorf("job %d has the output %s", i, job.Output)
		}
	}
	if c.Payments() != float64(len(tickets)) {
		t.Errorf("%d jobs cost %v payments", len(tickets), c.Payments())
	}
}
