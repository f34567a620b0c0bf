package paywall

import (
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// A path is a request's path whose segments every server divides alike.
type path struct {
	segments []string // decoded
	folded   string
}

// isEncoded finds what a server that decodes twice would decode again.
var isEncoded = regexp.MustCompile(`%([0-9a-f]{2}|u[0-9a-f]{4})`).MatchString

// readPath reports false for a path that servers resolve in different ways. It is not
// normalized and passed on, because no one normal form is what every upstream would make of it.
func readPath(u *url.URL) (p path, ok bool) {
	escaped, ok := strings.CutPrefix(u.EscapedPath(), "/")
	if !ok {
		return p, false
	}
	p.segments = strings.Split(escaped, "/")
	var folded strings.Builder
	for i, segment := range p.segments {
		decoded, err := url.PathUnescape(segment)
		if err != nil || !utf8.ValidString(decoded) || strings.ContainsFunc(decoded, unicode.IsControl) {
			return p, false
		}
		text := fold(decoded)
		trailingSlash := segment == "" && i == len(p.segments)-1
		if strings.ContainsAny(text, `/\`) || isEncoded(text) || isEmptyOrDots(text) && !trailingSlash {
			return p, false
		}
		p.segments[i] = decoded
		folded.WriteString("/" + text)
	}
	p.folded = folded.String()
	return p, true
}

// isEmptyOrDots also sees through what servers cut from a segment, as Tomcat does from "..;x".
func isEmptyOrDots(segment string) bool {
	if end := strings.IndexAny(segment, ";?#"); end >= 0 {
		segment = segment[:end]
	}
	return strings.Trim(segment, ". ") == ""
}

// fold removes the differences that lenient servers ignore: case, Unicode's variants, and spaces at the ends.
func fold(segment string) string {
	// Some letters, such as ı, meet their ASCII twin only in upper case.
	return strings.TrimSpace(strings.ToLower(strings.ToUpper(norm.NFKC.String(segment))))
}
