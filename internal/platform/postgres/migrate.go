package postgres

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"

	"github.com/souk402/souk/migrations"
)

const lockMigrations = `
	BEGIN;
	SET LOCAL idle_in_transaction_session_timeout = 0;
	SELECT pg_advisory_xact_lock(hashtext('souk migrations'))`

// Migrate applies River's migrations and then Souk's. Replicas that start together take turns.
// It is every command's first use of a database, so it also returns ErrTransactionMode and ErrNewerSchema.
func Migrate(ctx context.Context, pool *pgxpool.Pool) error {
	return MigrateOnly(ctx, pool, migrations.Files)
}

// MigrateIfEmpty is Migrate, but returns ErrOlderSchema for a database of an earlier version, whose replicas may still be using it.
func MigrateIfEmpty(ctx context.Context, pool *pgxpool.Pool) error {
	return migrate(ctx, pool, migrations.Files, false)
}

// MigrateOnly is Migrate with only some of Souk's migration files.
func MigrateOnly(ctx context.Context, pool *pgxpool.Pool, files fs.FS) error {
	return migrate(ctx, pool, files, true)
}

func migrate(ctx context.Context, pool *pgxpool.Pool, files fs.FS, upgrade bool) error {
	// One lock covers River and goose. It has a connection of its own, so that closing the connection releases it.
	// It is a transaction-level lock, because a pooler would keep a session-level one after we had disconnected.
	lock, err := pgx.ConnectConfig(ctx, pool.Config().ConnConfig)
	if err != nil {
		return fmt.Errorf("connect to migrate: %w", err)
	}
	defer lock.Close(context.WithoutCancel(ctx))
	if err := pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error { return checkSessions(ctx, lock, conn.Conn()) }); err != nil {
		return err
	}
	if _, err := lock.Exec(ctx, lockMigrations); err != nil {
		return fmt.Errorf("wait for other replicas to migrate: %w", err)
	}
	provider, err := goose.NewProvider(goose.DialectPostgres, stdlib.OpenDBFromPool(pool), files)
	if err != nil {
		return fmt.Errorf("read the migrations: %w", err)
	}
	defer provider.Close()
	switch applied, err := provider.GetDBVersion(ctx); {
	case err != nil:
		return fmt.Errorf("read the schema's version: %w", err)
	case applied > latestMigration():
		return ErrNewerSchema
	case applied > 0 && applied < latestMigration() && !upgrade:
		return ErrOlderSchema
	}
	if err := migrateRiver(ctx, pool); err != nil {
		return fmt.Errorf("migrate the job queue: %w", err)
	}
	if _, err := provider.Up(ctx); err != nil {
		return fmt.Errorf("migrate the schema: %w", err)
	}
	return nil
}

func latestMigration() int64 {
	names, _ := fs.Glob(migrations.Files, "*.sql") // sorted, and never empty
	version, _ := goose.NumericComponent(names[len(names)-1])
	return version
}

func migrateRiver(ctx context.Context, pool *pgxpool.Pool) error {
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), nil)
	if err != nil {
		return err
	}
	_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	return err
}
