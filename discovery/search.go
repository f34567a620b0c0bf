package discovery

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/souk402/souk/discovery/query"
	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/platform/embedding"
)

// maxUnranked is the most results of a query that has only constraints. The list route has no such limit.
const maxUnranked = 1000

// Search returns a page of the resources that fit a query, best first. Its refusals are *httpapi.Error.
func (s *Service) Search(ctx context.Context, r SearchRequest) (Found, error) {
	return decodePage[Found](s.searchPage(ctx, r))
}

// A resolvedSearch is a request with its filters, text, vector and cursor worked out.
type resolvedSearch struct {
	criteria
	text   string
	vector embedding.Vector
	seen   progress
	limit  int
	// scope is the query and filters. A cursor is valid only with the same ones.
	scope string
}

func (s *Service) searchPage(ctx context.Context, r SearchRequest) (*page, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	q := resolvedSearch{
		limit: min(cmp.Or(r.Limit, defaultSearchLimit), maxSearchLimit),
		scope: fmt.Sprintf("%q %q", strings.TrimSpace(r.Query), r.Filter),
	}
	var err error
	if q.seen, err = parseProgress(q.scope, r.Cursor, time.Now()); err != nil {
		return nil, err
	}
	q.seen.earlier += r.Offset
	if err := s.awaitCatalog(ctx); err != nil {
		return nil, err
	}
	waited, err := s.running.acquire(ctx)
	if err != nil {
		searchesCounter.WithLabelValues("shed", string(Overloaded)).Inc()
		return nil, err
	}
	defer s.running.release()

	words := query.Parse(r.Query, s.symbols)
	facts := SearchFacts{Method: FilterOnly}
	q.criteria = facts.constrain(criteriaOf(r.Filter), words)
	if words.Text != "" {
		facts.Method, facts.Degraded = s.prepareText(ctx, &q, words.Text, waited > degradeAfter)
	}
	searchesCounter.WithLabelValues(string(facts.Method), string(facts.Degraded)).Inc()
	p := newPage("resources")
	return p, p.finish(s.index.search(p, q, facts, time.Now()))
}

// constrain adds the constraints in a query's words to those that parameters left open, and notes what became of each.
func (f *SearchFacts) constrain(c criteria, words query.Query) criteria {
	// applies reports whether the words' value fills a filter that the parameter left open.
	applies := func(filter, parameter, value string) bool {
		switch {
		case value == "" || strings.EqualFold(parameter, value):
		case parameter == "":
			f.Recognised = append(f.Recognised, filter+"="+value)
			return true
		default:
			f.Ignored = append(f.Ignored, Ignored{Filter: filter, Value: value, Reason: Overridden})
		}
		return false
	}
	if applies("network", c.Network, words.Network) {
		c.Network = words.Network
	}
	if applies("type", c.Type, words.Type) {
		c.Type = words.Type
	}
	if applies("asset", c.Asset, words.Asset) {
		c.Asset = words.Asset
	}
	if applies("maxPrice", c.price.String(), words.MaxPrice.String()) {
		c.price = words.MaxPrice
	}
	if words.NoCurrency != "" {
		f.Ignored = append(f.Ignored, Ignored{Filter: "maxPrice", Value: words.NoCurrency, Reason: NoCurrency})
	}
	return c
}

// prepareText sets the text, with typing mistakes corrected, and the vector if the model is available.
func (s *Service) prepareText(ctx context.Context, q *resolvedSearch, text string, overloaded bool) (Method, Degradation) {
	model, why := s.embedder.model()
	if model == nil {
		q.text = s.index.respell(text, nil)
		return Lexical, why
	}
	q.text = s.index.respell(text, model.Knows)
	var cached bool
	if q.vector, cached = s.embedder.queries.Get(q.text); !cached {
		if overloaded {
			return Lexical, Overloaded
		}
		var err error
		if q.vector, err = model.Embed(q.text); err != nil {
			slog.ErrorContext(ctx, "cannot embed a query", "error", err)
			return Lexical, ModelUnavailable
		}
		s.embedder.queries.Add(q.text, q.vector)
	}
	// A backlog of one batch is gone in a moment, so it does not count as degraded.
	if s.index.lackingVectors() > embedBatch {
		return Hybrid, Indexing
	}
	return Hybrid, ""
}

func (ix *catalogIndex) respell(text string, isWord func(string) bool) string {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	return ix.ranker.Respell(text, isWord)
}

func (ix *catalogIndex) search(p *page, q resolvedSearch, facts SearchFacts, now time.Time) SearchOutcome {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	selected, order := ix.selection(q.criteria), ix.rank
	if facts.Method == FilterOnly {
		order = ix.orderByTrust
	}
	ranked, more := order(q, selected, q.seen.shown()+q.limit+1)
	unseen := q.seen.unseen(ranked)
	for _, e := range unseen[:min(q.limit, len(unseen))] {
		if !p.add(e.resource, selected.matches) {
			break
		}
	}
	facts.Revision = ix.revision
	outcome := SearchOutcome{PartialResults: facts.Degraded != "", Pagination: SearchPagination{Limit: p.items}, Souk: facts}
	if p.items < len(unseen) {
		outcome.Pagination.Cursor = new(q.seen.after(unseen[:p.items]).cursor(q.scope, now))
	} else if more {
		outcome.PartialResults, outcome.Souk.Truncated = true, true
	}
	return outcome
}

// rank returns the best entries, one for each resource, and whether more fit.
func (ix *catalogIndex) rank(q resolvedSearch, selected *selection, depth int) (ranked []*entry, more bool) {
	entries := ix.entries.values
	result := ix.ranker.Search(search.Query{
		Text: q.text, Vector: q.vector, Limit: min(depth, search.MaxResults), Among: selected.entrySlots(),
		Compare: func(a, b uint32) int { return byTrustThenAge(entries[a], entries[b]) },
	})
	for _, hit := range result.Hits {
		ranked = append(ranked, entries[hit.ID])
	}
	return ranked, result.More
}

// orderByTrust is rank for a query with no text: most trusted first, and then in listing order.
func (ix *catalogIndex) orderByTrust(_ resolvedSearch, selected *selection, depth int) (ranked []*entry, more bool) {
	depth = min(depth, maxUnranked)
	byTrust, total := make([][]*entry, len(trusts)), len(selected.firstOffers)
	for _, first := range selected.firstOffers {
		o := &ix.offers[first]
		if peers := &byTrust[ix.terms.values[o.terms].trust]; len(*peers) < depth {
			*peers = append(*peers, ix.entries.values[o.entry])
		}
	}
	slices.Reverse(byTrust)
	return slices.Concat(byTrust...)[:min(total, depth)], total > depth
}
