package cli

import (
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/docs"
	"github.com/souk402/souk/internal/app"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/setting"
)

func TestMain(m *testing.M) {
	pgtest.Main(m)
}

// souk dev turns on every part of the service, so its router has every route.
func TestTheOpenAPIDocumentHasExactlyTheRoutesServed(t *testing.T) {
	t.Setenv("SEARCH_EMBEDDINGS", "false")
	d := &devRun{storage: app.Storage{DatabaseURL: setting.Secret(pgtest.URL(t)), DataDir: t.TempDir()}}
	d.URL = "http://127.0.0.1:1"
	if err := d.useSandbox(t.Context(), time.Second); err != nil {
		t.Fatal(err)
	}
	s, err := d.newService(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	var document struct {
		Paths map[string]map[string]any `json:"paths"`
	}
	if err := json.Unmarshal(docs.OpenAPI(), &document); err != nil {
		t.Fatal(err)
	}

	parameter := regexp.MustCompile(`:(\w+)`)
	for _, route := range s.Routes() {
		path, method := parameter.ReplaceAllString(route.Path, "{$1}"), strings.ToLower(route.Method)
		// HEAD and OPTIONS only accompany another method.
		if document.Paths[path][method] == nil && route.Method != http.MethodHead && route.Method != http.MethodOptions {
			t.Errorf("%s %s is served but not described", route.Method, path)
		}
		delete(document.Paths[path], method)
	}
	for path, methods := range document.Paths {
		for method := range methods {
			t.Errorf("%s %s is described but not served", method, path)
		}
	}
}
