package search

import (
	"cmp"
	"math"
	"slices"

	"github.com/souk402/souk/internal/embedding"
)

const (
	// MaxResults is how deep a ranking goes.
	MaxResults = 200

	// maxCandidates bounds the work of looking past one seller's near-copies.
	maxCandidates = 5000
)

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

// A Set holds ids, a bit for each.
type Set []uint64

const setWord = 64

// NewSet returns an empty set with room for the ids below limit.
func NewSet(limit int) Set { return make(Set, limit/setWord+1) }

// Add puts an id in the set.
func (s Set) Add(id uint32) { s[id/setWord] |= 1 << (id % setWord) }

// A Result is a ranking. It has no hits when nothing fits the query.
type Result struct {
	Hits []Hit
	// More is true when further documents fit, past the limit.
	More bool
	// Confidence is how far the best allowed document is above the least that
	// counts as an answer. There are hits only if it is not negative.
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
	if query.Vector != nil && mostlyLatin(query.Text) {
		s.cosines = ix.vectors.Cosines(s.cosines, query.Vector, query.Among)
	}
	if query.Compare == nil {
		query.Compare = cmp.Compare[uint32]
	}
	return ix.choose(s, query)
}

// choose walks the scored documents from the top, until the ranking is settled.
func (ix *Index) choose(s *scratch, query Query) Result {
	limit := min(max(query.Limit, 0), MaxResults)
	confidence, best, seen := float32(-1), float32(0), 0
	bar, crowd := ix.answerBar(s.semantic()), crowd{}
	least := min(bar, minShown)
	var hits []Hit
	for candidate := range ix.bestFirst(s, query, least) {
		best, confidence = max(best, candidate.Score), max(confidence, candidate.Score-bar)
		if s.complete(candidate.ID) {
			confidence = max(confidence, 0)
		}
		// Penalties only lower a score, so nothing from here on can enter a full ranking.
		full := len(hits) > limit && candidate.Score <= hits[limit].Score
		if seen++; seen > maxCandidates || (full && confidence >= 0) {
			break
		}
		if !s.worthShowing(candidate, best, least) {
			continue
		}
		if penalty, ok := crowd.admit(&ix.documents[candidate.ID]); ok {
			hits = insert(hits, Hit{ID: candidate.ID, Score: candidate.Score - penalty}, limit+1)
		}
	}
	if confidence < 0 {
		return Result{Confidence: confidence}
	}
	return Result{Hits: hits[:min(len(hits), limit)], More: len(hits) > limit, Confidence: confidence}
}

// insert keeps the best hits in order. A hit goes after those that it ties with.
func insert(hits []Hit, hit Hit, keep int) []Hit {
	at := len(hits)
	for at > 0 && hits[at-1].Score < hit.Score {
		at--
	}
	hits = slices.Insert(hits, at, hit)
	return hits[:min(len(hits), keep)]
}
