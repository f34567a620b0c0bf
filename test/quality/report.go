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
		total.Answers = append(total.Answers, r.Answers...)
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
		"Set", "Queries", "Baseline", "Souk", "Gain", "Gain on each half", "Souk, words alone")
	row := func(name string, group []comparison) {
		queries := 0
		for _, c := range group {
			queries += len(c.questions)
		}
		over := func(values func(comparison) []float64) float64 {
			return average(group, func(c comparison) float64 { return mean(values(c)) })
		}
		variance := average(group, func(c comparison) float64 { return varianceOfMean(c.gains()) }) / float64(len(group))
		fmt.Printf("| %s | %d | %.3f | %.3f | %+.3f ± %.3f | %+.3f, %+.3f | %.3f |\n", name, queries,
			over(func(c comparison) []float64 { return c.scores(c.baseline) }),
			over(func(c comparison) []float64 { return c.scores(c.hybrid) }),
			over(comparison.gains), 1.96*math.Sqrt(variance),
			over(func(c comparison) []float64 { return half(c.gains(), 0) }),
			over(func(c comparison) []float64 { return half(c.gains(), 1) }),
			over(func(c comparison) []float64 { return c.scores(c.lexical) }))
	}
	for i, c := range comparisons {
		row(c.name, comparisons[i:i+1])
	}
	row("mean of sets", comparisons)
}

func percentages(answerable, unanswerable float64) string {
	return fmt.Sprintf("%.1f%% / %.1f%%", 100*answerable, 100*unanswerable)
}

func printEmptiness(comparisons []comparison) {
	header("Empty answers: answerable / unanswerable (the same queries with their relevant listings removed).",
		"Set", "Baseline", "Souk", "Souk, words alone", "Souk, five listings")
	for _, c := range comparisons {
		fmt.Printf("| %s | %s | %s | %s | %s |\n", c.name, percentages(emptyShares(c.baseline.Answers)),
			percentages(emptyShares(c.hybrid.Answers)), percentages(emptyShares(c.lexical.Answers)), percentages(emptyShares(c.tiny.Answers)))
	}

	columns := []string{"Threshold"}
	for _, c := range comparisons {
		columns = append(columns, c.name)
	}
	header("The same for Souk as its threshold moves.", columns...)
	for _, shift := range []float32{-0.02, 0, 0.02, 0.05, 0.1, 0.15, 0.2} {
		fmt.Printf("| %+.2f |", shift)
		for _, c := range comparisons {
			fmt.Printf(" %s |", percentages(emptySharesAt(c.hybrid.Answers, shift)))
		}
		fmt.Println()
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
	answerable, unanswerable := emptyShares(all.hybrid.Answers)
	harness.AtLeast("Unanswerable queries that come back empty, %", 100*unanswerable, 70)
	harness.AtMost("Answerable queries that come back empty, %", 100*answerable, 5)
	answerable, _ = emptyShares(all.tiny.Answers)
	harness.AtMost("The same among five listings, %", 100*answerable, 5)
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
