package cli

import (
	"context"
	"errors"
	"fmt"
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
)

type storageSettings struct {
	DatabaseURL secret `env:"DATABASE_URL" help:"Postgres 15 or later. Unset, Souk runs its own under DATA_DIR."`
	DataDir     string `env:"DATA_DIR" help:"Where Souk keeps its own Postgres and the keys that it makes. By default, in your user's data folder."`
}

func (s storageSettings) dataDir() (string, error) {
	if s.DataDir != "" {
		return kong.ExpandPath(s.DataDir), nil
	}
	if base := os.Getenv("XDG_DATA_HOME"); base != "" {
		return filepath.Join(base, "souk"), nil
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return "", badSetting("DATA_DIR", "set it, since there is no home folder")
	}
	if runtime.GOOS == "darwin" {
		return filepath.Join(home, "Library", "Application Support", "souk"), nil
	}
	return filepath.Join(home, ".local", "share", "souk"), nil
}

// A database is an open, migrated Postgres, whoever runs it.
type database struct {
	*pgxpool.Pool
	url      string
	embedded *embedded.Server
}

// openDatabase is for the operator's tools. One that lacks the service's settings
// must not report success on a new, empty database.
func (s storageSettings) openDatabase(ctx context.Context) (*database, error) {
	if dir, err := s.dataDir(); err == nil && s.DatabaseURL == "" && !embedded.HasData(dir) {
		return nil, badSetting("DATABASE_URL", "it is unset, and %s holds no database; use the settings of `souk serve`, or run that first", dir)
	}
	return s.ensureDatabase(ctx)
}

// ensureDatabase creates Souk's own database if it is needed and is not there yet.
func (s storageSettings) ensureDatabase(ctx context.Context) (*database, error) {
	return s.ensureSizedDatabase(ctx, generalConnections, postgres.Migrate)
}

func (s storageSettings) ensureSizedDatabase(ctx context.Context, connections int32, migrate func(context.Context, *pgxpool.Pool) error) (_ *database, err error) {
	db := &database{url: string(s.DatabaseURL)}
	if db.url == "" {
		dir, err := s.dataDir()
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
		err = badSetting("DATABASE_URL", "%w", err)
	case err != nil:
		// pgx tries with TLS and without, and reports each attempt on a line.
		attempts := slices.Compact(strings.Split(err.Error(), "\n\t"))
		err = fmt.Errorf("cannot use the database at DATABASE_URL: %s", strings.Join(attempts, " "))
	default:
		if err = migrate(ctx, db.Pool); errors.Is(err, postgres.ErrTransactionMode) {
			err = badSetting("DATABASE_URL", "%w", err)
		}
	}
	if err != nil {
		db.Close()
		return nil, err
	}
	return db, nil
}

func (db *database) Close() {
	if db.Pool != nil {
		db.Pool.Close()
	}
	if db.embedded != nil {
		db.embedded.Close()
	}
}

type Migrate struct {
	storageSettings `embed:""`
}

func (c *Migrate) Run(ctx context.Context) error {
	db, err := c.ensureDatabase(ctx)
	if err != nil {
		return err
	}
	defer db.Close()
	fmt.Println("The schema is up to date.")
	return nil
}
