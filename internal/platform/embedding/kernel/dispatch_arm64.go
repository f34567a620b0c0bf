package kernel

import "golang.org/x/sys/cpu"

func dot(out []sums, inputs []int8, p *panel, _ *int8) {
	if !cpu.ARM64.HasASIMDDP {
		dotPortable(out, inputs, p)
		return
	}
	columns := len(inputs) / len(out)
	for i := range out {
		dotNEON(&out[i], &inputs[i*columns], &p.values[0], columns)
	}
}

func rescale(out *[PanelRows]float32, total *sums, p *panel, scale float32) {
	rescalePortable(out, total, p, scale)
}

//go:noescape
func dotNEON(out *sums, input, values *int8, columns int)
