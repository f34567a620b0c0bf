package search

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/souk402/souk/internal/platform/embedding"
)

// MaxResults is how deep a ranking goes.
const MaxResults = 200

// A Query asks for the documents that fit a text.
type Query struct {
	// Text is what is wanted, after Respell.
	Text string
	// Vector is the embedding of Text. Without it, only words are matched.
	Vector embedding.Vector
	// Among is a hard filter. Nil allows every document.
	Among Set
	// Compare orders documents with equal scores. It must be a total order
	// that every replica agrees on. Nil orders by id.
	Compare func(a, b uint32) int
	// IsWord tells words from names, codes and gibberish. With nil, everything is a word.
	IsWord func(string) bool
	// Fill asks for hits up to the limit, however little they fit. Gibberish still has none.
	Fill bool
	// Limit is the most hits wanted, at most MaxResults. The hits for a smaller
	// limit are the first of those for a larger one.
	Limit int
}

// A Result is a ranking: strong hits and then weak ones, each best first.
type Result struct {
	Hits []Hit
	// More is true when there are further hits, past the limit.
	More bool
}

// A Hit is one document of a ranking. Scores compare only within a ranking.
type Hit struct {
	ID    uint32
	Score float32
	// Strong means that the document fits better than an unrelated one is likely to by chance.
	Strong bool
}

// outranks reports whether a hit comes before another, and does not merely tie with it.
func (h Hit) outranks(other Hit) bool {
	if h.Strong != other.Strong {
		return h.Strong
	}
	return h.Score > other.Score
}

// Search ranks the allowed documents that fit a query.
func (ix *Index) Search(query Query) Result {
	s, _ := ix.scratch.Get().(*scratch)
	defer ix.scratch.Put(s)

	typed := words(query.Text)
	if len(typed) == 0 {
		return Result{}
	}
	ix.matchWords(s, typed)
	if query.Among == nil {
		query.Among = slices.Repeat(Set{math.MaxUint64}, len(ix.documents)/setWord+1)
	}
	s.cosines = s.cosines[:0]
	if query.Vector != nil && ix.embedded > 0 && mostlyLatin(query.Text) {
		s.cosines = ix.vectors.Cosines(s.cosines, query.Vector, query.Among)
	}
	if query.Compare == nil {
		query.Compare = cmp.Compare[uint32]
	}
	bars := ix.barsFor(s, query, typed, ix.fuse(s, query.Among))
	limit := min(max(query.Limit, 0), MaxResults)
	hits := ix.choose(s, query, bars, limit+1)
	return Result{Hits: hits[:min(len(hits), limit)], More: len(hits) > limit}
}

// choose walks the documents from the top, until it is certain which are best after their penalties.
func (ix *Index) choose(s *scratch, query Query, bars bars, count int) (hits []Hit) {
	diversifier := diversifier{groups: map[seller]*group{}}
	skipped := func(hit Hit) bool { return diversifier.skips(&ix.documents[hit.ID]) }
	for candidate := range s.bestFirst(query, bars, skipped) {
		// Penalties only lower a hit, so nothing from here on can enter a full ranking.
		if len(hits) == count && !candidate.outranks(hits[count-1]) {
			break
		}
		if penalty := diversifier.admit(&ix.documents[candidate.ID]); penalty > 0 {
			// Or one seller's flood of strong matches would bury everyone's weak ones.
			candidate.Score -= penalty
			candidate.Strong = candidate.Strong && candidate.Score >= bars.near
		}
		// A hit goes after those that it ties with.
		at := sort.Search(len(hits), func(i int) bool { return candidate.outranks(hits[i]) })
		hits = slices.Insert(hits, at, candidate)[:min(len(hits)+1, count)]
	}
	return hits
}
