package discovery

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/discovery/query"
	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/sdk/x402"
)

// maxUnranked is the most results of a query that has only constraints. The list route has no such limit.
const maxUnranked = 1000

// A resolvedSearch is a request with its filters, text, vector and cursor worked out.
type resolvedSearch struct {
	criteria
	text   string
	vector embedding.Vector
	isWord func(string) bool // nil without the model
	weak   bool
	seen   searchProgress
	limit  int
	// scope is the query and filters. A cursor is valid only with the same ones.
	scope string
}

// Search returns a page of the resources that fit a query, best first. Its refusals are *httpapi.Error.
func (s *Service) Search(ctx context.Context, r SearchRequest) (Found, error) {
	if err := r.validate(); err != nil {
		return Found{}, err
	}
	q := resolvedSearch{
		limit: min(cmp.Or(r.Limit, defaultSearchLimit), maxSearchLimit),
		weak:  r.Weak,
		scope: fmt.Sprintf("%q %q", strings.TrimSpace(r.Query), r.Filter),
	}
	var err error
	if q.seen, err = parseProgress(q.scope, r.Cursor, time.Now()); err != nil {
		return Found{}, err
	}
	q.seen.earlier += r.Offset
	if err := s.awaitCatalog(ctx); err != nil {
		return Found{}, err
	}
	waited, err := s.running.acquire(ctx)
	if err != nil {
		searchesCounter.WithLabelValues("shed", string(Overloaded)).Inc()
		return Found{}, err
	}
	defer s.running.release()

	words := query.Parse(r.Query, s.symbols)
	facts := SearchFacts{Method: FilterOnly}
	q.criteria = facts.constrain(criteriaOf(r.Filter), words)
	if words.Text != "" {
		facts.Method, facts.Degraded = s.prepareText(ctx, &q, words.Text, waited > degradeAfter)
	}
	searchesCounter.WithLabelValues(string(facts.Method), string(facts.Degraded)).Inc()
	return s.index.search(q, facts, time.Now()), nil
}

// constrain adds the constraints in a query's words to those that parameters left open, and notes what became of each.
func (f *SearchFacts) constrain(c criteria, words query.Query) criteria {
	// fill returns a filter's value: the parameter, or the words' value if the parameter was left open.
	fill := func(filter, parameter, value string) string {
		switch {
		case value == "" || strings.EqualFold(parameter, value):
		case parameter == "":
			f.Recognised = append(f.Recognised, filter+"="+value)
		default:
			f.Ignored = append(f.Ignored, Ignored{Filter: filter, Value: value, Reason: Overridden})
		}
		return cmp.Or(parameter, value)
	}
	c.Network = fill("network", c.Network, words.Network)
	c.Type = fill("type", c.Type, words.Type)
	c.Asset = fill("asset", c.Asset, words.Asset)
	fill("maxPrice", c.price.String(), words.MaxPrice.String())
	c.price = cmp.Or(c.price, words.MaxPrice)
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
	q.isWord = model.Knows
	q.text = s.index.respell(text, q.isWord)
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

func (ix *catalogIndex) search(q resolvedSearch, facts SearchFacts, now time.Time) Found {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	selected, order := ix.selection(q.criteria), ix.rank
	if facts.Method == FilterOnly {
		order = ix.orderByTrust
	}
	ranked, more := order(q, selected, q.seen.shown()+q.limit+1)
	unseen := q.seen.unseen(ranked)
	var p page
	for i, r := range unseen[:min(q.limit, len(unseen))] {
		if !p.add(r.resource, selected) {
			break
		}
		p.items[i].Souk.Match = r.match
	}
	facts.Revision = ix.revision
	found := Found{X402Version: x402.Version, Resources: p.items, PartialResults: facts.Degraded != "", Pagination: SearchPagination{Limit: len(p.items)}, Souk: facts}
	if len(p.items) < len(unseen) {
		found.Pagination.Cursor = new(q.seen.after(unseen[:len(p.items)]).cursor(q.scope, now))
	} else if more {
		found.PartialResults, found.Souk.Truncated = true, true
	}
	return found
}

// A result is a resource's place in a ranking.
type result struct {
	resource *resource
	match    Match
}

// rank returns the best resources, and whether more fit.
func (ix *catalogIndex) rank(q resolvedSearch, selected *selection, depth int) (ranked []result, more bool) {
	found := ix.ranker.Search(search.Query{
		Text: q.text, Vector: q.vector, IsWord: q.isWord, Fill: q.weak, Limit: min(depth, search.MaxResults), Among: selected.entrySlots,
		Compare: func(a, b uint32) int { return byTrustThenAge(ix.entries[a], ix.entries[b]) },
	})
	for _, hit := range found.Hits {
		r := result{ix.entries[hit.ID].resource, Weak}
		if hit.Strong {
			r.match = Strong
		}
		ranked = append(ranked, r)
	}
	return ranked, found.More
}

// orderByTrust is rank for a query with no text: most trusted first, and then in listing order.
func (ix *catalogIndex) orderByTrust(_ resolvedSearch, selected *selection, depth int) (ranked []result, more bool) {
	depth = min(depth, maxUnranked)
	byTrust, total := make([][]result, bazaar.DomainVerified.Rank()+1), len(selected.firstOffers)
	for _, first := range selected.firstOffers {
		if e := ix.entries[ix.offers[first].entry]; len(byTrust[e.trust]) < depth {
			byTrust[e.trust] = append(byTrust[e.trust], result{e.resource, Strong})
		}
	}
	slices.Reverse(byTrust)
	return slices.Concat(byTrust...)[:min(total, depth)], total > depth
}
