package kernel

import "golang.org/x/sys/cpu"

var (
	hasAVX2 = cpu.X86.HasAVX2
	hasVNNI = cpu.X86.HasAVX512F && cpu.X86.HasAVX512VNNI
)

// dot multiplies a panel by inputs. A full tile also fetches half a panel, from ahead on, into the cache.
func dot(out []sums, inputs []int8, p *panel, ahead *int8) {
	columns := len(inputs) / len(out)
	switch {
	case hasVNNI && len(out) == tileInputs:
		dotTileVNNI(&out[0], &inputs[0], &p.values[0], columns, &p.offsets, ahead)
	case hasVNNI:
		for i := range out {
			dotVNNI(&out[i], &inputs[i*columns], &p.values[0], columns, &p.offsets)
		}
	case hasAVX2:
		for i := range out {
			dotAVX2(&out[i], &inputs[i*columns], &p.values[0], columns)
		}
	default:
		dotPortable(out, inputs, p)
	}
}

func rescale(out *[PanelRows]float32, total *sums, p *panel, scale float32) {
	if hasAVX2 {
		rescaleAVX2(out, total, &p.scales, &p.biases, scale)
		return
	}
	rescalePortable(out, total, p, scale)
}

func init() {
	if hasAVX2 {
		maxAbs, round, addMoments, normalize = maxAbsAVX2, roundAVX2, addMomentsAVX2, normalizeAVX2
		powers, mix, gelu = powersAVX2, mixAVX2, geluAVX2
	}
}

//go:noescape
func dotTileVNNI(out *sums, inputs, values *int8, columns int, offsets *[PanelRows]int32, ahead *int8)

//go:noescape
func dotVNNI(out *sums, input, values *int8, columns int, offsets *[PanelRows]int32)

//go:noescape
func dotAVX2(out *sums, input, values *int8, columns int)

//go:noescape
func rescaleAVX2(out *[PanelRows]float32, total *sums, scales, biases *[PanelRows]float32, scale float32)

func maxAbsAVX2(values []float32) float32
func roundAVX2(out []int8, values []float32, factor float32)
func addMomentsAVX2(x, residual []float32) (sum, squares float32)
func normalizeAVX2(x, gain, bias []float32, mean, factor float32)
func powersAVX2(x []float32) float32
func mixAVX2(out *[Block]float32, weights, rows []float32, stride int, scale float32)
func geluAVX2(x []float32)
