package embedding

import (
	"math"

	"github.com/souk402/souk/internal/platform/embedding/kernel"
)

const (
	expandedDimensions = 4 * Dimensions
	headDimensions     = kernel.Block
	normEpsilon        = 1e-12

	// attentionScale is 1/sqrt(headDimensions), in the powers of two that Softmax takes.
	attentionScale = math.Log2E / (4 * math.Sqrt2)
)

// An encoder is a RoBERTa network. The word table is most of its size and a
// text needs a few rows, so that stays in the file.
type encoder struct {
	words     tensor
	positions []float32
	norm      layerNorm
	layers    []layer
}

type layer struct {
	query, key, value, attended *kernel.Matrix
	expand, contract            *kernel.Matrix
	attentionNorm, outputNorm   layerNorm
}

type layerNorm struct {
	gain, bias []float32
}

// A workspace holds one text's intermediate values, a row for each token.
type workspace struct {
	states, queries, keys, values, mixed, update, expanded []float32

	rounded []int8
	scales  []float32

	headKeys [headDimensions * MaxTokens]float32 // one head's keys, a row for each dimension
	scores   [MaxTokens]float32
}

// encode returns the final state of the first token, which stands for the text.
func (e *encoder) encode(tokens []int, w *workspace) ([]float32, error) {
	w.states = resize(w.states, len(tokens)*Dimensions)
	for i, token := range tokens {
		if err := e.words.read(w.states[i*Dimensions:][:Dimensions], token*Dimensions); err != nil {
			return nil, err
		}
	}
	e.norm.add(w.states, e.positions)
	for i := range e.layers {
		outputs := len(tokens)
		if i == len(e.layers)-1 {
			outputs = 1
		}
		e.layers[i].advance(w, outputs)
	}
	return w.states, nil
}

// advance replaces the states with the next states of the first outputs tokens.
func (l *layer) advance(w *workspace, outputs int) {
	w.quantize(w.states, Dimensions)
	w.keys = w.apply(l.key, w.keys)
	w.values = w.apply(l.value, w.values)
	w.states, w.scales = w.states[:outputs*Dimensions], w.scales[:outputs]
	w.queries = w.apply(l.query, w.queries)
	w.attend()

	w.quantize(w.mixed, Dimensions)
	w.update = w.apply(l.attended, w.update)
	l.attentionNorm.add(w.states, w.update)

	w.quantize(w.states, Dimensions)
	w.expanded = w.apply(l.expand, w.expanded)
	kernel.GELU(w.expanded)
	w.quantize(w.expanded, expandedDimensions)
	w.update = w.apply(l.contract, w.update)
	l.outputNorm.add(w.states, w.update)
}

// attend mixes, for each query and head, the values whose keys suit it.
func (w *workspace) attend() {
	tokens := len(w.keys) / Dimensions
	scores := w.scores[:(tokens+kernel.Block-1)/kernel.Block*kernel.Block]
	w.mixed = resize(w.mixed, len(w.queries))
	for head := 0; head < Dimensions; head += headDimensions {
		for token := range tokens {
			for i, key := range w.keys[token*Dimensions+head:][:headDimensions] {
				w.headKeys[i*MaxTokens+token] = key
			}
		}
		for at := head; at < len(w.queries); at += Dimensions {
			query := w.queries[at:][:headDimensions]
			for first := 0; first < tokens; first += kernel.Block {
				kernel.Mix((*[kernel.Block]float32)(scores[first:]), query, w.headKeys[first:], MaxTokens, attentionScale)
			}
			scale := kernel.Softmax(scores, tokens)
			kernel.Mix((*[kernel.Block]float32)(w.mixed[at:]), scores[:tokens], w.values[head:], Dimensions, scale)
		}
	}
}

// quantize makes rows the input of the next calls to apply.
func (w *workspace) quantize(rows []float32, width int) {
	w.rounded, w.scales = resize(w.rounded, len(rows)), resize(w.scales, len(rows)/width)
	for i := range w.scales {
		w.scales[i] = kernel.Quantize(w.rounded[i*width:], rows[i*width:][:width])
	}
}

func (w *workspace) apply(matrix *kernel.Matrix, out []float32) []float32 {
	out = resize(out, len(w.scales)*matrix.Rows())
	matrix.Apply(out, w.rounded, w.scales)
	return out
}

func (n layerNorm) add(states, update []float32) {
	for at := 0; at < len(states); at += Dimensions {
		kernel.AddNorm(states[at:][:Dimensions], update[at:], n.gain, n.bias, normEpsilon)
	}
}
