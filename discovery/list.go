package discovery

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/sdk/x402"
)

// A Listed is a page of the catalog.
type Listed struct {
	X402Version int            `json:"x402Version"`
	Items       []Item         `json:"items"`
	Pagination  ListPagination `json:"pagination"`
}

// ListPagination places a page in the catalog.
type ListPagination struct {
	// Limit is lowered when a page is cut for size, so that Offset+Limit is always the next page.
	Limit  int `json:"limit"`
	Offset int `json:"offset"`
	Total  int `json:"total"`
	// Cursor is nil on the last page.
	Cursor *string `json:"cursor"`
	// AsOf comes last, where the ETag can leave it out.
	AsOf time.Time `json:"asOf"`
}

// List returns a page of published resources, oldest first. Its refusals are *httpapi.Error.
func (s *Service) List(ctx context.Context, r ListRequest) (Listed, error) {
	if r.Offset > 0 && r.Cursor != "" {
		return Listed{}, InvalidParameter("offset", "cannot be combined with cursor")
	}
	if err := r.validatePage(r.Limit, r.Offset); err != nil {
		return Listed{}, err
	}
	var resume *position
	if r.Cursor != "" {
		p, ok := parsePosition(r.Cursor)
		if !ok {
			return Listed{}, InvalidParameter("cursor", "is not one that this route gave")
		}
		resume = &p
	}
	if err := s.awaitCatalog(ctx); err != nil {
		return Listed{}, err
	}
	return s.index.list(r, resume, time.Now()), nil
}

func (ix *catalogIndex) list(r ListRequest, resume *position, now time.Time) Listed {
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
	var p page
	for _, first := range firstOffers[:min(result.Limit, len(firstOffers))] {
		if !p.add(ix.offers[first].resource, selected) {
			result.Limit = len(p.items)
			break
		}
	}
	if len(p.items) < len(firstOffers) {
		result.Cursor = new(ix.offers[firstOffers[len(p.items)-1]].resource.cursor())
	}
	return Listed{X402Version: x402.Version, Items: p.items, Pagination: result}
}

// Get returns one listing in any state, with the status of its origin check.
// It reads Postgres, so a seller sees a listing as soon as it is told the id.
func (s *Service) Get(ctx context.Context, id string) (Item, error) {
	listing, err := s.readListing(ctx, id)
	if err != nil {
		return Item{}, err
	}
	item := newItem(&listing, s.index.accepted)
	item.State, item.ContentWithheld, item.Souk.Check = listing.State, listing.ContentWithheld, listing.Check
	return *item, nil
}

func (s *Service) readListing(ctx context.Context, text string) (bazaar.Listing, error) {
	id, err := bazaar.ParseID(text)
	if err != nil {
		return bazaar.Listing{}, err
	}
	bounded, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	listing, err := bazaar.Get(bounded, s.db, id)
	if err == nil || errors.Is(err, bazaar.ErrNotFound) {
		return listing, err
	}
	if ctx.Err() == nil {
		slog.WarnContext(ctx, "cannot read a listing", "error", err)
	}
	return listing, errUnavailable
}
