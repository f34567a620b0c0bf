package search

import (
	"math"
	"slices"
)

// A score is a cosine plus a share for matching words. These figures belong to
// the model that package embedding loads; docs/ranking.md explains them.
const (
	// lexicalWeight is what the words add, against the cosine.
	lexicalWeight = 0.25

	// unrelated is a low cosine for two texts with nothing in common. Lower
	// cosines carry no more information, and are raised to it.
	unrelated = 0.45
	// related is the cosine assumed for a document that has every word of the
	// query, when the query or the document has no vector.
	related = 0.7
	// lowestScore is the floor under the stuffing penalty.
	lowestScore = unrelated / 2

	// typicalCatalog is the size of catalog that the figures were chosen for.
	typicalCatalog = 200
)

// scratch holds one search's working values, by document id.
type scratch struct {
	cosines    []float32
	matches    []match
	scores     []float32
	candidates hitHeap
}

// A match is how well a document's words meet the query's.
type match struct {
	strength float32 // BM25F, divided by the length of the query's vector of weights
	coverage float32 // the share of the query's weight that the document has
}

// matchWords fills s.matches.
func (ix *Index) matchWords(s *scratch, words []string) {
	stems := make([]string, len(words))
	for i, word := range words {
		stems[i] = stem(word)
	}
	slices.Sort(stems)
	stems = slices.Compact(stems)

	weights, squares := make([]float64, len(stems)), 0.0
	for i, stem := range stems {
		weights[i] = ix.idf(len(ix.lexicon.find(stem).postings))
		squares += float64(weights[i] * weights[i])
	}
	s.matches = resized(s.matches, len(ix.documents))
	clear(s.matches)
	for i, stem := range stems {
		weight := float32(weights[i] / math.Sqrt(squares))
		share := float32(weight * weight)
		for _, p := range ix.lexicon.find(stem).postings {
			m := &s.matches[p.id()]
			m.strength += float32(weight * p.impact())
			m.coverage += share
		}
	}
}

// idf is BM25's inverse document frequency. A small catalog says little
// about which words are common, so it is counted as part of a larger one.
func (ix *Index) idf(documents int) float64 {
	return math.Log(float64(max(ix.count, typicalCatalog)+1) / (float64(documents) + 0.5))
}

// totals sums up the documents that a search may show.
type totals struct {
	documents   int
	best        float32
	anyComplete bool
}

// fuse scores the documents of a set.
func (ix *Index) fuse(s *scratch, among Set) (all totals) {
	s.scores = resized(s.scores, len(ix.statuses))
	for id := range among.below(len(ix.statuses)) {
		status, m := ix.statuses[id], s.matches[id]
		if status.present {
			all.documents++
		}
		var cosine float32
		switch {
		case status.embedded && s.semantic():
			cosine = s.cosines[id]
		case m.coverage > 0:
			cosine = unrelated + float32((related-unrelated)*m.coverage)
		default:
			s.scores[id] = 0
			continue
		}
		score := max(cosine, unrelated) + float32(lexicalWeight*m.strength)
		score = max(score-float32(0.01*float32(status.stuffing)), lowestScore)
		s.scores[id], all.best, all.anyComplete = score, max(all.best, score), all.anyComplete || m.complete()
	}
	return all
}

func (s *scratch) semantic() bool { return len(s.cosines) > 0 }

// complete reports whether a document has every word of the query.
func (m match) complete() bool { return m.coverage > 0.999 }

// resized returns a slice of the given length without clearing its contents.
func resized[T any](buffer []T, length int) []T { return slices.Grow(buffer[:0], length)[:length] }
