package schemacheck

import (
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// spaces is ECMAScript's \s, within a class. Each end is a class, so that neither can start or end a range.
const spaces = `\p{Z}\t-\r\x{feff}\p{Z}`

var errNotLinear = errors.New("the pattern has no equivalent that runs in linear time")

// A linear is an ECMAScript pattern, run by an engine that never backtracks.
type linear struct {
	*regexp.Regexp
	source string
}

func (l linear) String() string { return l.source }

func compileLinear(expression string) (jsonschema.Regexp, error) {
	if _, err := compilePattern(expression); err != nil {
		return nil, err
	}
	translated, ok := translate(expression)
	if !ok {
		return nil, errNotLinear
	}
	compiled, err := regexp.Compile(translated)
	return linear{compiled, expression}, err
}

// linearSteps is the most work that a pattern does for each byte of text.
func linearSteps(expression string) int {
	translated, _ := translate(expression)
	parsed, err := syntax.Parse(translated, syntax.Perl)
	if err != nil {
		return lightMatching
	}
	program, _ := syntax.Compile(parsed.Simplify()) // it never fails
	return len(program.Inst)
}

// translate writes a pattern in Go's syntax, if it uses only what is known to mean the same there.
func translate(expression string) (_ string, ok bool) {
	var out strings.Builder
	inClass := false
	for rest := expression; rest != ""; {
		piece := rest[:1]
		if piece == `\` && len(rest) > 1 {
			piece = rest[:2]
		}
		rest = rest[len(piece):]
		switch {
		case piece == `\s` && inClass:
			piece = spaces
		case piece == `\s`:
			piece = "[" + spaces + "]"
		case piece == `\S` && !inClass:
			piece = "[^" + spaces + "]"
		case piece == "." && !inClass:
			piece = `[^\n\r\x{2028}\x{2029}]`
		case piece[0] == '\\' && !strings.ContainsAny(piece[1:], `dDwWtnrfv^$\.*+?()[]{}|/-`),
			piece == "[" && (inClass || strings.HasPrefix(strings.TrimPrefix(rest, "^"), "]")),
			piece == "(" && !inClass && strings.HasPrefix(rest, "?") && !strings.HasPrefix(rest, "?:"),
			// Go takes a count with a leading zero for text.
			(piece == "{" || piece == ",") && len(rest) > 1 && rest[0] == '0' && '0' <= rest[1] && rest[1] <= '9':
			return "", false
		case piece == "[" || piece == "]":
			inClass = piece == "["
		}
		out.WriteString(piece)
	}
	return out.String(), true
}
