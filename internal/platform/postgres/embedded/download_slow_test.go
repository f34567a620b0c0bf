//go:build slow

package embedded

import (
	"context"
	"os"
	"testing"

	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func TestDownloadedServerRuns(t *testing.T) {
	cache, err := os.MkdirTemp("", "souk-download-")
	if err != nil {
		t.Fatal(err)
	}
	defer os.RemoveAll(cache)
	if err := os.Chmod(cache, 0o755); err != nil {
		t.Fatal(err)
	}
	c, err := openCluster(t.Context(), t.TempDir(), Throwaway)
	if err != nil {
		t.Fatal(err)
	}
	if c.bin, err = download(t.Context(), builds, cache); err != nil {
		t.Fatal(err)
	}

	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- c.run(ctx) }()
	defer func() { stop(); t.Log(<-stopped) }()
	waitfor.True(t, "the downloaded server", func() bool {
		pool, err := postgres.Open(ctx, c.url(), "test", 2)
		if err != nil {
			return false
		}
		defer pool.Close()
		if err := postgres.Migrate(ctx, pool); err != nil {
			t.Fatal(err)
		}
		return true
	})
	if major, err := firstNumber(c.dataPath() + "/PG_VERSION"); major != downloadedMajor {
		t.Errorf("ran Postgres %d (%v), want %d", major, err, downloadedMajor)
	}
}
