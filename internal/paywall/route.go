package paywall

import (
	"math/big"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/souk402/souk/internal/openapi"
)

// A route is an operation of the OpenAPI file, with its price.
type route struct {
	method, path string
	price        *big.Rat
	handler      http.Handler

	segments []segment
	// words are the folded literal segments after the base path. Every path that the route matches, however leniently, has them.
	words []string
	// lenient matches the folded paths that some server would take for this route: with a trailing slash,
	// a ;parameter or a .format, cut short at ? or #, or with another server's base path or none.
	lenient *regexp.Regexp
	// subtree also matches whatever is below those, since OpenAPI cannot say that a route takes the rest of a path.
	subtree *regexp.Regexp
}

// A segment of a path template is a literal, a parameter, or a mix such as {name}.png.
type segment struct {
	template string // with each parameter written as {}
	mixed    *regexp.Regexp
}

const parameter = "{}"

func newRoute(o openapi.Operation, price *big.Rat, handler http.Handler) *route {
	r := &route{method: o.Method, path: o.Path, price: price, handler: handler}
	for text := range strings.SplitSeq(o.Path[1:], "/") {
		s := segment{template: openapi.Parameter.ReplaceAllString(text, parameter)}
		if s.template != text && s.template != parameter {
			s.mixed = regexp.MustCompile("^" + pattern(s.template, ".+") + "$")
		}
		r.segments = append(r.segments, s)
	}
	own := strings.TrimPrefix(o.Path, o.BasePath)
	for text := range strings.SplitSeq(own, "/") {
		if word := fold(text); word != "" && !strings.Contains(word, "{") {
			r.words = append(r.words, word)
		}
	}
	start := func(value string) string {
		bases := []string{lenientPattern(o.BasePath, value)}
		for _, base := range o.OtherBasePaths {
			bases = append(bases, lenientPattern(base, value))
		}
		return "^(?:" + strings.Join(bases, "|") + ")?" + lenientPattern(own, value)
	}
	r.lenient = regexp.MustCompile(start("[^/]+") + `/?(?:[?#;].*)?$`)
	if r.subtree = r.lenient; own != "/" {
		r.subtree = regexp.MustCompile(start("[^/]*") + `(?:[/?#;].*)?$`)
	}
	return r
}

// pattern turns a segment's template into a regular expression, given one for a parameter's value.
func pattern(template, value string) string {
	return strings.ReplaceAll(regexp.QuoteMeta(template), regexp.QuoteMeta(parameter), value)
}

func lenientPattern(path, value string) (expression string) {
	for text := range strings.FieldsFuncSeq(openapi.Parameter.ReplaceAllString(path, parameter), func(r rune) bool { return r == '/' }) {
		expression += "/" + pattern(fold(text), value) + `\s*(?:[.;][^/]*)?`
	}
	return expression
}

func (s segment) literal() bool { return s.mixed == nil && s.template != parameter }

func (s segment) matches(text string) bool {
	switch {
	case s.mixed != nil:
		return s.mixed.MatchString(text)
	case s.template == parameter:
		return text != ""
	}
	return text == s.template
}

func (r *route) mayMatch(p path) bool {
	return !slices.ContainsFunc(r.words, func(word string) bool { return !strings.Contains(p.folded, word) })
}

// matches reports whether a path is this route's, exactly as the file spells it.
func (r *route) matches(p path) bool {
	if len(p.segments) != len(r.segments) {
		return false
	}
	for i, s := range r.segments {
		if !s.matches(p.segments[i]) {
			return false
		}
	}
	return true
}

// asSpecificAs reports whether r has no parameter where other has a literal. Of two
// routes that match a path, OpenAPI gives it to the more specific: /users/me before /users/{id}.
func (r *route) asSpecificAs(other *route) bool {
	ours, theirs := withoutTrailingSlash(r.segments), withoutTrailingSlash(other.segments)
	for i, s := range ours {
		if !s.literal() && (len(ours) != len(theirs) || theirs[i].template != parameter && theirs[i].template != s.template) {
			return false
		}
	}
	return true
}

func (r *route) moreSpecificThan(other *route) bool {
	return r.asSpecificAs(other) && !other.asSpecificAs(r)
}

func (r *route) dearerThan(price *big.Rat) bool { return r.price.Cmp(price) > 0 }

func withoutTrailingSlash(segments []segment) []segment {
	if last := len(segments) - 1; segments[last].template == "" {
		return segments[:last]
	}
	return segments
}
