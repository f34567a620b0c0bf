package timeline

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
)

func TestExcerptsKeepWhatDiffers(t *testing.T) {
	text := rapid.StringOfN(rapid.RuneFrom([]rune("ab é")), 0, 300, -1)
	seeded.Check(t, func(t *rapid.T) {
		before, after := strings.Repeat(text.Draw(t, "before"), 8), strings.Repeat(text.Draw(t, "after"), 8)
		a, b := before+"x"+text.Draw(t, "from")+after, before+"y"+text.Draw(t, "to")+after
		from, to := Excerpts(a, b, true)
		if !strings.Contains(from.Changed, "x") || !strings.Contains(to.Changed, "y") ||
			!strings.Contains(b, strings.Trim(to.Before+to.Changed+to.After, "…")) {
			t.Errorf("got %q and %q", *from, *to)
		}
	})
}
