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
	// Limit is the most hits wanted, at most MaxResults. The hits for a smaller
	// limit are the first of those for a larger one.
	Limit int
}

// A Result is a ranking. It has no hits when nothing fits the query.
type Result struct {
	Hits []Hit
	// More is true when further documents fit, past the limit.
	More bool
	// Confidence is how far the best allowed document scores above the
	// threshold for an answer. There are hits only if it is not negative.
	Confidence float32
}

// A Hit is one document of a ranking. Scores compare only within a ranking.
type Hit struct {
	ID    uint32
	Score float32
}

// Search ranks the allowed documents that fit a query, best first.
func (ix *Index) Search(query Query) Result {
	s, _ := ix.scratch.Get().(*scratch)
	defer ix.scratch.Put(s)

	if ix.matchWords(s, query.Text) == 0 {
		return Result{Confidence: -1}
	}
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
	all := ix.fuse(s, query.Among)
	threshold := answerThreshold(s.semantic(), all.documents)
	confidence := all.best - threshold
	if all.anyComplete {
		confidence = max(confidence, 0)
	}
	if confidence < 0 {
		return Result{Confidence: confidence}
	}
	limit := min(max(query.Limit, 0), MaxResults)
	hits := ix.choose(s, query, minScoreShown(s.semantic(), all.best, threshold), limit+1)
	return Result{Hits: hits[:min(len(hits), limit)], More: len(hits) > limit, Confidence: confidence}
}

// choose walks the documents from the top, until it is certain which are best after their penalties.
func (ix *Index) choose(s *scratch, query Query, least float32, count int) (hits []Hit) {
	diversifier := diversifier{groups: map[seller]*group{}}
	skipped := func(hit Hit) bool { return diversifier.skips(&ix.documents[hit.ID]) }
	for candidate := range s.bestFirst(query, least, skipped) {
		// Penalties only lower a score, so nothing from here on can enter a full ranking.
		if len(hits) == count && candidate.Score <= hits[count-1].Score {
			break
		}
		candidate.Score -= diversifier.admit(&ix.documents[candidate.ID])
		// A hit goes after those that it ties with.
		at := sort.Search(len(hits), func(i int) bool { return hits[i].Score < candidate.Score })
		hits = slices.Insert(hits, at, candidate)[:min(len(hits)+1, count)]
	}
	return hits
}
