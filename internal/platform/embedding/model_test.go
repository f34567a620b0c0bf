package embedding_test

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/embedding"
	"github.com/souk402/souk/internal/platform/embedding/embeddingtest"
	"github.com/souk402/souk/internal/platform/seeded"
)

func embed(t rapid.TB, model *embedding.Model, text string) embedding.Vector {
	vector, err := model.Embed(text)
	if err != nil {
		t.Fatal(err)
	}
	return vector
}

func cosine(a, b embedding.Vector) float32 {
	table := embedding.NewTable()
	table.Set(0, a)
	return table.Cosines(nil, b, []uint64{1})[0]
}

func TestVectorsFollowMeaning(t *testing.T) {
	t.Parallel()
	model := embeddingtest.Tiny(t, "weather rain", "stock")
	weather := embed(t, model, "today's weather")
	if got := cosine(weather, embed(t, model, "will it rain")); got < 0.9 {
		t.Errorf("synonyms have cosine %v", got)
	}
	if got := cosine(weather, embed(t, model, "today's stock")); got > 0.3 {
		t.Errorf("unrelated texts have cosine %v", got)
	}
	if !model.Knows("rain") || model.Knows("rian") || model.Knows("") {
		t.Error("Knows must hold for whole tokens only")
	}
}

func TestTypingHabitsMakeNoDifference(t *testing.T) {
	t.Parallel()
	model := embeddingtest.Tiny(t, "weather")
	want := embed(t, model, "caf\u00e9 weather")
	for _, text := range []string{"CAF\u00c9 Weather", "\ufeff cafe\u0301\u00a0\r\nwea\u200bther\t", "caf\u00e9 ｗｅａｔｈｅｒ\xff"} {
		if !bytes.Equal(embed(t, model, text), want) {
			t.Errorf("%q has another vector", text)
		}
	}
}

func TestAnyTextGivesOneVectorWhateverCameBefore(t *testing.T) {
	t.Parallel()
	model := embeddingtest.Tiny(t, "weather")
	seeded.Check(t, func(t *rapid.T) {
		text := strings.Repeat(rapid.String().Draw(t, "text"), rapid.IntRange(1, 50).Draw(t, "repeats"))
		if tokens := model.Tokens(text); len(tokens) < 2 || len(tokens) > embedding.MaxTokens {
			t.Fatalf("%d tokens", len(tokens))
		}
		first := embed(t, model, text)
		embed(t, model, rapid.String().Draw(t, "another text"))
		if len(first) != embedding.Dimensions || !bytes.Equal(first, embed(t, model, text)) {
			t.Fatal("the vector changed")
		}
	})
}

func TestConcurrentCallsDoNotMix(t *testing.T) {
	t.Parallel()
	model := embeddingtest.Tiny(t, "weather", "stock")
	var group errgroup.Group
	for _, text := range []string{"weather", "a stock quote", strings.Repeat("long ", 40)} {
		want := embed(t, model, text)
		group.Go(func() error {
			for range 10 {
				if got, err := model.Embed(text); err != nil || !bytes.Equal(got, want) {
					return fmt.Errorf("%q has another vector (error: %w)", text, err)
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		t.Error(err)
	}
}

func TestOpenNamesTheBadFile(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func([]byte) []byte{
		"empty":             func([]byte) []byte { return nil },
		"cut short":         func(data []byte) []byte { return data[:len(data)/2] },
		"a Git LFS pointer": func([]byte) []byte { return []byte("version https://git-lfs.github.com/spec/v1\n") },
		"another kind": func(data []byte) []byte {
			return []byte(strings.NewReplacer(`"BF16"`, `"F32" `, `"merges"`, `"pieces"`).Replace(string(data)))
		},
	} {
		for _, file := range []string{embedding.WeightsFile, embedding.TokenizerFile} {
			path := filepath.Join(embeddingtest.Write(t), file)
			data, err := os.ReadFile(path)
			if err := errors.Join(err, os.WriteFile(path, damage(data), 0o600)); err != nil {
				t.Fatal(err)
			}
			if _, err := embedding.Open(filepath.Dir(path), "damaged"); err == nil || !strings.Contains(err.Error(), file) {
				t.Errorf("%s, %s: got %v", file, name, err)
			}
		}
	}
}

func TestTableGivesCosines(t *testing.T) {
	t.Parallel()
	everyID := slices.Repeat([]uint64{math.MaxUint64}, 8)
	directions := rapid.SliceOfN(rapid.Map(rapid.IntRange(-1000, 1000), func(n int) float32 { return float32(n) + 0.5 }),
		embedding.Dimensions, embedding.Dimensions)
	seeded.Check(t, func(t *rapid.T) {
		a, b, id := directions.Draw(t, "a"), directions.Draw(t, "b"), rapid.IntRange(0, 200).Draw(t, "id")
		dot := func(x, y []float32) (sum float64) {
			for i := range x {
				sum += float64(x[i] * y[i])
			}
			return sum
		}
		table, want := embedding.NewTable(), dot(a, b)/math.Sqrt(dot(a, a)*dot(b, b))
		table.Set(id, embedding.NewVector(a))
		if got := table.Cosines(nil, embedding.NewVector(b), everyID)[id]; !(math.Abs(float64(got)-want) < 0.01) {
			t.Fatalf("got %v, want %v", got, want)
		}
		only := make([]uint64, len(everyID))
		only[id/64] = 1 << (id % 64)
		if table.Cosines(nil, embedding.NewVector(b), only)[id] != table.Cosines(nil, embedding.NewVector(b), everyID)[id] {
			t.Fatal("a filter changed a cosine")
		}
		if table.Set(id, embedding.Vector("not a vector")) || table.Cosines(nil, embedding.NewVector(b), everyID)[id] != 0 {
			t.Fatal("bad bytes must clear the id")
		}
	})
}
