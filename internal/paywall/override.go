package paywall

import (
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
)

// unescapeName writes the characters of _method plainly, however a query, a form or JSON escapes them. PHP reads a dot in a name as _.
var unescapeName = func() *strings.Replacer {
	var pairs []string
	for _, c := range "_.method" {
		for _, spelling := range []string{`%c`, `\%c`, `%%%x`, `%%%X`, `\u00%x`, `\u00%X`, `\U00%x`, `\U00%X`, `%%u00%x`, `%%u00%X`} {
			if written, plain := fmt.Sprintf(spelling, c), strings.ReplaceAll(string(c), ".", "_"); written != plain {
				pairs = append(pairs, written, plain)
			}
		}
	}
	return strings.NewReplacer(pairs...)
}()

// methodName starts with a literal, without which a search of an upload is many times slower.
var methodName = regexp.MustCompile(`_method(?:[="';\[\]\r\n\x00]|%00|%5[bBdD])`)

// nameStart matches what may come before a field's name. A form may leave a name unquoted,
// PHP drops the spaces before one, and Express and Rack the brackets.
var nameStart = regexp.MustCompile(`(?:^|[&;"'=+ ]|%20|(?:^|[&;\[\]]|%5[bBdD])(?:[\[\]]|%5[bBdD]))$`)

// hasMethodField finds a field named _method, which Rails, Laravel and others let replace a request's method.
func hasMethodField(text string) bool {
	text = unescapeName.Replace(text)
	return slices.ContainsFunc(methodName.FindAllStringIndex(text, -1), func(at []int) bool {
		return nameStart.MatchString(text[max(at[0]-len("%5B%5B"), 0):at[0]])
	})
}

// maxMethodFieldBytes is above the longest spelling that hasMethodField finds.
const maxMethodFieldBytes = 64

// plainCharset matches the character sets that write _method as ASCII does.
var plainCharset = regexp.MustCompile(`charset="?(?:utf-?8|us-ascii|iso-8859-|windows-125)`)

// serveWithoutMethodField makes a form or JSON body fail as soon as it names _method, before the upstream has read that far.
func serveWithoutMethodField(next http.Handler, w http.ResponseWriter, r *http.Request) {
	contentType := strings.ToLower(strings.Join(r.Header.Values("Content-Type"), ","))
	encoding := strings.Join(r.Header.Values("Content-Encoding"), ",")
	hasFields := contentType == "" || strings.Contains(contentType, "form") || strings.Contains(contentType, "multipart") || strings.Contains(contentType, "json")
	switch {
	case r.ContentLength == 0 || !hasFields:
		next.ServeHTTP(w, r)
	case encoding != "" && encoding != "identity" || strings.Contains(plainCharset.ReplaceAllString(contentType, ""), "charset"):
		refuse(w, errEncodedFields)
	default:
		guarded := *r
		guarded.Body = &methodFieldGuard{ReadCloser: r.Body}
		next.ServeHTTP(w, &guarded)
	}
}

type methodFieldGuard struct {
	io.ReadCloser
	// window ends with what was read last, since a name may straddle two reads.
	window []byte
}

func (g *methodFieldGuard) Read(p []byte) (int, error) {
	n, err := g.ReadCloser.Read(p)
	if g.window = append(g.window, p[:n]...); hasMethodField(string(g.window)) {
		return 0, errMethodField
	}
	if cut := len(g.window) - maxMethodFieldBytes; cut > 0 {
		// The x keeps the middle of a body from matching as its start.
		g.window = append(append(g.window[:0], 'x'), g.window[cut:]...)
	}
	return n, err
}
