package kernel

import (
	"testing"

	"pgregory.net/rapid"
)

func TestApplyIsExactOnOlderProcessors(t *testing.T) {
	defer func(vnni, avx2 bool) { hasVNNI, hasAVX2 = vnni, avx2 }(hasVNNI, hasAVX2)
	hasVNNI = false
	t.Run("without VNNI", rapid.MakeCheck(checkApply))
	hasAVX2 = false
	t.Run("without AVX2", rapid.MakeCheck(checkApply))
}
