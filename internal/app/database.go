package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
	"github.com/souk402/souk/internal/platform/privatefile"
	"github.com/souk402/souk/internal/platform/setting"
)

// Storage says where the data is kept.
type Storage struct {
	DatabaseURL setting.Secret `env:"DATABASE_URL" help:"Postgres 15 or later. Unset, Souk runs its own under DATA_DIR."`
	DataDir     string         `env:"DATA_DIR" help:"Where Souk keeps its own Postgres and the keys that it makes. By default, in your user's data folder."`
}

// Dir returns DATA_DIR, or its default.
func (s Storage) Dir() (string, error) {
	if s.DataDir != "" {
		return kong.ExpandPath(s.DataDir), nil
	}
	if base := os.Getenv("XDG_DATA_HOME"); base != "" {
		return filepath.Join(base, "souk"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", setting.Errorf("DATA_DIR", "set it, since there is no home folder")
	}
	if runtime.GOOS == "darwin" {
		return filepath.Join(home, "Library", "Application Support", "souk"), nil
	}
	return filepath.Join(home, ".local", "share", "souk"), nil
}

// SecretFile returns the path of a private file under DATA_DIR. If there is none yet, it stores the fresh secret there.
func (s Storage) SecretFile(name, fresh string) (string, error) {
	dir, err := s.Dir()
	if err != nil {
		return "", err
	}
	path := filepath.Join(dir, name)
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := privatefile.Create(path, []byte(fresh+"\n")); err != nil && !errors.Is(err, fs.ErrExist) {
			return "", err
		}
	}
	return path, nil
}

// A Database is an open, migrated Postgres: the one at DATABASE_URL, or else the one that Souk runs.
type Database struct {
	*pgxpool.Pool
	url      string
	embedded *embedded.Server
}

// OpenDatabase is for the operator's commands. It creates no database, because a command that
// was run without the service's settings would then report success on an empty one.
func (s Storage) OpenDatabase(ctx context.Context, migrate func(context.Context, *pgxpool.Pool) error) (*Database, error) {
	if dir, err := s.Dir(); err == nil && s.DatabaseURL == "" && !embedded.HasData(dir) {
		return nil, setting.Errorf("DATABASE_URL", "it is unset, and %s holds no database; use the settings of `souk serve`, or run that first", dir)
	}
	return s.EnsureDatabase(ctx, CommandConnections, migrate)
}

// WithDatabase is OpenDatabase for the length of one function. It never upgrades the schema.
func (s Storage) WithDatabase(ctx context.Context, work func(*pgxpool.Pool) error) error {
	db, err := s.OpenDatabase(ctx, postgres.MigrateIfEmpty)
	if err != nil {
		return err
	}
	defer db.Close()
	return work(db.Pool)
}

// EnsureDatabase opens and migrates the database. It first creates Souk's own, if DATABASE_URL is unset and there is none.
func (s Storage) EnsureDatabase(ctx context.Context, connections int32, migrate func(context.Context, *pgxpool.Pool) error) (_ *Database, err error) {
	db := &Database{url: string(s.DatabaseURL)}
	if db.url == "" {
		dir, err := s.Dir()
		if err != nil {
			return nil, err
		}
		slog.InfoContext(ctx, "DATABASE_URL is unset, so using Souk's own Postgres", "folder", dir)
		if db.embedded, err = embedded.Start(ctx, dir, embedded.Durable); err != nil {
			return nil, fmt.Errorf("cannot run Postgres under DATA_DIR (set DATABASE_URL to use another): %w", err)
		}
		db.url = db.embedded.URL()
	}
	db.Pool, err = postgres.Open(ctx, db.url, "general", connections)
	switch {
	case errors.Is(err, postgres.ErrURL):
		err = setting.Errorf("DATABASE_URL", "%w", err)
	case err != nil:
		// pgx tries with TLS and without, and reports each attempt on a line.
		attempts := slices.Compact(strings.Split(err.Error(), "\n\t"))
		err = fmt.Errorf("cannot use the database at DATABASE_URL: %s", strings.Join(attempts, " "))
	default:
		if err = migrate(ctx, db.Pool); errors.Is(err, postgres.ErrTransactionMode) || errors.Is(err, postgres.ErrNewerSchema) || errors.Is(err, postgres.ErrOlderSchema) {
			err = setting.Errorf("DATABASE_URL", "%w", err)
		}
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

// Close closes the pool, and stops Postgres if this process runs it.
func (db *Database) Close() {
	if db.Pool != nil {
		db.Pool.Close()
	}
	if db.embedded != nil {
		db.embedded.Close()
	}
}
