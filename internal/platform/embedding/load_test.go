package embedding

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/souk402/souk/internal/platform/pinned"
)

const genuine = "the model's bytes"

var stubFile = modelFile{WeightsFile, pinned.File{Size: int64(len(genuine)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(genuine)))}}

// hub serves the pinned revision's file through a redirect, as Hugging Face does.
func hub(t *testing.T) (Config, *atomic.Int32) {
	var requests atomic.Int32
	routes := http.NewServeMux()
	routes.Handle("/"+Name+"/resolve/"+revision+"/"+WeightsFile, http.RedirectHandler("/blob", http.StatusFound))
	routes.HandleFunc("/blob", func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = io.WriteString(w, genuine)
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return Config{Dir: t.TempDir(), Download: true, Endpoint: server.URL + "/"}, &requests
}

func TestAFileIsDownloadedOnce(t *testing.T) {
	t.Parallel()
	config, requests := hub(t)
	for range 2 {
		if err := stubFile.ensure(t.Context(), config); err != nil {
			t.Fatal(err)
		}
	}
	if requests.Load() != 1 {
		t.Errorf("%d downloads, want 1", requests.Load())
	}
}

func TestAnotherFileIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	config, _ := hub(t)
	path, own := filepath.Join(config.Dir, WeightsFile), "someone's own model"
	if err := os.WriteFile(path, []byte(own), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := stubFile.ensure(t.Context(), config); err == nil || !strings.Contains(err.Error(), "remove or replace it") {
		t.Errorf("got %v", err)
	}
	if kept, _ := os.ReadFile(path); string(kept) != own {
		t.Errorf("the file holds %q", kept)
	}
}

func TestNothingIsFetchedWithDownloadsOff(t *testing.T) {
	t.Parallel()
	config, _ := hub(t)
	config.Download = false
	if _, err := Load(t.Context(), config); err == nil || !strings.Contains(err.Error(), "downloads are off") {
		t.Errorf("got %v", err)
	}
}
