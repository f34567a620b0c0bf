package postgres

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	embeddedpostgres "github.com/fergusstrange/embedded-postgres"
)

const downloadedMajor = 17

// cacheDir is outside root's home for root, whose server runs as someone else.
func cacheDir() (string, error) {
	if os.Geteuid() == 0 {
		return "/var/cache/souk", nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "souk"), err
}

// download returns the folder of a server in the cache, which it first fetches from source if need be.
func download(ctx context.Context, source embeddedpostgres.Config, cache string) (string, error) {
	home := filepath.Join(cache, "postgres-"+strconv.Itoa(downloadedMajor))
	bin := filepath.Join(home, "bin")
	if _, err := os.Stat(bin); err == nil {
		return bin, nil
	}
	slog.WarnContext(ctx, "no Postgres is installed, so downloading one", "to", home)
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return "", err
	}
	staging, err := os.MkdirTemp(cache, "download-")
	if err != nil {
		return "", err
	}
	defer os.RemoveAll(staging)
	defer removeNew(filepath.Join(os.TempDir(), "embedded_postgres_log*"))()

	// The library cannot only download, nor be interrupted. Given a data path that
	// cannot exist, it fetches and unpacks the server, and then fails to start it.
	unpacked, failure := filepath.Join(staging, "postgres"), make(chan error, 1)
	go func() {
		failure <- embeddedpostgres.NewDatabase(source.Version(embeddedpostgres.V17).Port(0).Logger(nil).
			CachePath(staging).BinariesPath(unpacked).RuntimePath(filepath.Join(staging, "runtime")).
			DataPath(filepath.Join(os.DevNull, "data"))).Start()
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case err = <-failure:
	}
	server := filepath.Join(unpacked, "bin", "postgres")
	if _, missing := os.Stat(server); missing != nil {
		return "", fmt.Errorf("no Postgres is installed and the download failed: %w", err)
	}
	if majorOf(ctx, server) != downloadedMajor {
		return "", errors.New("no Postgres is installed, and the downloaded one does not run on this machine")
	}
	// Another process may have finished the same download first.
	if err := os.Rename(unpacked, home); err != nil && !errors.Is(err, os.ErrExist) {
		return "", err
	}
	return bin, nil
}

// removeNew returns a function that removes the files which have come to match
// the pattern since. The library neither names its log nor removes it.
func removeNew(pattern string) func() {
	before, _ := filepath.Glob(pattern)
	return func() {
		after, _ := filepath.Glob(pattern)
		for _, path := range after {
			if !slices.Contains(before, path) {
				_ = os.Remove(path)
			}
		}
	}
}
