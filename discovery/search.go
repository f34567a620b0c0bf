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

// maxUnranked is how deep a query with only constraints goes. Listing goes further.
const maxUnranked = 1000

// Search returns a page of the resources that fit a query, best first. Its refusals are *httpapi.Error.
func (s *Service) Search(ctx context.Context, r SearchRequest) (Found, error) {
	return decodePage[Found](s.searchPage(ctx, r))
}

// An inquiry is a search as the mirror runs it.
type inquiry struct {
	criteria
	text   string
	vector embedding.Vector
	seen   progress
	limit  int
	// scope is what a cursor is bound to.
	scope string
}

func (s *Service) searchPage(ctx context.Context, r SearchRequest) (*page, error) {
	if err := r.validate(); err != nil {
		return nil, err
	}
	q := inquiry{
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
	turn, err := s.gate.enter(ctx)
	if err != nil {
		searchesCounter.WithLabelValues("shed", string(Overloaded)).Inc()
		return nil, err
	}
	defer turn.leave()

	words := query.Parse(r.Query, s.symbols)
	facts := SearchFacts{Method: FilterOnly}
	q.criteria = facts.constrain(criteriaOf(r.Filter), words)
	if words.Text != "" {
		facts.Method, facts.Degraded = s.understand(ctx, &q, words.Text, turn.crowded)
	}
	searchesCounter.WithLabelValues(string(facts.Method), string(facts.Degraded)).Inc()
	p := newPage("resources")
	return p, p.finish(s.mirror.search(p, q, facts, time.Now()))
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

// understand sets the inquiry's text and, if the model can be had, its vector.
func (s *Service) understand(ctx context.Context, q *inquiry, text string, crowded bool) (Method, Degradation) {
	model, why := s.vectors.model()
	if model == nil {
		q.text = s.mirror.respell(text, nil)
		return Lexical, why
	}
	q.text = s.mirror.respell(text, model.Knows)
	var remembered bool
	if q.vector, remembered = s.vectors.queries.Get(q.text); !remembered {
		if crowded {
			return Lexical, Overloaded
		}
		var err error
		if q.vector, err = model.Embed(q.text); err != nil {
			slog.ErrorContext(ctx, "cannot embed a query", "error", err)
			return Lexical, ModelUnavailable
		}
		s.vectors.queries.Add(q.text, q.vector)
	}
	// One batch is a moment's work, and no different from a change still on its way.
	if s.mirror.lackingVectors() > embedBatch {
		return Hybrid, Indexing
	}
	return Hybrid, ""
}

func (m *mirror) respell(text string, isWord func(string) bool) string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.index.Respell(text, isWord)
}

func (m *mirror) search(p *page, q inquiry, facts SearchFacts, now time.Time) SearchOutcome {
	m.mu.RLock()
	defer m.mu.RUnlock()
	selected, order := m.selection(q.criteria), m.rank
	if facts.Method == FilterOnly {
		order = m.orderByStanding
	}
	ranked, more := order(q, selected, q.seen.shown()+q.limit+1)
	unseen := q.seen.unseen(ranked)
	for _, e := range unseen[:min(q.limit, len(unseen))] {
		if !p.add(e.resource, selected.admits) {
			break
		}
	}
	facts.Revision = m.revision
	outcome := SearchOutcome{PartialResults: facts.Degraded != "", Pagination: SearchPagination{Limit: p.items}, Souk: facts}
	if p.items < len(unseen) {
		outcome.Pagination.Cursor = new(q.seen.after(unseen[:p.items]).cursor(q.scope, now))
	} else if more {
		outcome.PartialResults, outcome.Souk.Truncated = true, true
	}
	return outcome
}

// rank returns the best entries, one for each resource, and whether more fit.
func (m *mirror) rank(q inquiry, selected *selection, depth int) (ranked []*entry, more bool) {
	entries := m.entries.values
	result := m.index.Search(search.Query{
		Text: q.text, Vector: q.vector, Limit: min(depth, search.MaxResults), Among: selected.leaders(),
		Compare: func(a, b uint32) int { return byStanding(entries[a], entries[b]) },
	})
	for _, hit := range result.Hits {
		ranked = append(ranked, entries[hit.ID])
	}
	return ranked, result.More
}

// orderByStanding is rank for a query with no text: most trusted first, and then in listing order.
func (m *mirror) orderByStanding(_ inquiry, selected *selection, depth int) (ranked []*entry, more bool) {
	depth = min(depth, maxUnranked)
	byTrust, total := make([][]*entry, len(trusts)), len(selected.leads)
	for _, lead := range selected.leads {
		o := &m.offers[lead]
		if peers := &byTrust[m.terms.values[o.terms].trust]; len(*peers) < depth {
			*peers = append(*peers, m.entries.values[o.entry])
		}
	}
	slices.Reverse(byTrust)
	return slices.Concat(byTrust...)[:min(total, depth)], total > depth
}
