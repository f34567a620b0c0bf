// Package gatewaytest runs a gateway for a test among real parts: a sandbox
// network, Souk's facilitator, Postgres and River. Every connection to and from
// the gateway passes through a [Spy], where the test can watch it or break it.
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
	"github.com/souk402/souk/facilitator/exact"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/rpcqueue"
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
	slog.SetLogLoggerLevel(slog.LevelError)
	serveIfGateway()
	pgtest.Main(m)
}

// An Env is a network with a facilitator, which any number of sellers can share.
type Env struct {
	*sandboxtest.Sandbox
	RPC         *stellarrpc.Client
	facilitator http.Handler
}

// NewEnv returns an environment that is ready to settle.
func NewEnv(t *testing.T) *Env {
	t.Helper()
	env := &Env{Sandbox: sandboxtest.Start(t, sandboxtest.LedgerTime(50*time.Millisecond))}
	env.RPC = must(rpcqueue.NewClient(env.Passphrase(), env.URL))
	config := facilitator.Defaults(stellar.Testnet, exact.Scheme{})
	config.Pool, config.RPC, config.Sponsor.Key, config.Sponsor.Channels = pgtest.Pool(t), env.RPC, keypair.MustRandom(), 4
	config.ExpirationSlack = 100_000 // the pace of ledgers means little on a loaded machine
	env.Fund(config.Sponsor.Key.Address())
	f := must(facilitator.New(facilitator.Config{Networks: []facilitator.NetworkConfig{config}}))
	router, ready := httpapi.NewRouter(), new(httpapi.Readiness)
	f.Routes(router)
	f.AddChecks(ready)
	router.GET("/ready", ready.Handle)
	env.facilitator = router
	background(t, f.Run)
	waitfor.True(t, "the facilitator", func() bool {
		return Record(httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/ready", nil), router).Code == http.StatusOK
	})
	return env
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

// An Interceptor handles a call in place of the server, and may forward it.
type Interceptor func(w http.ResponseWriter, r *http.Request, server http.Handler)

// A Spy is a server whose calls are counted and can be intercepted.
// Calls, Once and Block ignore OPTIONS requests, which are the gateway's health checks.
type Spy struct {
	URL         string
	interceptor atomic.Pointer[Interceptor]

	mu    sync.Mutex
	calls map[string]int
}

// NewSpy serves a handler until the test ends.
func NewSpy(t *testing.T, server http.Handler) *Spy {
	spy := &Spy{calls: map[string]int{}}
	spy.Intercept(nil)
	listening := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodOptions {
			spy.mu.Lock()
			spy.calls[r.URL.Path]++
			spy.mu.Unlock()
		}
		if intercept := *spy.interceptor.Load(); intercept != nil {
			intercept(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(listening.Close)
	spy.URL = listening.URL
	return spy
}

// Intercept sends every later call through an interceptor, or straight to the server if that is nil.
func (spy *Spy) Intercept(interceptor Interceptor) { spy.interceptor.Store(&interceptor) }

// Once intercepts the next call to a path with this suffix.
func (spy *Spy) Once(suffix string, interceptor Interceptor) {
	var done atomic.Bool
	spy.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if strings.HasSuffix(r.URL.Path, suffix) && r.Method != http.MethodOptions && !done.Swap(true) {
			interceptor(w, r, server)
		} else {
			server.ServeHTTP(w, r)
		}
	})
}

// Block holds calls to a path until release is called, or the test ends.
func (spy *Spy) Block(t *testing.T, path string) (release func()) {
	held, release := context.WithCancel(t.Context())
	spy.Intercept(func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		if r.URL.Path == path && r.Method != http.MethodOptions {
			<-held.Done()
		}
		server.ServeHTTP(w, r)
	})
	return release
}

// Calls returns how often a path has been called.
func (spy *Spy) Calls(path string) int {
	spy.mu.Lock()
	defer spy.mu.Unlock()
	return spy.calls[path]
}

// Record makes a call and returns its answer, without sending that to the caller.
func Record(r *http.Request, server http.Handler) *httptest.ResponseRecorder {
	answer := httptest.NewRecorder()
	server.ServeHTTP(answer, r)
	return answer
}

// LoseRequest is an interceptor that drops the connection.
func LoseRequest(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

// LoseAnswer is an interceptor that drops the connection once the call has taken effect.
func LoseAnswer(_ http.ResponseWriter, r *http.Request, server http.Handler) {
	Record(r, server)
	panic(http.ErrAbortHandler)
}

// Answer returns an interceptor that answers in the server's place.
func Answer(status int, body string) Interceptor {
	return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

// Rewrite returns an interceptor that changes answers on their way back.
func Rewrite(change func(r *http.Request, answer *httptest.ResponseRecorder)) Interceptor {
	return func(w http.ResponseWriter, r *http.Request, server http.Handler) {
		answer := Record(r, server)
		change(r, answer)
		maps.Copy(w.Header(), answer.Header())
		w.Header().Del("Content-Length")
		w.WriteHeader(answer.Code)
		_, _ = answer.Body.WriteTo(w)
	}
}

// Replace returns an interceptor that edits the first match in the body of every answer.
func Replace(pattern, replacement string) Interceptor {
	expression := regexp.MustCompile(`(?s)^(.*?)` + pattern)
	return Rewrite(func(_ *http.Request, answer *httptest.ResponseRecorder) {
		answer.Body = bytes.NewBuffer(expression.ReplaceAll(answer.Body.Bytes(), []byte("${1}"+replacement)))
	})
}
