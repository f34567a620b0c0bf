//go:build slow

package main

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/souk402/souk/discovery/search"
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
	if score := average(comparisons, comparison.filledScore); score < 0.715 {
		t.Errorf("mean nDCG@10 with weak=true is %.3f, want 0.715 or more", score)
	}
	all := pool(comparisons)
	for name, r := range map[string]run{"whole sets": all.hybrid, "five listings": all.tiny} {
		if offTopicWeak, rightStrong := r.labelShares(); offTopicWeak < 0.9 || rightStrong < 0.8 {
			t.Errorf("%s: off-topic with no strong result / right top results that are strong: %s", name, percentages(offTopicWeak, rightStrong))
		}
		if empty := r.emptyShare(); empty > 0.05 {
			t.Errorf("%s: %.1f%% of answerable queries came back empty", name, 100*empty)
		}
	}
}

func TestASmallCatalogTellsAnswersFromNearMissesAndGibberish(t *testing.T) {
	model, err := loadModel(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer model.Close()
	r, index := &ranker{model: model, vectors: map[string]embedding.Vector{}}, search.New()
	r.put(index, set{documents: []search.Document{
		{Name: "Translator", Description: "Translates text between forty languages, and detects the language it is written in."},
		{Name: "Weather Forecast", Description: "Hourly weather forecast for any city: temperature, rain and wind for the next two days."},
		{Name: "Exchange Rates", Description: "Current foreign exchange rate between two currencies."},
	}}, 0, 1, 2)
	for text, want := range map[string]struct {
		results int
		strong  bool
	}{
		"will it rain tomorrow": {3, true}, "meteorology": {1, true}, "dollars to euros": {3, true},
		"medical diagnosis": {3, false}, "order a pizza": {3, false},
		"asdfghjkl": {}, "qwrtzp xcvbn": {}, "lkjhg poiuy mnbvc": {}, "xkcd93 fj20f": {}, "zzzz qqqq": {},
	} {
		if got := r.answer(index, question{Text: text}); len(got.filled) != want.results || got.strong != want.strong {
			t.Errorf("%q: %d results, strong %v; want %+v", text, len(got.filled), got.strong, want)
		}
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
