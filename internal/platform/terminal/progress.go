package terminal

import (
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"
)

const barWidth = 30

// A Progress shows how far each stage of some work has come. On a terminal it redraws
// one bar. Elsewhere it writes a line for each tenth. It is safe for concurrent use.
type Progress struct {
	out    io.Writer
	redraw bool

	mu     sync.Mutex
	stage  string
	tenths int
}

// NewProgress returns a progress bar on a file.
func NewProgress(out *os.File) *Progress {
	return &Progress{out: out, redraw: term.IsTerminal(int(out.Fd()))}
}

// Show reports that a stage has done so many of its steps.
func (p *Progress) Show(stage string, done, total int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	total = max(total, done)
	filled, tenths := barWidth*done/max(total, 1), 10*done/max(total, 1)
	line := fmt.Sprintf("[%s%s] %s: %d of %d", strings.Repeat("#", filled), strings.Repeat(".", barWidth-filled), stage, done, total)
	if p.redraw {
		fmt.Fprint(p.out, "\r\x1b[K", line)
	} else if stage != p.stage || tenths > p.tenths {
		fmt.Fprintln(p.out, line)
	}
	p.stage, p.tenths = stage, tenths
}

// End clears the bar, so that other output can follow.
func (p *Progress) End() {
	if p.redraw {
		fmt.Fprint(p.out, "\r\x1b[K")
	}
}
