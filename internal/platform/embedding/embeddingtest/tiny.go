// Package embeddingtest makes a small model for tests that must run offline.
package embeddingtest

import (
	"encoding/binary"
	"maps"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/internal/platform/embedding"
)

const (
	width = embedding.Dimensions
	half  = width / 2
)

// Tiny returns a real one-layer encoder that knows only the given concepts,
// each a list of synonyms such as "weather rain forecast". Texts about the same
// concepts have a cosine near 1, and texts about different ones near 0. Texts
// with no such word are compared by their spelling.
func Tiny(t testing.TB, concepts ...string) *embedding.Model {
	t.Helper()
	model, err := embedding.Open(Write(t, concepts...), strings.Join(concepts, ","))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = model.Close() })
	return model
}

// Write saves Tiny's model and returns its folder.
func Write(t testing.TB, concepts ...string) string {
	t.Helper()
	words := newVocabulary(concepts)
	dir := t.TempDir()
	for name, data := range map[string][]byte{
		embedding.TokenizerFile: marshal(t, map[string]any{"model": map[string]any{"vocab": words.ids, "merges": words.merges}}),
		embedding.WeightsFile:   safetensors(t, averagingNetwork(words.table)),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// A vocabulary puts concepts in the first half of a row and spelling in the second.
type vocabulary struct {
	ids    map[string]int
	merges []string
	table  []float32
	random *rand.Rand
}

func newVocabulary(concepts []string) *vocabulary {
	v := &vocabulary{ids: map[string]int{}, random: rand.New(rand.NewPCG(1, 1))}
	symbols := embedding.ByteSymbols()
	for _, token := range append([]string{"<s>", "</s>"}, symbols[:]...) {
		v.row(token)
	}
	// Words after a space merge first, or the bare forms would take their letters.
	for _, prefix := range []string{symbols[' '], ""} {
		for i, concept := range concepts {
			for word := range strings.FieldsSeq(concept) {
				fill(v.join(prefix + word)[:half], rand.New(rand.NewPCG(2, uint64(i))))
			}
		}
	}
	for first := 'a'; first <= 'z'; first++ {
		for second := 'a'; second <= 'z'; second++ {
			fill(v.join(string([]rune{first, second}))[half:], v.random)
		}
	}
	return v
}

// join adds the merges that build a token from left to right, and returns its row.
func (v *vocabulary) join(token string) []float32 {
	for end, next := range token {
		built := token[:end] + string(next)
		if _, known := v.ids[built]; !known {
			v.merges = append(v.merges, token[:end]+" "+string(next))
			v.row(built)
		}
	}
	return v.row(token)
}

func (v *vocabulary) row(token string) []float32 {
	if _, known := v.ids[token]; !known {
		v.ids[token] = len(v.ids)
		v.table = append(v.table, make([]float32, width)...)
	}
	return v.table[v.ids[token]*width:][:width]
}

// fill writes values whose mean is zero, which layer normalization leaves in place.
func fill(values []float32, random *rand.Rand) {
	for i := 0; i < len(values); i += 2 {
		values[i] = float32(random.NormFloat64())
		values[i+1] = -values[i]
	}
}

// averagingNetwork attends to all tokens alike, and lets concepts outweigh spelling.
func averagingNetwork(words []float32) map[string][]float32 {
	const layer = "encoder.layer.0."
	tensors := map[string][]float32{
		"embeddings.word_embeddings.weight":       words,
		"embeddings.position_embeddings.weight":   make([]float32, (2+embedding.MaxTokens)*width),
		"embeddings.token_type_embeddings.weight": make([]float32, width),
	}
	for name, shape := range map[string][2]int{
		"attention.self.query": {width, width}, "attention.self.key": {width, width},
		"attention.self.value": {width, width}, "attention.output.dense": {width, width},
		"intermediate.dense": {4 * width, width}, "output.dense": {width, 4 * width},
	} {
		tensors[layer+name+".weight"] = make([]float32, shape[0]*shape[1])
		tensors[layer+name+".bias"] = make([]float32, shape[0])
	}
	ones := make([]float32, width)
	for i := range width {
		ones[i] = 1
		tensors[layer+"attention.output.dense.weight"][i*width+i] = 1
		tensors[layer+"attention.self.value.weight"][i*width+i] = 1
		if i < half {
			tensors[layer+"attention.self.value.weight"][i*width+i] = 20
		}
	}
	for _, name := range []string{"embeddings.", layer + "attention.output.", layer + "output."} {
		tensors[name+"LayerNorm.weight"], tensors[name+"LayerNorm.bias"] = ones, make([]float32, width)
	}
	return tensors
}

func safetensors(t testing.TB, tensors map[string][]float32) []byte {
	t.Helper()
	var data []byte
	header := map[string]any{}
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		start := len(data)
		for _, value := range tensors[name] {
			data = binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(value)>>16))
		}
		header[name] = map[string]any{"dtype": "BF16", "shape": []int{len(tensors[name])}, "data_offsets": []int{start, len(data)}}
	}
	encoded := marshal(t, header)
	return slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(encoded))), encoded, data)
}

func marshal(t testing.TB, value any) []byte {
	t.Helper()
	data, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		t.Fatal(err)
	}
	return data
}
