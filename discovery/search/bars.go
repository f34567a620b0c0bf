package search

import "math"

// A risingBar is a score to reach that depends on how many documents are searched: the more there
// are, the higher the luckiest unrelated one scores. It rises from single, for one document, to typical at
// typicalCatalog, and then by risePerDecade with each factor of ten.
type risingBar struct{ single, typical float64 }

const risePerDecade = 0.008

func (b risingBar) at(documents int) float32 {
	decades := math.Log10(float64(max(documents, 1)) / typicalCatalog)
	if decades < 0 {
		return float32(b.typical + (b.typical-b.single)*decades/math.Log10(typicalCatalog))
	}
	return float32(b.typical + risePerDecade*decades)
}

// These figures belong to the model that package embedding loads; docs/ranking.md explains them.
var (
	// strongBar is what a strong match reaches. It stops nineteen off-topic queries in twenty.
	strongBar = risingBar{single: 0.6, typical: 0.695}
	// answerBar is what the best document must reach for weak ones to be shown unasked. It stops under 5% of answerable queries.
	answerBar = risingBar{single: 0.54, typical: 0.63}
)

const (
	// strongLexicalWeight replaces lexicalWeight when a match is judged. One shared
	// word is good for ordering documents, but poor evidence that any of them fits.
	strongLexicalWeight = 0.1

	// With no cosine, these replace the rising bars.
	lexicalStrongBar, lexicalAnswerBar = 0.6, 0.5

	// A document is near the best if it scores within maxGap of it. That bar stays
	// between minNear and alwaysNear, so no high score can hide a good match.
	maxGap     = 0.22
	minNear    = 0.58
	alwaysNear = 0.66

	never = math.MaxFloat32
)

// bars are the scores that decide which documents one search shows, and how it labels them.
type bars struct {
	// strong and weak are the least scores of such hits.
	strong, weak float32
	// near is the least score that is worth showing beside the best. No strong hit is below it.
	near float32
	// named is set if the query has a name or a code. The model knows nothing of those, so words alone can make a strong match.
	named bool
}

func (ix *Index) barsFor(s *scratch, query Query, typed []string, all totals) bars {
	b := bars{strong: never, weak: never, near: lowestScore}
	var strong, answer float32 = lexicalStrongBar, lexicalAnswerBar
	if s.semantic() {
		strong, answer = strongBar.at(all.documents), answerBar.at(all.documents)
		b.near = min(max(all.best-maxGap, min(answer, minNear)), alwaysNear)
	}
	// Whatever outscores a strong match is strong too, so that labels do not change the order.
	for id := range query.Among.below(len(s.scores)) {
		if score := s.scores[id]; score >= b.near && score-float32((lexicalWeight-strongLexicalWeight)*s.matches[id].strength) >= strong {
			b.strong = min(b.strong, score)
		}
	}
	unknown, listed := 0, false
	for _, word := range typed {
		if query.IsWord != nil && !query.IsWord(word) {
			unknown++
		}
		listed = listed || len(ix.lexicon.find(stem(word)).postings) > 0
	}
	b.named = unknown > 0
	switch {
	case !listed && 2*unknown > len(typed):
		// Probably gibberish, which the model places fairly near to everything.
	case query.Fill:
		b.weak = lowestScore
	case all.best >= answer || all.anyComplete:
		b.weak = b.near
	}
	return b
}

// judge says whether a document is shown, and whether it is a strong match. One that has every word of the query is always shown.
func (b bars) judge(score float32, m match) (shown, strong bool) {
	strong = score >= b.strong || b.named && m.complete() && score >= b.near
	return strong || score >= b.weak || m.complete(), strong
}
