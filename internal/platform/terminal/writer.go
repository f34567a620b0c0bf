package terminal

import (
	"io"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
)

// NewWriter returns a writer that does to a stream what [Text] does to a line, but keeps
// its line breaks. A character may be split between writes. Close ends the last line.
func NewWriter(terminal io.Writer) io.WriteCloser {
	w := &writer{last: '\n'}
	w.text = transform.NewWriter(terminal, runes.Map(func(r rune) rune {
		if r == '\n' {
			return r
		}
		return printable(r)
	}))
	return w
}

type writer struct {
	text *transform.Writer
	last byte
}

func (w *writer) Write(p []byte) (int, error) {
	if len(p) > 0 {
		w.last = p[len(p)-1]
	}
	return w.text.Write(p)
}

func (w *writer) Close() error {
	if w.last != '\n' {
		if _, err := w.Write([]byte("\n")); err != nil {
			return err
		}
	}
	return w.text.Close()
}
