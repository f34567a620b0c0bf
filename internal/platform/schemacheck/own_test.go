package schemacheck

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/seeded"
)

func TestOwnSchemasRunInProcessOnlyWhenTheyCannotBeSlow(t *testing.T) {
	t.Parallel()
	const referring = `{"$id":"urn:x","$defs":{"a/b":{"pattern":"^\\S+$"}},"items":{"$ref":"#/$defs/a~1b"},"uniqueItems":true}`
	for _, tt := range []struct {
		schema, document string
		inProcess        bool
	}{
		{referring, `["a","b"]`, true},
		{referring, `["a b"]`, true},
		{referring, `["a","a"]`, true},
		{referring, list("1", 300), false},
		{referring, sized(lightBytes + 1), false},
		{`{"pattern":"^(a+)+$"}`, `"` + strings.Repeat("a", 12) + `!"`, true},
		{`{"patternProperties":{"a{1,900}b":false}}`, `{"ab":1}`, true},
		{`{"patternProperties":{"a{1,900}b":false}}`, `{"` + strings.Repeat("b", 2000) + `":1}`, false},
		{`{"pattern":"^(?=a)"}`, `"b"`, false},
		{`{"format":"regex"}`, `"a"`, false},
		{doubling(2), `{}`, true},
		{doubling(14), `{}`, false},
		{`{"items":{"$ref":"#"}}`, `[[]]`, false},
		{`{"$defs":{"a":{"items":{"$ref":"#/$defs/a"}}}}`, `[[]]`, false},
		{`{"$defs":{"a":{"$anchor":"a"}},"$ref":"#a"}`, `1`, false},
		{`{"$defs":{"a":{"$id":"urn:a"}},"$ref":"#/$defs/a"}`, `1`, false},
	} {
		c, schema, document := newChecker(t), []byte(tt.schema), []byte(tt.document)
		got, want := c.Own("input", schema).Validate(t.Context(), document), verdict{failure: judgeOnce(request{Schema: schema, Document: document})}.err()
		if inProcess := !usedChild(c); inProcess != tt.inProcess || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%.60s with %.20s: got %v, in process: %v; want %v", tt.schema, tt.document, got, inProcess, want)
		}
		c.Close()
	}
}

func TestALinearPatternMatchesWhatTheChildsEngineDoes(t *testing.T) {
	t.Parallel()
	pieces := strings.Fields(`a b z é 😀 0 - , : . ^ $ * + ? | ( ) (?: (?i: [ [^ ] { } {2} {1,} {0,2} {01} {,2} [a-z] [\s-z] [\w-] [^\s@] [[:alpha:]]
		\d \D \w \W \s \S \b \n \v \. \- \\ \] \/ \A \z \1 \u0061 \p{L}`)
	letters := []rune("abz_Aé😀0٣-,:.[]{}\\/ \t\n\v\r\u0085\u00a0\u180e\u2003\u2028\ufeff")
	seeded.Check(t, func(t *rapid.T) {
		texts := rapid.SliceOfN(rapid.StringOfN(rapid.SampledFrom(letters), 0, 3, -1), 40, 40).Draw(t, "texts")
		for _, parts := range rapid.SliceOfN(rapid.SliceOfN(rapid.SampledFrom(pieces), 1, 6), 20, 20).Draw(t, "patterns") {
			expression := strings.Join(parts, "")
			quick, err := compileLinear(expression)
			if err != nil {
				continue
			}
			full, _ := compilePattern(expression)
			for _, text := range texts {
				if quick.MatchString(text) != full.MatchString(text) {
					t.Fatalf("%q against %+q: only one matches; the child says %v", expression, text, full.MatchString(text))
				}
			}
		}
	})
}
