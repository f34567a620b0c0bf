package apiclient

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/souk402/souk/sdk/httpclient"
)

func TestOnlyABaseURLNamesAService(t *testing.T) {
	for text, good := range map[string]bool{
		"http://127.0.0.1:8080": true, "https://souk.example/bazaar/": true,
		"127.0.0.1:8080": false, "localhost:8080": false, "souk.example": false, "ftp://souk.example": false, "https://souk.example/?q=x": false,
	} {
		if err := Service(text).Check(); (err == nil) != good {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestEachFailureNamesItsCause(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/page":
			fmt.Fprint(w, "<html>")
		case "/moved":
			http.Redirect(w, r, "/page", http.StatusFound)
		case "/no-route":
			http.Error(w, `{"error":{"code":"not_found"}}`, http.StatusNotFound)
		case "/busy":
			w.Header().Set("Retry-After", "3")
			http.Error(w, `{"error":{"code":"rate_limited","reason":"Wait.","retryable":true}}`, http.StatusTooManyRequests)
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	service := Service(strings.Replace(server.URL, "//", "//me:hunter2@", 1) + "/")
	expect := func(path, want string) error {
		t.Helper()
		err := service.Get(t.Context(), path, new(any))
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
		return err
	}
	for path, want := range map[string]string{"/page": "not as Souk does", "/moved": "redirects to /page", "/no-route": "serves no Bazaar", "/other": "HTTP 404"} {
		_ = expect(path, want)
	}
	refusal, _ := errors.AsType[*httpclient.APIError](expect("/busy", "rate_limited: Wait."))
	if refusal == nil || !refusal.Retryable || refusal.RetryAfter != 3*time.Second {
		t.Errorf("got %+v", refusal)
	}
	server.Close()
	_ = expect("/page", "cannot reach")
}
