//go:build !amd64 && !arm64

package kernel

func dot(out []sums, inputs []int8, p *panel, _ *int8) { dotPortable(out, inputs, p) }

func rescale(out *[PanelRows]float32, total *sums, p *panel, scale float32) {
	rescalePortable(out, total, p, scale)
}
