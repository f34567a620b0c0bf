// Package gatewaytest runs a gateway for a test among real parts: a sandbox
// network, Souk's facilitator, Postgres and River. Every connection to and from
// the gateway passes a tap, where the test can watch it or break it.
package gatewaytest

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/internal/sandbox/sandboxtest"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Schemas is shared by all of a package's tests.
var Schemas = schemacheck.New()

// Main is the TestMain of a package that uses this one.
func Main(m *testing.M) {
	schemacheck.ServeIfChild()
	slog.SetLogLoggerLevel(slog.LevelError)
	serveIfGateway()
	pgtest.Main(m)
}

// A Market is a network with a facilitator, which any number of stalls can share.
type Market struct {
	*sandboxtest.Sandbox
	RPC         *stellarrpc.Client
	facilitator http.Handler
}

// NewMarket returns a market that is ready to settle.
func NewMarket(t *testing.T) *Market {
	t.Helper()
	m := &Market{Sandbox: sandboxtest.Start(t, sandboxtest.LedgerTime(50*time.Millisecond))}
	m.RPC = must(stellarrpc.New(m.Passphrase(), m.URL))
	config := facilitator.Defaults(stellar.Testnet)
	config.Pool, config.RPC, config.Sponsor.Key, config.Sponsor.Channels = pgtest.Pool(t), m.RPC, keypair.MustRandom(), 4
	config.ExpirationSlack = 100_000 // the pace of ledgers means little on a loaded machine
	m.Fund(config.Sponsor.Key.Address())
	f := must(facilitator.New(facilitator.Config{Networks: []facilitator.NetworkConfig{config}}))
	router, ready := httpapi.NewRouter(), new(httpapi.Readiness)
	f.Routes(router)
	f.AddChecks(ready)
	router.GET("/ready", ready.Handle)
	m.facilitator = router
	background(t, f.Run)
	waitfor.True(t, "the facilitator", func() bool {
		return Record(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/ready", nil), router).Code == http.StatusOK
	})
	return m
}

func background(t *testing.T, run func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(t.Context()); err != nil && t.Context().Err() == nil {
			t.Error(err)
		}
	})
	t.Cleanup(running.Wait)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A Meddler stands between a caller and a server.
type Meddler func(w http.ResponseWriter, r *http.Request, server http.Handler)

// A Tap is a server whose calls are counted and can be meddled with.
// Calls, Once and Block pass over OPTIONS, which is a health check and no work.
type Tap struct {
	URL     string
	meddler atomic.Pointer[Meddler]

	mu    sync.Mutex
	calls map[string]int
}

func newTap(t *testing.T, server http.Handler) *Tap {
	tap := &Tap{calls: map[string]int{}}
	tap.Meddle(nil)
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodOptions {
			tap.mu.Lock()
			tap.calls[r.URL.Path]++
			tap.mu.Unlock()
		}
		if meddle := *tap.meddler.Load(); meddle != nil {
			meddle(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(listening.Close)
	tap.URL = listening.URL
	return tap
}

// Meddle sends every later call through a meddler, or with nil through none.
func (tap *Tap) Meddle(meddler Meddler) { tap.meddler.Store(&meddler) }

// Once meddles with the next call to a path that ends so.
func (tap *Tap) Once(suffix string, meddler Meddler) {
	var done atomic.Bool
	tap.Meddle(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.HasSuffix(r.URL.Path, suffix) && r.Method != http.MethodOptions && !done.Swap(true) {
			meddler(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	})
}

// Block holds calls to a path until release is called, or the test ends.
func (tap *Tap) Block(t *testing.T, path string) (release func()) {
	held, release := context.WithCancel(t.Context())
	tap.Meddle(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.URL.Path == path && r.Method != http.MethodOptions {
			<-held.Done()
		}
		server.ServeHTTP(w, r)
	})
	return release
}

// Calls returns how often a path has been called.
func (tap *Tap) Calls(path string) int {
	tap.mu.Lock()
	defer tap.mu.Unlock()
	return tap.calls[path]
}

// Record makes a call and returns its answer, which the caller does not see.
func Record(r *http.Request, server http.Handler) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	server.ServeHTTP(answer, r)
	return answer
}

// LoseRequest is a meddler that drops the connection.
func LoseRequest(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

// LoseAnswer is a meddler that drops the connection once the call has taken effect.
func LoseAnswer(_ http.ResponseWriter, r *http.Request, server http.Handler) {
	Record(r, server)
	panic(http.ErrAbortHandler)
}

// Answer returns a meddler that answers in the server's place.
func Answer(status int, body string) Meddler {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Rewrite returns a meddler that changes answers on their way back.
func Rewrite(change func(r *http.Request, answer *httptest.ResponseRecorder)) Meddler {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		answer := Record(r, server)
		change(r, answer)
		maps.Copy(w.Header(), answer.Header())
		w.Header().Del("Content-Length")
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	}
}

// Replace returns a meddler that edits the first match in the body of every answer.
func Replace(pattern, replacement string) Meddler {
	expression := regexp.MustCompile(`(?s)^(.*?)` + pattern)
	return Rewrite(func(_ *http.Request, answer *httptest.ResponseRecorder) {
		answer.Body = bytes.NewBuffer(expression.ReplaceAll(answer.Body.Bytes(), []byte("${1}"+replacement)))
	})
}
