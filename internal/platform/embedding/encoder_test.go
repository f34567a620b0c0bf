package embedding

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/souk402/souk/internal/platform/embedding/kernel"
)

func TestEarliestMergeWins(t *testing.T) {
	t.Parallel()
	const bc, ab, abc, spaceA = 300, 301, 302, 303
	tokenizer := &tokenizer{start: 1000, end: 1001, merges: map[[2]uint16]merge{
		{'b', 'c'}: {0, bc}, {'a', 'b'}: {1, ab}, {'a', bc}: {2, abc}, {' ', 'a'}: {3, spaceA}, {'a', '1'}: {4, 304},
	}}
	for b := range tokenizer.bytes {
		tokenizer.bytes[b] = uint16(b)
	}
	if got, want := tokenizer.encode("abc ab a1", 9), []int{1000, abc, ' ', ab, spaceA, '1', 1001}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got, want := tokenizer.encode("abc ab a1", 4), []int{1000, abc, ' ', 1001}; !slices.Equal(got, want) {
		t.Errorf("cut to four: got %v, want %v", got, want)
	}
}

func noise(random *rand.Rand, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(random.IntN(513)-256) / 128
	}
	return values
}

func TestAttentionMatchesItsDefinition(t *testing.T) {
	t.Parallel()
	random, w := rand.New(rand.NewPCG(1, 1)), new(workspace)
	for _, tokens := range []int{MaxTokens, 2, kernel.Block + 1} {
		w.queries, w.keys, w.values = noise(random, 2*Dimensions), noise(random, tokens*Dimensions), noise(random, tokens*Dimensions)
		w.attend()
		for at, got := range w.mixed {
			head, sum, total := at/headDimensions*headDimensions, 0.0, 0.0
			for token := range tokens {
				score := 0.0
				for i := range headDimensions {
					score += float64(w.queries[head+i] * w.keys[token*Dimensions+head%Dimensions+i])
				}
				weight := math.Exp(score / math.Sqrt(headDimensions))
				sum, total = sum+weight*float64(w.values[token*Dimensions+at%Dimensions]), total+weight
			}
			if !(math.Abs(float64(got)-sum/total) < 1e-3) {
				t.Fatalf("%d tokens, value %d: got %v, want %v", tokens, at, got, sum/total)
			}
		}
	}
}

// Replicas share stored vectors and must rank alike, whatever their processors.
// If this digest has to change, so does the constant named arithmetic.
func TestEveryMachineGivesTheSameBits(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 1))
	matrix := func(rows, columns int) *kernel.Matrix {
		m, rounded := kernel.NewMatrix(columns), make([]int8, columns)
		for row := range rows {
			m.SetRow(row, rounded, kernel.Quantize(rounded, noise(random, columns))/20, 0.1)
		}
		return m
	}
	square := func() *kernel.Matrix { return matrix(Dimensions, Dimensions) }
	norm := layerNorm{gain: noise(random, Dimensions), bias: noise(random, Dimensions)}
	l := layer{square(), square(), square(), square(), matrix(expandedDimensions, Dimensions), matrix(Dimensions, expandedDimensions), norm, norm}
	words := strings.NewReader(strings.Repeat("\x10\x3f\x20\xbf\x30\x3e\x40\xbe\x50\x3f", Dimensions))
	e := encoder{tensor{io.NewSectionReader(words, 0, words.Size())}, noise(random, MaxTokens*Dimensions), norm, []layer{l, l}}

	states, err := e.encode([]int{0, 3, 1, 4, 1, 2, 2}, new(workspace))
	if err != nil {
		t.Fatal(err)
	}
	const want = "e87ee5ccd4240eaa"
	if got := fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, states, NewVector(states))))[:16]; got != want {
		t.Errorf("the output's digest is %s, want %s", got, want)
	}
}
