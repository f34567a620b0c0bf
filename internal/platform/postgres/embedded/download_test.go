package embedded

import (
	"archive/zip"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/souk402/souk/internal/platform/pinned"
)

// stubBuilds pins a jar whose bin/postgres is a script that prints $STUB_VERSION as its version.
func stubBuilds(t *testing.T, inTransit func(jar []byte)) map[string]build {
	var jar bytes.Buffer
	writer := zip.NewWriter(&jar)
	if err := errors.Join(writer.AddFS(os.DirFS("testdata")), writer.Close()); err != nil {
		t.Fatal(err)
	}
	pin := pinned.File{Size: int64(jar.Len()), SHA256: fmt.Sprintf("%x", sha256.Sum256(jar.Bytes()))}
	inTransit(jar.Bytes())
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(jar.Bytes()) }))
	t.Cleanup(mirror.Close)
	return map[string]build{runtime.GOOS + "/" + runtime.GOARCH: {mirror.URL, pin}}
}

func TestOnlyAGenuineDownloadThatRunsIsKept(t *testing.T) {
	cache := t.TempDir()
	genuine := stubBuilds(t, func([]byte) {})
	// The byte is in a timestamp, so this jar would still unpack and run.
	altered := stubBuilds(t, func(jar []byte) { jar[10]++ })
	for _, tt := range []struct {
		builds        map[string]build
		version, want string
	}{
		{nil, "17.5", "none to download"},
		{altered, "17.5", "not the pinned"},
		{genuine, "", "does not run"},
	} {
		t.Setenv("STUB_VERSION", tt.version)
		if _, err := download(t.Context(), tt.builds, cache); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("got %v, want %q", err, tt.want)
		}
		if left, _ := os.ReadDir(cache); len(left) > 0 {
			t.Errorf("left %s behind", left)
		}
	}
	t.Setenv("STUB_VERSION", "17.5")
	if bin, err := download(t.Context(), genuine, cache); err != nil || majorOf(t.Context(), bin+"/postgres") != 17 {
		t.Errorf("got %s (%v)", bin, err)
	}
}

func TestAnInterruptedSearchBlamesNoInstallation(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	interrupt()
	if _, err := findBinaries(ctx, oldestMajor); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
