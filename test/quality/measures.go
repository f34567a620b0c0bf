package main

import (
	"maps"
	"math"
	"slices"
)

// A comparison is every ranker's run on one set.
type comparison struct {
	set
	baseline, lexical, hybrid, tiny run
}

// ndcg is nDCG@10 with linear gain. The ideal ranking is built from all judged listings.
func ndcg(ranking []uint32, grades map[uint32]int) float64 {
	ideal := slices.Sorted(maps.Values(grades))
	slices.Reverse(ideal)
	gains := make([]int, len(ranking))
	for i, id := range ranking {
		gains[i] = grades[id]
	}
	return discounted(gains) / discounted(ideal)
}

func discounted(gains []int) (sum float64) {
	for i, gain := range gains[:min(len(gains), 10)] {
		sum += float64(gain) / math.Log2(float64(i+2))
	}
	return sum
}

// scores returns a run's nDCG@10 on each question.
func (s set) scores(r run) []float64 {
	scores := make([]float64, len(r.Answers))
	for i, a := range r.Answers {
		scores[i] = ndcg(a.Ranking, s.questions[i].grades)
	}
	return scores
}

// gains returns how far Souk is above the baseline on each question.
func (c comparison) gains() []float64 {
	gains := c.scores(c.hybrid)
	for i, score := range c.scores(c.baseline) {
		gains[i] -= score
	}
	return gains
}

// filledScore is Souk's mean nDCG@10 with weak=true.
func (c comparison) filledScore() (score float64) {
	for i, a := range c.hybrid.Answers {
		score += ndcg(a.filled, c.questions[i].grades)
	}
	return score / float64(len(c.questions))
}

// emptyShare is the share of answerable questions that found nothing without weak=true.
func (r run) emptyShare() float64 {
	return share(r.Answers, func(a answer) bool { return len(a.Ranking) == 0 })
}

// labelShares judges the labels on the held-out queries. It returns the share of off-topic
// queries with no strong result, and the share of right top results that are strong.
func (r run) labelShares() (offTopicWeak, rightStrong float64) {
	offTopic := slices.DeleteFunc(slices.Clone(r.offTopic), func(a answer) bool { return !a.heldOut })
	right := slices.DeleteFunc(slices.Clone(r.Answers), func(a answer) bool { return !a.heldOut || !a.right })
	isStrong := func(a answer) bool { return a.strong }
	return 1 - share(offTopic, isStrong), share(right, isStrong)
}

func share(answers []answer, counts func(answer) bool) float64 {
	return average(answers, func(a answer) float64 {
		if counts(a) {
			return 1
		}
		return 0
	})
}

func average[T any](items []T, value func(T) float64) (sum float64) {
	for _, item := range items {
		sum += value(item)
	}
	return sum / float64(len(items))
}

func mean(values []float64) float64 {
	return average(values, func(value float64) float64 { return value })
}

// varianceOfMean is the square of a sample's standard error.
func varianceOfMean(values []float64) float64 {
	centre := mean(values)
	return average(values, func(value float64) float64 { return (value - centre) * (value - centre) }) / float64(len(values)-1)
}

// half returns every other value, from the first (0) or the second (1).
func half(values []float64, which int) (kept []float64) {
	for i := which; i < len(values); i += 2 {
		kept = append(kept, values[i])
	}
	return kept
}
