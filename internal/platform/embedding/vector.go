package embedding

import (
	"math"
	"slices"

	"github.com/souk402/souk/internal/platform/embedding/kernel"
)

// Dimensions is the number of values in a Vector.
const Dimensions = 384

// A Vector is a direction, ready to store: one signed byte for each dimension.
type Vector []byte

// NewVector keeps the direction of Dimensions values.
func NewVector(values []float32) Vector {
	var rounded [Dimensions]int8
	kernel.Quantize(rounded[:], values[:Dimensions])
	vector := make(Vector, Dimensions)
	for i, value := range rounded {
		vector[i] = byte(value)
	}
	return vector
}

// unit returns the values and the scale that gives them length one. The scale
// is zero for bytes that are not a vector.
func (v Vector) unit() (values [Dimensions]int8, scale float32) {
	if len(v) != Dimensions {
		return values, 0
	}
	squares := 0
	for i, b := range v {
		values[i] = max(int8(b), -127)
		squares += int(values[i]) * int(values[i])
	}
	if squares == 0 {
		return values, 0
	}
	return values, float32(1 / math.Sqrt(float64(squares)))
}

// A Table holds vectors under small, dense ids and compares a query with all
// of them at once.
type Table struct {
	matrix *kernel.Matrix
}

// NewTable returns an empty table.
func NewTable() *Table { return &Table{matrix: kernel.NewMatrix(Dimensions)} }

// Set stores a vector and reports whether it is one. Nil, or any other bytes
// that are not a vector, clear the id.
func (t *Table) Set(id int, vector Vector) bool {
	values, scale := vector.unit()
	if scale != 0 || id < t.matrix.Rows() {
		t.matrix.SetRow(id, values[:], scale, 0)
	}
	return scale != 0
}

// Cosines returns the query's cosines by id, reusing buffer. Only those are good
// whose id has a vector and whose bit is set in wanted, where a word holds 64 ids.
func (t *Table) Cosines(buffer []float32, query Vector, wanted []uint64) []float32 {
	values, scale := query.unit()
	buffer = resize(buffer, t.matrix.Rows())
	t.matrix.Scan(buffer, values[:], scale, wanted)
	return buffer
}

// resize returns a slice of the given length whose contents are left over.
func resize[T any](buffer []T, length int) []T {
	return slices.Grow(buffer[:0], length)[:length]
}
