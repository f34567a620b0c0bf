package timeline

import (
	"unicode"

	"github.com/souk402/souk/internal/platform/shorten"
)

const (
	// maxChangeLength holds the longest description, so no edit to one is ever left out.
	maxChangeLength = 1000
	// contextLength is how much unchanged text is shown on each side of an edit.
	contextLength = 40
)

// An Excerpt is one side of a change. For long texts, Before and After are the unchanged text around the edit.
type Excerpt struct{ Before, Changed, After string }

// Excerpts returns what to show of a change's two sides. An empty side is nil.
// With trim, most of the text that two long sides have in common is left out.
func Excerpts(from, to string, trim bool) (*Excerpt, *Excerpt) {
	a, b := []rune(from), []rune(to)
	var head, tail int
	if shorter := min(len(a), len(b)); trim && shorter > contextLength {
		for head < shorter && a[head] == b[head] {
			head++
		}
		for tail < shorter-head && a[len(a)-1-tail] == b[len(b)-1-tail] {
			tail++
		}
		// An edit reads better as whole words.
		for limit := max(head-contextLength, 0); head > limit && inWord(a[head-1]); {
			head--
		}
		for limit := max(tail-contextLength, 0); tail > limit && inWord(a[len(a)-tail]); {
			tail--
		}
	}
	before, after := string(a[:head]), shorten.End(string(a[len(a)-tail:]), contextLength)
	if head > contextLength {
		before = "…" + string(a[head-contextLength:head])
	}
	cut := func(side []rune) *Excerpt {
		if len(side) == 0 {
			return nil
		}
		return &Excerpt{before, shorten.Middle(string(side[head:len(side)-tail]), maxChangeLength), after}
	}
	return cut(a), cut(b)
}

func inWord(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
