package main

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/test/harness"
)

// A database is a seeded Postgres that counts its statements.
type database struct {
	*harness.Database
	ctx context.Context
}

// openDatabase seeds without fsync, and starts Postgres again as an operator runs it.
func openDatabase(ctx context.Context, s size, explain bool) *database {
	log.Printf("seeding %+v", s)
	db := &database{harness.NewDatabase(ctx, postgres.Throwaway), ctx}
	var seeding sync.WaitGroup
	seeding.Go(func() { db.seedCatalog(s) })
	seeding.Go(func() { db.seedPayments(s.settlements) })
	seeding.Wait()
	db.exec(`VACUUM ANALYZE`)
	db.exec(`CREATE EXTENSION pg_stat_statements`)
	db.exec(`ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements, auto_explain`)
	db.Restart(ctx, postgres.Durable)
	if explain {
		for _, setting := range []string{`log_min_duration = 2`, `log_analyze = on`, `log_buffers = on`, `log_timing = off`} {
			db.exec(`ALTER SYSTEM SET auto_explain.` + setting)
		}
		db.exec(`ALTER SYSTEM SET logging_collector = on`)
		db.Restart(ctx, postgres.Durable)
	}
	return db
}

// ours marks the benchmark's own statements, which are not counted.
const ours = `/* bench */ `

func (db *database) exec(sql string, args ...any) {
	harness.Must(db.Pool.Exec(db.ctx, ours+sql, args...))
}

// text returns the one value that a query gives.
func (db *database) text(sql string, args ...any) (value string) {
	harness.Check(db.Pool.QueryRow(db.ctx, ours+`SELECT (`+sql+`)::text`, args...).Scan(&value))
	return value
}

func (db *database) plans() []byte {
	return []byte(db.text(`SELECT pg_read_file(pg_current_logfile())`))
}

// A statement is what Postgres has counted for one query.
type statement struct {
	Text               string
	Calls, Rows, Pages int
	Took               time.Duration
}

func (s statement) pagesPerCall() int { return s.Pages / s.Calls }

func pages(statements []statement) (total int) {
	for _, s := range statements {
		total += s.Pages
	}
	return total
}

// takeStatements returns what has run since the last call.
func (db *database) takeStatements() []statement {
	rows, _ := db.Pool.Query(db.ctx, ours+`
		SELECT left(trim(regexp_replace(query, '[\s|]+', ' ', 'g')), 140), calls, rows, shared_blks_hit + shared_blks_read, total_exec_time * interval '1 ms'
		FROM pg_stat_statements WHERE calls > 0 AND strpos(query, $1) = 0`, ours)
	statements := harness.Must(pgx.CollectRows(rows, pgx.RowToStructByPos[statement]))
	db.exec(`SELECT pg_stat_statements_reset()`)
	return statements
}
