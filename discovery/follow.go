package discovery

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/internal/platform/postgres"
	"github.com/souk402/souk/internal/platform/retry"
)

const (
	// pollInterval catches what no notification announces, such as settlement counts.
	pollInterval = 400 * time.Millisecond
	// minInterval is the least time between two reads, so that one read takes a whole burst of changes.
	minInterval = 15 * time.Millisecond
	// changesPerPage bounds how long readers wait while the index is written.
	changesPerPage = 200
)

// follow applies the catalog's changes to the index until ctx ends.
func (s *Service) follow(ctx context.Context) {
	changed := make(chan struct{}, 1)
	var listener sync.WaitGroup
	defer listener.Wait()
	listener.Go(func() { postgres.Listen(ctx, s.db, bazaar.ChangesChannel, func(string) { retry.Wake(changed) }) })

	var cursor bazaar.Cursor
	for failing := false; ctx.Err() == nil; {
		err := s.catchUp(ctx, &cursor)
		switch {
		case err == nil:
			now := time.Now()
			if s.syncedAt.Swap(now.UnixNano()) == 0 {
				close(s.loaded)
			}
			syncedGauge.Set(float64(now.Unix()))
		case !failing && ctx.Err() == nil:
			slog.WarnContext(ctx, "cannot follow the catalog; discovery answers from what it last read", "error", err)
		}
		failing = err != nil
		time.Sleep(minInterval)
		select {
		case <-changed:
		case <-time.After(pollInterval):
		case <-ctx.Done():
		}
	}
}

// catchUp applies every change after the cursor, a page at a time, and moves the cursor past them.
func (s *Service) catchUp(ctx context.Context, cursor *bazaar.Cursor) error {
	for {
		bounded, cancel := context.WithTimeout(ctx, readTimeout)
		page, err := bazaar.Changes(bounded, s.db, *cursor, changesPerPage)
		cancel()
		if err != nil {
			return err
		}
		if s.syncedAt.Load() != 0 {
			// Reading a large catalog again after a failover must not make every replica unready.
			s.syncedAt.Store(time.Now().UnixNano())
		}
		s.index.apply(s.prepare(ctx, page.Listings), page.Restarted, !page.More)
		retry.Wake(s.embedder.wanted)
		if *cursor = page.Next; !page.More {
			return nil
		}
	}
}

func (s *Service) prepare(ctx context.Context, listings []bazaar.Listing) []change {
	changes := make([]change, 0, len(listings))
	for i := range listings {
		if listings[i].PublishedAt.IsZero() {
			continue
		}
		c, err := newChange(&listings[i], s.index.accepted)
		if err != nil {
			slog.ErrorContext(ctx, "a listing cannot be shown", "listing", c.id, "error", err)
		}
		changes = append(changes, c)
	}
	return changes
}
