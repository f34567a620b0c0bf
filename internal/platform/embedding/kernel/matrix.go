// Package kernel is the arithmetic under the embedding model and the vector scan.
//
// Every operation has a portable form, and the costly ones an assembly form
// too. The forms agree bit for bit, so replicas on different processors embed
// and rank alike. That is why products are wrapped in float32(): the
// conversion stops the compiler from fusing a multiplication with an addition.
package kernel

const (
	// PanelRows is how many rows of a Matrix are multiplied at a time.
	PanelRows = 64
	// Block divides the length of every vector that this package takes.
	Block = 32

	groupColumns = 4 // the bytes that one lane of a dot-product instruction sums
	tileInputs   = 4 // the inputs that share one pass over a panel
)

// A Matrix holds rows of 8-bit values, each row with a scale and a bias. It
// grows as rows are set, without moving those it has.
type Matrix struct {
	columns int
	panels  []*panel
}

// A panel interleaves its rows four columns at a time, so that one instruction
// advances many dot products and none needs a horizontal sum.
type panel struct {
	values []int8
	scales [PanelRows]float32
	biases [PanelRows]float32
	// offsets cancel the 128 that VNNI needs added to each input.
	offsets [PanelRows]int32
}

type sums [PanelRows]int32

// NewMatrix returns an empty matrix. columns must be a multiple of Block.
func NewMatrix(columns int) *Matrix { return &Matrix{columns: columns} }

// Rows is the number of rows: a multiple of PanelRows, with unset rows zero.
func (m *Matrix) Rows() int { return len(m.panels) * PanelRows }

// SetRow stores a row. No value may be -128.
func (m *Matrix) SetRow(row int, values []int8, scale, bias float32) {
	for m.Rows() <= row {
		m.panels = append(m.panels, &panel{values: make([]int8, PanelRows*m.columns)})
	}
	p, lane := m.panels[row/PanelRows], row%PanelRows
	var total int32
	for column := 0; column < m.columns; column += groupColumns {
		group := [groupColumns]int8(values[column:])
		*(*[groupColumns]int8)(p.values[column*PanelRows+lane*groupColumns:]) = group
		total += int32(group[0]) + int32(group[1]) + int32(group[2]) + int32(group[3])
	}
	p.scales[lane], p.biases[lane], p.offsets[lane] = scale, bias, -128*total
}

// Apply multiplies the matrix by len(scales) quantized inputs, laid end to end,
// and adds the biases. It writes Rows() results to out for each input.
func (m *Matrix) Apply(out []float32, inputs []int8, scales []float32) {
	var tile [tileInputs]sums
	for i, p := range m.panels {
		// The first two tiles fetch the next panel, so that memory and arithmetic work at once.
		next := m.panels[min(i+1, len(m.panels)-1)].values
		for first := 0; first < len(scales); first += tileInputs {
			count := min(tileInputs, len(scales)-first)
			dot(tile[:count], inputs[first*m.columns:(first+count)*m.columns], p, &next[first/tileInputs%2*len(next)/2])
			for j := range count {
				results := (*[PanelRows]float32)(out[(first+j)*m.Rows()+i*PanelRows:])
				rescale(results, &tile[j], p, scales[first+j])
			}
		}
	}
}

// Scan is Apply for one input, and only for the panels whose word in wanted is not zero.
func (m *Matrix) Scan(out []float32, input []int8, scale float32, wanted []uint64) {
	var total [1]sums
	for i, p := range m.panels[:min(len(m.panels), len(wanted))] {
		if wanted[i] != 0 {
			dot(total[:], input[:m.columns], p, nil)
			rescale((*[PanelRows]float32)(out[i*PanelRows:]), &total[0], p, scale)
		}
	}
}

func dotPortable(out []sums, inputs []int8, p *panel) {
	columns := len(inputs) / len(out)
	for i := range out {
		total := &out[i]
		*total = sums{}
		for column := 0; column < columns; column += groupColumns {
			in := inputs[i*columns+column:][:groupColumns]
			a, b, c, d := int32(in[0]), int32(in[1]), int32(in[2]), int32(in[3])
			group := (*[PanelRows * groupColumns]int8)(p.values[column*PanelRows:])
			for lane := range total {
				at := lane * groupColumns
				total[lane] += a*int32(group[at]) + b*int32(group[at+1]) + c*int32(group[at+2]) + d*int32(group[at+3])
			}
		}
	}
}

func rescalePortable(out *[PanelRows]float32, total *sums, p *panel, scale float32) {
	for lane := range out {
		out[lane] = float32(float32(total[lane])*p.scales[lane]*scale) + p.biases[lane]
	}
}
