// Package pgtest gives each test a real, migrated database of its own.
//
// The server is the one that Souk embeds, unless TEST_DATABASE_URL names another.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/postgres/embedded"
)

var (
	inMain   bool
	cleanups []func()
	shared   = sync.OnceValues(startServer)
)

// Main runs a package's tests and then stops the server. Call it from TestMain.
func Main(m *testing.M) {
	inMain = true
	// These tests mostly wait, for a ledger, a poll or a deadline, so more can run than there are cores.
	_ = flag.Set("test.parallel", "16")
	m.Run()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

// Pool returns a pool on a fresh database.
func Pool(t testing.TB) *pgxpool.Pool {
	t.Helper()
	return Open(t, URL(t))
}

// Open returns a further pool on a database, as another replica would have.
func Open(t testing.TB, databaseURL string) *pgxpool.Pool {
	t.Helper()
	pool, err := postgres.Open(t.Context(), databaseURL, "test", 12)
	if err != nil {
		t.Fatalf("open database: %v", err)
	}
	t.Cleanup(pool.Close)
	return pool
}

// URL returns the connection string of a fresh database, dropped when the test ends.
func URL(t testing.TB) string {
	t.Helper()
	return create(t, true)
}

// EmptyURL is URL for a database with no migration applied.
func EmptyURL(t testing.TB) string {
	t.Helper()
	return create(t, false)
}

func create(t testing.TB, migrated bool) string {
	t.Helper()
	s, err := shared()
	if err != nil {
		t.Fatalf("start Postgres: %v", err)
	}
	template := "template0"
	if migrated {
		template = s.template
	}
	name, err := s.create(template)
	if err != nil {
		t.Fatalf("create database: %v", err)
	}
	t.Cleanup(func() {
		if err := s.drop(name); err != nil {
			t.Errorf("drop database: %v", err)
		}
	})
	return s.urlOf(name)
}

type server struct {
	url      url.URL
	admin    *pgxpool.Pool // creates and drops databases
	template string
}

func startServer() (*server, error) {
	if !inMain {
		return nil, errors.New("call pgtest.Main from TestMain")
	}
	ctx := context.Background()
	address, err := serverURL(ctx)
	if err != nil {
		return nil, err
	}
	parsed, err := url.Parse(address)
	if err != nil {
		return nil, postgres.ErrURL
	}
	s := &server{url: *parsed}
	if s.admin, err = pgxpool.New(ctx, address); err != nil {
		return nil, err
	}
	cleanups = append(cleanups, s.admin.Close)
	if s.template, err = s.create("template0"); err != nil {
		return nil, err
	}
	cleanups = append(cleanups, func() { _ = s.drop(s.template) })
	pool, err := postgres.Open(ctx, s.urlOf(s.template), "test", 2)
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	if err := postgres.Migrate(ctx, pool); err != nil {
		return nil, err
	}
	// The first connection after a migration writes a cache of the catalogs, which each copy then inherits.
	pool.Reset()
	return s, pool.Ping(ctx)
}

func serverURL(ctx context.Context) (string, error) {
	if address := os.Getenv("TEST_DATABASE_URL"); address != "" {
		return address, nil
	}
	scratch, err := embedded.Scratch(ctx)
	if err != nil {
		return "", err
	}
	cleanups = append(cleanups, scratch.Close)
	return scratch.URL(), nil
}

func (s *server) urlOf(name string) string {
	address := s.url
	address.Path = "/" + name
	return address.String()
}

func (s *server) create(template string) (string, error) {
	name := "test_" + strings.ToLower(rand.Text())
	// The default strategy writes the whole template to the log as well.
	_, err := s.admin.Exec(context.Background(), fmt.Sprintf("CREATE DATABASE %s TEMPLATE %s STRATEGY FILE_COPY", name, template))
	return name, err
}

func (s *server) drop(name string) error {
	_, err := s.admin.Exec(context.Background(), fmt.Sprintf("DROP DATABASE %s WITH (FORCE)", name))
	return err
}
