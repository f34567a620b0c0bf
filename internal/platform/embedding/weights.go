package embedding

import (
	"cmp"
	"fmt"
	"io"

	"github.com/souk402/souk/internal/platform/embedding/kernel"
)

// firstPosition is the row of RoBERTa's position table that a text starts at.
const firstPosition = 2

// A weightReader keeps its first error, so that a model reads as a list of parts.
type weightReader struct {
	tensors map[string]tensor
	err     error
}

func readEncoder(file io.ReaderAt) (*encoder, error) {
	tensors, err := readTensors(file)
	if err != nil {
		return nil, err
	}
	r := &weightReader{tensors: tensors}
	e := &encoder{
		words:     r.tensor("embeddings.word_embeddings.weight"),
		positions: r.values("embeddings.position_embeddings.weight", firstPosition*Dimensions, MaxTokens*Dimensions),
		norm:      r.norm("embeddings.LayerNorm"),
	}
	segment := r.values("embeddings.token_type_embeddings.weight", 0, Dimensions)
	for i := range e.positions {
		e.positions[i] += segment[i%Dimensions]
	}
	for r.err == nil {
		prefix := fmt.Sprintf("encoder.layer.%d.", len(e.layers))
		if _, ok := tensors[prefix+"output.dense.weight"]; !ok && len(e.layers) > 0 {
			break
		}
		e.layers = append(e.layers, layer{
			query:         r.matrix(prefix+"attention.self.query", Dimensions, Dimensions),
			key:           r.matrix(prefix+"attention.self.key", Dimensions, Dimensions),
			value:         r.matrix(prefix+"attention.self.value", Dimensions, Dimensions),
			attended:      r.matrix(prefix+"attention.output.dense", Dimensions, Dimensions),
			attentionNorm: r.norm(prefix + "attention.output.LayerNorm"),
			expand:        r.matrix(prefix+"intermediate.dense", expandedDimensions, Dimensions),
			contract:      r.matrix(prefix+"output.dense", Dimensions, expandedDimensions),
			outputNorm:    r.norm(prefix + "output.LayerNorm"),
		})
	}
	return e, r.err
}

func (r *weightReader) tensor(name string) tensor {
	found, ok := r.tensors[name]
	if !ok {
		r.err = cmp.Or(r.err, fmt.Errorf("it has no bfloat16 tensor %s", name))
	}
	return found
}

func (r *weightReader) values(name string, first, count int) []float32 {
	values := make([]float32, count)
	if found := r.tensor(name); r.err == nil {
		if err := found.read(values, first); err != nil {
			r.err = fmt.Errorf("%s: %w", name, err)
		}
	}
	return values
}

func (r *weightReader) norm(name string) layerNorm {
	return layerNorm{gain: r.values(name+".weight", 0, Dimensions), bias: r.values(name+".bias", 0, Dimensions)}
}

func (r *weightReader) matrix(name string, rows, columns int) *kernel.Matrix {
	matrix, rounded := kernel.NewMatrix(columns), make([]int8, columns)
	for row, bias := range r.values(name+".bias", 0, rows) {
		scale := kernel.Quantize(rounded, r.values(name+".weight", row*columns, columns))
		matrix.SetRow(row, rounded, scale, bias)
	}
	return matrix
}
