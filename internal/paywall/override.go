package paywall

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
)

// Rails, Laravel and others let a field named _method replace a request's method.
// methodField finds that name in a query, a form or JSON, however its characters are escaped. PHP reads a dot in a name as _.
var methodField = func() *regexp.Regexp {
	escaped := func(c rune) string { return fmt.Sprintf(`\\?[%c]|(?i:%%%x|\\u00%x)`, c, c, c) }
	letters := []string{escaped('_') + "|" + escaped('.')}
	for _, c := range "method" {
		letters = append(letters, escaped(c))
	}
	name := "(?:" + strings.Join(letters, ")(?:") + ")"
	// A form may leave a name unquoted, and PHP drops the spaces before one.
	return regexp.MustCompile(`(?:^|[&;"'=+ ]|%20)` + name + `(?:[="';\[\r\n\x00]|%00|%5[bB])`)
}()

// maxMethodFieldBytes is above the longest spelling that methodField matches.
const maxMethodFieldBytes = 64

// withoutMethodField makes a form or JSON body fail as soon as it names _method, before the upstream has read that far.
func withoutMethodField(r *http.Request) *http.Request {
	contentType := strings.ToLower(strings.Join(r.Header.Values("Content-Type"), ","))
	hasFields := contentType == "" || strings.Contains(contentType, "form") || strings.Contains(contentType, "multipart") || strings.Contains(contentType, "json")
	if r.ContentLength == 0 || !hasFields {
		return r
	}
	guarded := *r
	guarded.Body = &methodFieldGuard{ReadCloser: r.Body}
	return &guarded
}

type methodFieldGuard struct {
	io.ReadCloser
	// window ends with what was read last, since a name may straddle two reads.
	window []byte
}

func (g *methodFieldGuard) Read(p []byte) (int, error) {
	n, err := g.ReadCloser.Read(p)
	if g.window = append(g.window, p[:n]...); methodField.Match(g.window) {
		return 0, errMethodField
	}
	if cut := len(g.window) - maxMethodFieldBytes; cut > 0 {
		// The x keeps the middle of a body from matching as its start.
		g.window = append(append(g.window[:0], 'x'), g.window[cut:]...)
	}
	return n, err
}
