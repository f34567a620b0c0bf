package pinned

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

const genuine = "the file's bytes"

var file = File{Size: int64(len(genuine)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(genuine)))}

func serve(t *testing.T, status int, body string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func expectFolder(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	entries, _ := os.ReadDir(dir)
	got := map[string]string{}
	for _, entry := range entries {
		data, _ := os.ReadFile(filepath.Join(dir, entry.Name()))
		got[entry.Name()] = string(data)
	}
	if !maps.Equal(got, want) {
		t.Errorf("the folder holds %q, want %q", got, want)
	}
}

func write(t *testing.T, path, content string, age time.Duration) {
	t.Helper()
	if err := errors.Join(os.WriteFile(path, []byte(content), 0o600), os.Chtimes(path, time.Time{}, time.Now().Add(-age))); err != nil {
		t.Fatal(err)
	}
}

func TestADownloadClearsOnlyAbandonedOnes(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "file")
	write(t, path+".1.partial", "abandoned", 2*timeout)
	write(t, path+".2.partial", "under way", 0)
	if err := file.Check(path); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("before the download: got %v", err)
	}
	if err := errors.Join(file.Download(t.Context(), serve(t, http.StatusOK, genuine), path), file.Check(path)); err != nil {
		t.Fatal(err)
	}
	expectFolder(t, dir, map[string]string{"file": genuine, "file.2.partial": "under way"})
}

func TestABadDownloadLeavesNothing(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		status     int
		body, want string
	}{
		{http.StatusOK, strings.ToUpper(genuine), "not the pinned"},
		{http.StatusOK, genuine[:4], "not the pinned"},
		{http.StatusForbidden, genuine, "HTTP 403"},
	} {
		dir := t.TempDir()
		err := file.Download(t.Context(), serve(t, tt.status, tt.body), filepath.Join(dir, "file"))
		if err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("HTTP %d %q: got %v, want %q", tt.status, tt.body, err, tt.want)
		}
		expectFolder(t, dir, nil)
	}
}

func TestAStalledDownloadCanBeInterrupted(t *testing.T) {
	t.Parallel()
	ctx, interrupt := context.WithCancel(t.Context())
	stalled := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, genuine[:4])
		_ = http.NewResponseController(w).Flush()
		interrupt()
		<-r.Context().Done()
	}))
	defer stalled.Close()
	dir := t.TempDir()
	if err := file.Download(ctx, stalled.URL, filepath.Join(dir, "file")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	expectFolder(t, dir, nil)
}
