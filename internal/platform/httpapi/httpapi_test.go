package httpapi_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/gin-gonic/gin"

	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/waitfor"
)

func testRouter() *gin.Engine {
	router := httpapi.NewRouter()
	router.POST("/echo", httpapi.LimitBody(64<<10), func(c *gin.Context) {
		var body struct {
			N int `json:"n"`
		}
		if err := httpapi.ReadJSON(c, &body); err != nil {
			httpapi.Fail(c, err)
			return
		}
		httpapi.JSON(c, http.StatusOK, body)
	})
	router.GET("/fault", func(c *gin.Context) { httpapi.Fail(c, errors.New("private cause")) })
	router.GET("/panic", func(*gin.Context) { panic("private cause") })
	return router
}

func TestBodies(t *testing.T) {
	const asJSON = "application/json; charset=utf-8"
	large := `{"n":1}` + strings.Repeat(" ", 64<<10)
	for _, tt := range []struct {
		name, contentType string
		body              io.Reader
		status            int
		want              string
	}{
		{"good", asJSON, strings.NewReader(`{"n":1}`), 200, `{"n":1}`},
		{"a form", "application/x-www-form-urlencoded", strings.NewReader(`{}`), 415, `"code":"unsupported_media_type"`},
		{"cut short", asJSON, strings.NewReader(`{"n":`), 400, `"code":"bad_request"`},
		{"wrong type", asJSON, strings.NewReader(`{"n":"1"}`), 400, "The value at /n"},
		{"a key twice", asJSON, strings.NewReader(`{"n":1,"n":2}`), 400, "duplicate"},
		{"nested too deep", asJSON, strings.NewReader(`{"a":` + strings.Repeat("[", 20_000)), 400, "max depth"},
		{"declared too large", asJSON, strings.NewReader(large), 413, "65536 bytes"},
		{"streamed too large", asJSON, io.MultiReader(strings.NewReader(large)), 413, `"code":"payload_too_large"`},
	} {
		t.Run(tt.name, func(t *testing.T) {
			request, answer := httptest.NewRequest(http.MethodPost, "/echo", tt.body), httptest.NewRecorder()
			request.Header.Set("Content-Type", tt.contentType)
			testRouter().ServeHTTP(answer, request)
			if answer.Code != tt.status || !strings.Contains(answer.Body.String(), tt.want) {
				t.Errorf("got %d %s, want %d with %s", answer.Code, answer.Body, tt.status, tt.want)
			}
		})
	}
}

func TestOurFaultsAreLoggedAndNotShown(t *testing.T) {
	var log bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(httpapi.WithRequestIDs(slog.NewTextHandler(&log, nil))))
	for _, path := range []string{"/fault", "/panic"} {
		log.Reset()
		answer := httptest.NewRecorder()
		testRouter().ServeHTTP(answer, httptest.NewRequest(http.MethodGet, path, nil))
		if body := answer.Body.String(); answer.Code != 500 || !strings.Contains(body, "internal_error") || strings.Contains(body, "private") {
			t.Errorf("%s answered %d %s", path, answer.Code, body)
		}
		if !strings.Contains(log.String(), "private cause") || !strings.Contains(log.String(), "request="+answer.Header().Get("X-Request-Id")) {
			t.Errorf("%s logged %s", path, &log)
		}
	}
}

func serve(t *testing.T, handler http.Handler) (address string, stop func() error) {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- httpapi.Serve(ctx, listener, handler, time.Minute) }()
	return listener.Addr().String(), func() error { cancel(); return <-stopped }
}

func TestShutdownFinishesRequestsInFlight(t *testing.T) {
	t.Parallel()
	arrived, release := make(chan struct{}), make(chan struct{})
	address, stop := serve(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		close(arrived)
		<-release
		if r.Context().Err() == nil {
			w.WriteHeader(http.StatusAccepted)
		}
	}))
	status, stopped := make(chan int, 1), make(chan error, 1)
	go func() {
		defer close(status)
		if resp, err := http.Get("http://" + address); err == nil && resp.Body.Close() == nil {
			status <- resp.StatusCode
		}
	}()
	<-arrived
	go func() { stopped <- stop() }()
	waitfor.True(t, "the listener to close", func() bool {
		conn, err := net.Dial("tcp", address)
		return err != nil || conn.Close() != nil
	})
	close(release)
	if got, err := <-status, <-stopped; got != http.StatusAccepted || err != nil {
		t.Errorf("got status %d and %v", got, err)
	}
}

func TestOneFailedCheckIsNotReady(t *testing.T) {
	var ready httpapi.Readiness
	ready.Add("good", func(context.Context) httpapi.Status { return httpapi.Status{OK: true} })
	ready.Add("bad", func(context.Context) httpapi.Status { return httpapi.Status{Detail: "why"} })
	router, answer := httpapi.NewRouter(), httptest.NewRecorder()
	router.GET("/ready", ready.Handle)
	router.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/ready", nil))
	want := `{"ready":false,"checks":{"bad":{"ok":false,"detail":"why"},"good":{"ok":true}}}`
	if answer.Code != http.StatusServiceUnavailable || answer.Body.String() != want {
		t.Errorf("got %d %s", answer.Code, answer.Body)
	}
}
