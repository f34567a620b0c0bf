//go:build slow

package main

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/sharedtest"
)

func TestRankingBeatsTheBaseline(t *testing.T) {
	comparisons, err := compare(t.Context(), sharedtest.Path(t, "data/search"))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range comparisons {
		if gain := mean(c.gains()); gain < -0.02 {
			t.Errorf("%s: nDCG@10 is %.3f below the baseline", c.name, -gain)
		}
	}
	if gain := average(comparisons, func(c comparison) float64 { return mean(c.gains()) }); gain < 0.03 {
		t.Errorf("mean nDCG@10 is %+.3f against the baseline, want +0.03 or more", gain)
	}
	all := pool(comparisons)
	answerable, unanswerable := emptyShares(all.hybrid.Answers)
	if _, baseline := emptyShares(all.baseline.Answers); answerable > 0.05 || unanswerable <= baseline {
		t.Errorf("empty answers: %s of answerable / unanswerable queries", percentages(answerable, unanswerable))
	}
	if answerable, unanswerable := emptyShares(all.tiny.Answers); answerable > 0.05 || unanswerable < 0.4 {
		t.Errorf("empty answers among five listings: %s", percentages(answerable, unanswerable))
	}
}

// The model is fetched into an empty folder, so this also checks the pinned revision and hashes.
func TestModelMatchesTheReference(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("SEARCH_MODEL_DIR", dir)
	model, err := loadModel(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()

	texts := []string{
		"", "a", "it's 3.14, isn't it?! they've 'quoted' o'clock", "prévisions météo à zürich", "查询北京的天气 🌦️", "прогноз погоды",
		"https://api.example/v1/a_b-c?x=1&y=%20", strings.Repeat("a long text about the weather ", 40) + "ends",
	}
	sets, err := readSets(sharedtest.Path(t, "data/search"))
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range sets {
		for i := range 25 {
			texts = append(texts, s.questions[i].Text, s.documents[i].Text())
		}
	}
	for i, text := range texts {
		texts[i] = embedding.Normalize(text)
	}
	var references []struct {
		Tokens []int     `json:"tokens"`
		Vector []float64 `json:"vector"`
	}
	if err := python(t.Context(), texts, &references, "reference.py", dir); err != nil {
		t.Fatal(err)
	}

	cosines := make([]float64, len(texts))
	for i, text := range texts {
		if got := model.Tokens(text); !slices.Equal(got, references[i].Tokens) {
			t.Errorf("%q has tokens %v, want %v", text, got, references[i].Tokens)
		}
		vector, err := model.Embed(text)
		if err != nil {
			t.Fatal(err)
		}
		cosines[i] = cosine(vector, references[i].Vector)
	}
	t.Logf("cosine with ONNX Runtime's vectors over %d texts: mean %.5f, least %.5f", len(texts), mean(cosines), slices.Min(cosines))
	if mean(cosines) < 0.995 || slices.Min(cosines) < 0.99 {
		t.Error("the vectors stray from the reference")
	}
}

func cosine(vector embedding.Vector, reference []float64) float64 {
	var product, ours, theirs float64
	for i, b := range vector {
		value := float64(int8(b))
		product, ours, theirs = product+value*reference[i], ours+value*value, theirs+reference[i]*reference[i]
	}
	return product / math.Sqrt(ours*theirs)
}
