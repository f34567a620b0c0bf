package doctor

import (
	"fmt"
	"io"
	"slices"

	"github.com/souk402/souk/internal/platform/terminal"
)

// A Finding is one thing examined. Advice is empty when all is well.
type Finding struct {
	Check  string `json:"check"`
	Detail string `json:"detail"`
	Advice string `json:"advice,omitempty"`
}

// Findings are a report.
type Findings []Finding

// Add records what was seen, and the advice if there is any.
func (f *Findings) Add(check, detail, advice string) {
	*f = append(*f, Finding{check, detail, advice})
}

// Healthy reports whether nothing needs attention.
func (f Findings) Healthy() bool {
	return !slices.ContainsFunc(f, func(found Finding) bool { return found.Advice != "" })
}

// Print writes a line for each finding, and its advice below.
func (f Findings) Print(out io.Writer) {
	for _, found := range f {
		if found.Advice == "" {
			fmt.Fprintf(out, "ok   %-19s %s\n", found.Check, terminal.Text(found.Detail))
		} else {
			fmt.Fprintf(out, "FIX  %-19s %s\n%25s%s\n", found.Check, terminal.Text(found.Detail), "", found.Advice)
		}
	}
}

func adviseIf(wrong bool, advice string) string {
	if wrong {
		return advice
	}
	return ""
}
