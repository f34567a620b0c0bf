package discovery

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
)

// List returns a page of published resources, oldest first. Its refusals are *httpapi.Error.
func (s *Service) List(ctx context.Context, r ListRequest) (Listed, error) {
	return decodePage[Listed](s.listPage(ctx, r))
}

func (s *Service) listPage(ctx context.Context, r ListRequest) (*page, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	var resume *position
	if r.Cursor != "" {
		p, ok := parsePosition(r.Cursor)
		if !ok {
			return nil, InvalidParameter("cursor", "is not one that this route gave")
		}
		resume = &p
	}
	if err := s.awaitCatalog(ctx); err != nil {
		return nil, err
	}
	p := newPage("items")
	pagination := s.index.list(p, r, resume, time.Now())
	if err := p.finish(map[string]any{"pagination": pagination}); err != nil {
		return nil, err
	}
	// A default asOf is new each time, and must not defeat the ETag.
	p.tagged = bytes.LastIndex(p.body, []byte(`"asOf"`))
	return p, nil
}

func (ix *catalogIndex) list(p *page, r ListRequest, resume *position, now time.Time) ListPagination {
	ix.mu.RLock()
	defer ix.mu.RUnlock()

	// The catalog's clock may be ahead of this replica's, and what is published must show.
	c, asOf := criteriaOf(r.Filter), time.UnixMicro(max(now.UnixMicro(), ix.newest))
	if !r.AsOf.IsZero() && r.AsOf.Before(asOf) {
		c.asOf, asOf = r.AsOf, r.AsOf
	}
	selected := ix.selection(c)
	firstOffers := selected.firstOffers
	result := ListPagination{Limit: min(cmp.Or(r.Limit, defaultListLimit), maxListLimit), Offset: r.Offset, Total: len(firstOffers), AsOf: asOf.UTC()}
	if resume != nil {
		result.Offset, _ = slices.BinarySearch(firstOffers, uint32(after(ix.offers, *resume)))
	}
	firstOffers = firstOffers[min(result.Offset, len(firstOffers)):]
	for _, first := range firstOffers[:min(result.Limit, len(firstOffers))] {
		if !p.add(ix.offers[first].resource, selected.matches) {
			result.Limit = p.items
			break
		}
	}
	if p.items < len(firstOffers) {
		result.Cursor = new(ix.offers[firstOffers[p.items-1]].resource.cursor())
	}
	return result
}

// Get returns one listing in any state, with the status of its origin check.
// It reads Postgres, so a seller sees a listing as soon as it is told the id.
func (s *Service) Get(ctx context.Context, id string) (Item, error) {
	listing, err := s.readListing(ctx, id)
	if err != nil {
		return Item{}, err
	}
	record, err := newRecord(&listing, s.index.accepted)
	if err != nil {
		return Item{}, err
	}
	e := &entry{summary: summaryOf(&listing), record: record, offers: make([]offer, len(listing.Content.Accepts))}
	var p page
	p.writeItem([]*entry{e}, nil)
	item := Item{State: listing.State, ContentWithheld: listing.ContentWithheld, Souk: Facts{Check: listing.Check}}
	return item, json.Unmarshal(p.body, &item)
}

func (s *Service) readListing(ctx context.Context, id string) (bazaar.Listing, error) {
	parsed, err := uuid.Parse(id)
	if err != nil || parsed.String() != id {
		return bazaar.Listing{}, ErrNotFound
	}
	bounded, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	listing, err := bazaar.Get(bounded, s.db, parsed)
	switch {
	case errors.Is(err, bazaar.ErrNotFound):
		return listing, ErrNotFound
	case err != nil:
		if ctx.Err() == nil {
			slog.WarnContext(ctx, "cannot read a listing", "error", err)
		}
		return listing, errUnavailable
	}
	return listing, nil
}
