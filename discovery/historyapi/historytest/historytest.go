// Package historytest serves a catalog with its log on loopback, for tests.
package historytest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-json-experiment/json"
	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/bazaartest"
	"github.com/souk402/souk/bazaar/history"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/discovery/historyapi"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/postgres/pgtest"
	"github.com/souk402/souk/internal/platform/waitfor"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// Secret signs every test's log, so that two of them can be forks of one another.
var Secret = strings.Repeat("5a", 32)

// Assets holds testnet's USDC.
var Assets = map[string][]stellar.Asset{stellar.Testnet.ID: {stellar.Testnet.DefaultAsset()}}

// Account returns a made-up G address.
func Account(n byte) string { return stellar.AccountAddress([32]byte{n}).String() }

// Content describes a resource that costs amount and pays Account(owner).
func Content(name, amount string, owner byte) bazaar.Content {
	return bazaar.Content{
		Resource: "https://shop.example.com/" + name, Kind: bazaar.HTTP, Method: http.MethodGet, Description: "Sells " + name,
		Accepts: []x402.Requirements{{
			Scheme: x402.SchemeExact, Network: stellar.Testnet.ID, Asset: stellar.Testnet.USDC,
			PayTo: Account(owner), Amount: amount, MaxTimeoutSeconds: 60,
		}},
	}
}

// A Site is the discovery and history routes on a fresh database. No worker
// runs, so nothing is requested from a listing's host.
type Site struct {
	URL       string
	Pool      *pgxpool.Pool
	Router    *gin.Engine
	Catalog   *discovery.Service
	Sequencer *history.Sequencer
	Keys      history.Keyring

	t testing.TB
}

// Start serves a site until the test ends.
func Start(t testing.TB) *Site {
	t.Helper()
	return StartWith(t, discovery.Config{Assets: Assets})
}

// StartWith is Start with the given assets and model.
func StartWith(t testing.TB, config discovery.Config) *Site {
	t.Helper()
	s := &Site{Pool: pgtest.Pool(t), Router: httpapi.NewRouter(), t: t}
	s.NewWorker()
	s.Catalog = discovery.New(s.Pool, config)
	s.Catalog.Routes(s.Router)
	historyapi.Routes(s.Router, history.NewReader(s.Pool))
	s.Background(s.Catalog.Run)
	server := httptest.NewServer(s.Router)
	t.Cleanup(server.Close)
	s.URL = server.URL
	return s
}

// NewWorker replaces the sequencer with one that has the key, and no memory of what was signed.
func (s *Site) NewWorker() {
	s.t.Helper()
	var err error
	s.Keys = history.Keyring{Secret: Secret, Dir: s.t.TempDir()}
	s.Sequencer, err = history.NewSequencer(s.t.Context(), s.Pool, s.Keys)
	s.Must(err)
}

// Background runs a task until the test ends.
func (s *Site) Background(task func(context.Context) error) {
	var running sync.WaitGroup
	running.Go(func() {
		if err := task(s.t.Context()); err != nil {
			s.t.Error(err)
		}
	})
	s.t.Cleanup(running.Wait)
}

// Must ends the test on an error.
func (s *Site) Must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// List publishes and logs a listing. The first content makes versions 1 and 2,
// and each further content one more.
func (s *Site) List(first bazaar.Content, later ...bazaar.Content) uuid.UUID {
	s.t.Helper()
	ids, err := bazaartest.Seed(s.t.Context(), s.Pool, []bazaar.Content{first})
	s.Must(err)
	s.Revise(ids[0], later...)
	return ids[0]
}

// Revise publishes and logs further versions.
func (s *Site) Revise(id uuid.UUID, contents ...bazaar.Content) {
	s.t.Helper()
	if len(contents) > 0 {
		s.Must(bazaartest.Revise(s.t.Context(), s.Pool, id, contents...))
	}
	s.Must(s.Sequencer.Drain(s.t.Context()))
}

// Block withdraws a listing as `souk block` does, and logs that.
func (s *Site) Block(id uuid.UUID) {
	s.t.Helper()
	_, err := s.writer().Block(s.t.Context(), bazaar.Block{Scope: bazaar.ScopeListing, Target: id.String(), Reason: "It broke the terms of use."})
	s.Must(err)
	s.Revise(id)
}

// Unblock lifts a listing's block. The listing stays withdrawn until it is revised.
func (s *Site) Unblock(id uuid.UUID) {
	s.t.Helper()
	_, err := s.writer().Unblock(s.t.Context(), bazaar.Block{Scope: bazaar.ScopeListing, Target: id.String()})
	s.Must(err)
}

func (s *Site) writer() *bazaar.Catalog {
	queue, err := jobs.NewClient(s.Pool)
	s.Must(err)
	return bazaar.New(s.Pool, queue, nil, bazaar.Config{Networks: []stellar.Network{stellar.Testnet}})
}

// AwaitListed waits until discovery lists this many resources.
func (s *Site) AwaitListed(count int) {
	s.t.Helper()
	waitfor.True(s.t, "discovery to catch up", func() bool {
		listed, err := s.Catalog.List(s.t.Context(), discovery.ListRequest{})
		return err == nil && listed.Pagination.Total == count
	})
}

// Exec runs statements directly in Postgres.
func (s *Site) Exec(sql string, args ...any) {
	s.t.Helper()
	_, err := s.Pool.Exec(s.t.Context(), sql, args...)
	s.Must(err)
}

// Request answers a request in process.
func (s *Site) Request(request *http.Request) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	s.Router.ServeHTTP(recorder, request)
	return recorder
}

// Get decodes a route's JSON into reply, and returns the status.
func (s *Site) Get(path string, reply any) int {
	s.t.Helper()
	recorder := s.Request(httptest.NewRequest(http.MethodGet, path, nil))
	s.Must(json.Unmarshal(recorder.Body.Bytes(), reply))
	return recorder.Code
}
