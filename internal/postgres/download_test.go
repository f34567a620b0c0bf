package postgres

import (
	"archive/zip"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	embeddedpostgres "github.com/fergusstrange/embedded-postgres"
)

func mirror(t *testing.T, handler http.HandlerFunc) embeddedpostgres.Config {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return embeddedpostgres.DefaultConfig().BinaryRepositoryURL(server.URL)
}

// The stub's bin/postgres is a script that prints $STUB_VERSION as its version.
func serveStub(w http.ResponseWriter, r *http.Request) {
	if !strings.HasSuffix(r.URL.Path, ".jar") {
		http.NotFound(w, r)
		return
	}
	jar := zip.NewWriter(w)
	_ = jar.AddFS(os.DirFS("testdata"))
	jar.Close()
}

func TestOnlyADownloadThatRunsIsKept(t *testing.T) {
	cache, temp := t.TempDir(), t.TempDir()
	t.Setenv("TMPDIR", temp)
	if bin, err := download(t.Context(), mirror(t, serveStub), cache); err == nil {
		t.Errorf("kept %s, which does not run", bin)
	}
	t.Setenv("STUB_VERSION", "17.5")
	if bin, err := download(t.Context(), mirror(t, serveStub), cache); err != nil || majorOf(t.Context(), bin+"/postgres") != 17 {
		t.Errorf("got %s (%v)", bin, err)
	}
	if left, _ := os.ReadDir(temp); len(left) > 0 {
		t.Errorf("left %s behind", left)
	}
}

func TestAStalledDownloadCanBeInterrupted(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	stalled := mirror(t, func(w http.ResponseWriter, r *http.Request) {
		interrupt()
		<-t.Context().Done()
		http.NotFound(w, r)
	})
	if _, err := download(ctx, stalled, t.TempDir()); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
