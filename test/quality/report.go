package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/souk402/souk/test/harness"
)

// pool joins the sets into one, for the measures that count every query alike.
func pool(comparisons []comparison) comparison {
	all := comparison{set: set{name: "all queries"}}
	add := func(total *run, r run) {
		total.Answers, total.offTopic = append(total.Answers, r.Answers...), append(total.offTopic, r.offTopic...)
		total.DocumentSeconds += r.DocumentSeconds
		total.QuerySeconds += r.QuerySeconds
	}
	for _, c := range comparisons {
		all.documents = append(all.documents, c.documents...)
		add(&all.baseline, c.baseline)
		add(&all.lexical, c.lexical)
		add(&all.hybrid, c.hybrid)
		add(&all.tiny, c.tiny)
	}
	return all
}

func header(title string, columns ...string) {
	fmt.Printf("\n%s\n", title)
	harness.Table(columns...)
}

func printRanking(comparisons []comparison) {
	header("nDCG@10. An empty answer scores 0, and ± is a 95% interval.",
		"Set", "Queries", "Baseline", "Souk", "Gain", "Gain on each half", "Souk, weak=true", "Souk, words alone")
	row := func(name string, group []comparison) {
		queries := 0
		for _, c := range group {
			queries += len(c.questions)
		}
		over := func(values func(comparison) []float64) float64 {
			return average(group, func(c comparison) float64 { return mean(values(c)) })
		}
		variance := average(group, func(c comparison) float64 { return varianceOfMean(c.gains()) }) / float64(len(group))
		fmt.Printf("| %s | %d | %.3f | %.3f | %+.3f ± %.3f | %+.3f, %+.3f | %.3f | %.3f |\n", name, queries,
			over(func(c comparison) []float64 { return c.scores(c.baseline) }),
			over(func(c comparison) []float64 { return c.scores(c.hybrid) }),
			over(comparison.gains), 1.96*math.Sqrt(variance),
			over(func(c comparison) []float64 { return half(c.gains(), 0) }),
			over(func(c comparison) []float64 { return half(c.gains(), 1) }),
			average(group, comparison.filledScore),
			over(func(c comparison) []float64 { return c.scores(c.lexical) }))
	}
	for i, c := range comparisons {
		row(c.name, comparisons[i:i+1])
	}
	row("mean of sets", comparisons)
}

func percentages(first, second float64) string {
	return fmt.Sprintf("%.1f%% / %.1f%%", 100*first, 100*second)
}

func printLabels(comparisons []comparison) {
	header("On held-out queries: off-topic with no strong result / right top results that are strong.",
		"Set", "Souk", "Souk, words alone", "Souk, five listings")
	for _, c := range comparisons {
		fmt.Printf("| %s | %s | %s | %s |\n", c.name,
			percentages(c.hybrid.labelShares()), percentages(c.lexical.labelShares()), percentages(c.tiny.labelShares()))
	}
}

func printRates(all comparison) {
	header("Texts per second of one core, one at a time. The baseline only embeds them; Souk also searches or indexes.", "Texts", "Baseline", "Souk", "Ratio")
	row := func(name string, count int, baseline, souk float64) {
		fmt.Printf("| %d %s | %.0f | %.0f | %.1f |\n", count, name, float64(count)/baseline, float64(count)/souk, baseline/souk)
	}
	row("queries", len(all.hybrid.Answers), all.baseline.QuerySeconds, all.hybrid.QuerySeconds)
	row("listings", len(all.documents), all.baseline.DocumentSeconds, all.hybrid.DocumentSeconds)
}

func printTargets(comparisons []comparison, all comparison) {
	worst := math.Inf(1)
	for _, c := range comparisons {
		worst = min(worst, mean(c.gains()))
	}
	harness.AtLeast("Mean gain in nDCG@10", average(comparisons, func(c comparison) float64 { return mean(c.gains()) }), 0.03)
	harness.AtLeast("Gain in nDCG@10 on the worst set", worst, -0.02)
	println(average(comparisons, comparison.filledScore))
	harness.AtLeast("Mean nDCG@10 with weak=true", average(comparisons, comparison.filledScore), 0.715)
	offTopicWeak, rightStrong := all.hybrid.labelShares()
	harness.AtLeast("Off-topic queries with no strong result, %", 100*offTopicWeak, 90)
	harness.AtLeast("Right top results that are strong, %", 100*rightStrong, 80)
	harness.AtMost("Answerable queries that come back empty without weak=true, %", 100*all.hybrid.emptyShare(), 5)
	harness.AtMost("The same among five listings, %", 100*all.tiny.emptyShare(), 5)
	harness.AtLeast("New queries a second, over the baseline's", all.baseline.QuerySeconds/all.hybrid.QuerySeconds, 2)
}

// writeRuns saves the rankings as TREC runs, for any other scorer.
func writeRuns(dir string, c comparison) error {
	for ranker, r := range map[string]run{"baseline": c.baseline, "souk": c.hybrid} {
		var lines []byte
		for i, a := range r.Answers {
			for place, id := range a.Ranking {
				lines = fmt.Appendf(lines, "%s Q0 %s %d %d %s\n", c.questions[i].id, c.ids[id], place+1, depth-place, ranker)
			}
		}
		if err := os.WriteFile(filepath.Join(dir, c.name+"-"+ranker+".txt"), lines, 0o600); err != nil {
			return err
		}
	}
	return nil
}
