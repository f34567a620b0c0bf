package kernel

import "math"

const (
	lanes = 8 // float32 values in an AVX2 register, which fixes the order of sums

	// Adding roundingShift pushes a small number's fraction out of a float32,
	// and leaves the nearest integer in its low bits.
	roundingShift = 3 << 22

	// GELU(x) is close to x / (1 + 2^(x * (geluLinear + geluCubic*x*x))).
	geluLinear = -2.3022082
	geluCubic  = -0.10294324
)

// The forms in use, replaced at start-up where the processor has faster ones.
var (
	maxAbs     = maxAbsPortable
	round      = roundPortable
	addMoments = addMomentsPortable
	normalize  = normalizePortable
	powers     = powersPortable
	mix        = mixPortable
	gelu       = geluPortable
)

// Quantize rounds values to the range -127..127 and returns the scale that
// restores them.
func Quantize(out []int8, values []float32) float32 {
	largest := max(maxAbs(values), 1e-20)
	round(out[:len(values)], values, 127/largest)
	return largest / 127
}

// AddNorm replaces x with the layer normalization of x + residual.
func AddNorm(x, residual, gain, bias []float32, epsilon float32) {
	sum, squares := addMoments(x, residual[:len(x)])
	mean := sum / float32(len(x))
	variance := max(squares/float32(len(x))-float32(mean*mean), 0)
	normalize(x, gain[:len(x)], bias[:len(x)], mean, 1/float32(math.Sqrt(float64(variance+epsilon))))
}

// Softmax turns the first count scores, given as powers of two, into weights.
// It returns the factor that makes those sum to one. The other scores are padding.
func Softmax(scores []float32, count int) float32 {
	for i := count; i < len(scores); i++ {
		scores[i] = -math.MaxFloat32
	}
	return 1 / powers(scores)
}

// Mix writes to out the weighted sum of rows that start stride apart, times scale.
func Mix(out *[Block]float32, weights, rows []float32, stride int, scale float32) {
	mix(out, weights, rows[:(len(weights)-1)*stride+Block], stride, scale)
}

// GELU applies the Gaussian error linear unit in place.
func GELU(x []float32) { gelu(x) }

func maxAbsPortable(values []float32) float32 {
	var largest uint32
	for _, value := range values {
		largest = max(largest, math.Float32bits(value)&^(1<<31))
	}
	return math.Float32frombits(largest)
}

func roundPortable(out []int8, values []float32, factor float32) {
	for i, value := range values {
		out[i] = int8(math.Float32bits(float32(value*factor) + roundingShift))
	}
}

func addMomentsPortable(x, residual []float32) (sum, squares float32) {
	var first, second [lanes]float32
	for i := range x {
		x[i] += residual[i]
		first[i%lanes] += x[i]
		second[i%lanes] += float32(x[i] * x[i])
	}
	return sumLanes(&first), sumLanes(&second)
}

func normalizePortable(x, gain, bias []float32, mean, factor float32) {
	for i := range x {
		x[i] = float32((x[i]-mean)*factor*gain[i]) + bias[i]
	}
}

func powersPortable(x []float32) float32 {
	largest := x[0]
	for _, value := range x {
		largest = max(largest, value)
	}
	var total [lanes]float32
	for i := range x {
		x[i] = exp2(x[i] - largest)
		total[i%lanes] += x[i]
	}
	return sumLanes(&total)
}

func mixPortable(out *[Block]float32, weights, rows []float32, stride int, scale float32) {
	for first := 0; first < Block; first += 4 {
		var a, b, c, d float32
		for i, weight := range weights {
			row := rows[i*stride+first:][:4]
			a += float32(weight * row[0])
			b += float32(weight * row[1])
			c += float32(weight * row[2])
			d += float32(weight * row[3])
		}
		out[first], out[first+1], out[first+2], out[first+3] = a*scale, b*scale, c*scale, d*scale
	}
}

func geluPortable(x []float32) {
	for i, value := range x {
		x[i] = value / (1 + exp2((float32(value*value*geluCubic)+geluLinear)*value))
	}
}

// exp2 is 2^x to four digits. It clamps x so that no later product is denormal.
func exp2(x float32) float32 {
	x = min(max(x, -60), 60)
	shifted := x + roundingShift
	fraction := x - (shifted - roundingShift)
	power := float32(fraction*0.05517167) + 0.24261113
	power = float32(power*fraction) + 0.69326097
	power = float32(power*fraction) + 0.99992806
	return math.Float32frombits(math.Float32bits(power) + math.Float32bits(shifted)<<23)
}

func sumLanes(v *[lanes]float32) float32 {
	return ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]))
}
