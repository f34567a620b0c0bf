package kernel

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
)

// extremes are drawn often: they are what would saturate a narrow sum.
var int8s = rapid.OneOf(rapid.Int8Range(-127, 127), rapid.SampledFrom([]int8{-127, 127}))

func drawFloats(t *rapid.T, length int) []float32 {
	return rapid.SliceOfN(rapid.Float32Range(-80, 80), length, length).Draw(t, "values")
}

func checkApply(t *rapid.T) {
	columns := Block * rapid.IntRange(1, 2).Draw(t, "blocks")
	count := rapid.IntRange(1, 2*tileInputs+1).Draw(t, "inputs")
	inputs := rapid.SliceOfN(int8s, count*columns, count*columns).Draw(t, "input values")
	rows := rapid.MapOfN(rapid.IntRange(0, 3*PanelRows), rapid.SliceOfN(int8s, columns, columns), 1, 6).Draw(t, "rows")
	matrix := NewMatrix(columns)
	for row, values := range rows {
		matrix.SetRow(row, values, 0.5, 3)
	}
	got := make([]float32, count*matrix.Rows())
	matrix.Apply(got, inputs, slices.Repeat([]float32{4}, count))

	want := make([]float32, len(got))
	for input := range count {
		for row, values := range rows {
			sum := 0
			for column, value := range values {
				sum += int(value) * int(inputs[input*columns+column])
			}
			want[input*matrix.Rows()+row] = float32(2*sum + 3)
		}
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestApplyIsExact(t *testing.T) { seeded.Check(t, checkApply) }

func TestFormsInUseMatchThePortableOnes(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		length := Block * rapid.IntRange(1, 3).Draw(t, "blocks")
		x, y, z := drawFloats(t, length), drawFloats(t, length), drawFloats(t, length)
		same := func(name string, form func(portable bool, x []float32) []float32) {
			got, want := slices.Clone(x), slices.Clone(x)
			if !slices.Equal(form(false, got), form(true, want)) || !slices.Equal(got, want) {
				t.Fatalf("%s differs: %v, want %v", name, got, want)
			}
		}
		same("maxAbs", func(portable bool, x []float32) []float32 {
			return []float32{pick(portable, maxAbsPortable, maxAbs)(x)}
		})
		same("round", func(portable bool, x []float32) []float32 {
			out := make([]int8, length)
			pick(portable, roundPortable, round)(out, x, 1.5)
			for i, value := range out {
				x[i] = float32(value)
			}
			return nil
		})
		same("addMoments", func(portable bool, x []float32) []float32 {
			sum, squares := pick(portable, addMomentsPortable, addMoments)(x, y)
			return []float32{sum, squares}
		})
		same("normalize", func(portable bool, x []float32) []float32 {
			pick(portable, normalizePortable, normalize)(x, y, z, 0.3, 1.7)
			return nil
		})
		same("powers", func(portable bool, x []float32) []float32 {
			return []float32{pick(portable, powersPortable, powers)(x)}
		})
		same("mix", func(portable bool, x []float32) []float32 {
			pick(portable, mixPortable, mix)((*[Block]float32)(x), y[:length/Block], z, Block, 0.7)
			return nil
		})
		same("gelu", func(portable bool, x []float32) []float32 {
			pick(portable, geluPortable, gelu)(x)
			return nil
		})
	})
}

func pick[F any](first bool, a, b F) F {
	if first {
		return a
	}
	return b
}

func near(t *rapid.T, name string, got float32, want, tolerance float64) {
	if !(math.Abs(float64(got)-want) <= tolerance) {
		t.Fatalf("%s = %v, want %v", name, got, want)
	}
}

func TestFunctionsMatchTheirDefinitions(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		x := drawFloats(t, Block)

		activated := slices.Clone(x)
		GELU(activated)
		rounded := make([]int8, Block)
		scale := Quantize(rounded, x)
		for i, value := range x {
			v := float64(value)
			near(t, "GELU", activated[i], v/2*(1+math.Erf(v/math.Sqrt2)), 1e-3)
			near(t, "Quantize", float32(rounded[i])*scale, v, 0.501*float64(scale))
		}

		count := rapid.IntRange(1, Block).Draw(t, "count")
		weights, total := slices.Clone(x), 0.0
		factor := Softmax(weights, count)
		for _, value := range x[:count] {
			total += math.Exp2(float64(value))
		}
		for i, value := range x[:count] {
			near(t, "Softmax", weights[i]*factor, math.Exp2(float64(value))/total, 1e-3)
		}
	})
}

func TestAddNorm(t *testing.T) {
	x, residual := slices.Repeat([]float32{1, 3}, Block/2), slices.Repeat([]float32{0, 2}, Block/2)
	AddNorm(x, residual, slices.Repeat([]float32{10}, Block), slices.Repeat([]float32{1}, Block), 0)
	if want := slices.Repeat([]float32{-9, 11}, Block/2); !slices.Equal(x, want) {
		t.Errorf("got %v, want %v", x, want)
	}
}
