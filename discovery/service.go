// Package discovery lets anyone list and search the catalog.
//
// Each replica answers from an index of the published listings that it keeps
// in memory and updates one change at a time. The index holds nothing that
// Postgres does not, and nothing about any caller.
package discovery

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/httpapi"
)

const (
	// loadTimeout is how long a request waits for a replica that is still reading the catalog.
	loadTimeout = 2 * time.Second
	readTimeout = 5 * time.Second
	// staleAfter is how long a replica stays ready without hearing from the catalog.
	staleAfter = 15 * time.Second
)

// Config says what a Service knows beyond the catalog.
type Config struct {
	Assets Assets
	// LoadModel is called in the background until it succeeds. With nil, search is lexical.
	LoadModel func(context.Context) (*embedding.Model, error)
}

// A Service answers reads of the catalog.
type Service struct {
	db       *pgxpool.Pool
	symbols  []string
	index    *catalogIndex
	running  semaphore
	embedder *embedder

	loaded   chan struct{} // closed once the index has held the whole catalog
	syncedAt atomic.Int64  // Unix nanoseconds
}

// New returns a Service, which has nothing to list until Run has read the catalog.
func New(db *pgxpool.Pool, config Config) *Service {
	s := &Service{db: db, symbols: config.Assets.Symbols(), index: newCatalogIndex(config.Assets), running: newSemaphore(), loaded: make(chan struct{})}
	s.embedder = newEmbedder(db, s.index, s.running, config.LoadModel)
	return s
}

// Run keeps the Service up to date until ctx ends. It keeps running through any failure of Postgres or the model.
func (s *Service) Run(ctx context.Context) error {
	var tasks sync.WaitGroup
	tasks.Go(func() { s.follow(ctx) })
	tasks.Go(func() { s.embedder.run(ctx, s.loaded) })
	tasks.Wait()
	return nil
}

// Ready is the readiness check. Neither load nor a missing model fails it: search still answers.
func (s *Service) Ready(context.Context) httpapi.Status {
	switch synced := s.syncedAt.Load(); {
	case synced == 0:
		return httpapi.Status{Detail: "reading the catalog"}
	case time.Since(time.Unix(0, synced)) > staleAfter:
		return httpapi.Status{Detail: "out of touch with the catalog"}
	}
	if model, why := s.embedder.model(); model == nil {
		return httpapi.Status{OK: true, Detail: fmt.Sprintf("%s: %s", Lexical, why)}
	}
	if waiting := s.index.lackingVectors(); waiting > 0 {
		return httpapi.Status{OK: true, Detail: fmt.Sprintf("%s: %s, %d to go", Hybrid, Indexing, waiting)}
	}
	return httpapi.Status{OK: true, Detail: string(Hybrid)}
}

// awaitCatalog waits briefly for the first load, and then fails, so that no answer comes from part of the catalog.
func (s *Service) awaitCatalog(ctx context.Context) error {
	if s.syncedAt.Load() != 0 {
		return nil
	}
	select {
	case <-s.loaded:
		return nil
	case <-time.After(loadTimeout):
	case <-ctx.Done():
	}
	return errUnavailable
}
