package gateway

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/migrations"
)

// OpenSchema returns a pool on the schema souk_gateway, which it creates and migrates.
// The rest of the database is left alone, so it may be the seller's own or the service's.
func OpenSchema(ctx context.Context, url string, size int32) (*pgxpool.Pool, error) {
	outer, err := postgres.Open(ctx, url, "gateway", size)
	if err != nil {
		return nil, err
	}
	defer outer.Close()
	// Without the lock, replicas that start together would collide.
	if _, err := outer.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtext('souk gateway')); CREATE SCHEMA IF NOT EXISTS souk_gateway`); err != nil {
		return nil, err
	}
	config := outer.Config()
	// PgBouncer refuses search_path as a start-up parameter, so it is set by a statement.
	config.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		_, err := conn.Exec(ctx, `SET search_path = souk_gateway`)
		return err
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	if err := Migrate(ctx, pool); err != nil {
		pool.Close()
		return nil, err
	}
	return pool, nil
}

// Migrate creates or updates the tables of both kinds of gateway, and none of the service's.
func Migrate(ctx context.Context, pool *pgxpool.Pool) error {
	return postgres.MigrateOnly(ctx, pool, migrations.Gateway)
}
