package cli

import (
	"strings"
	"testing"
)

func TestOnlyShallowJSONIsIndented(t *testing.T) {
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	for value, want := range map[string]string{`{"a":[1],"b":{}}`: "{\n  \"a\": [\n    1\n  ],\n  \"b\": {}\n}", deep: deep} {
		if got := string(indented([]byte(value))); got != want {
			t.Errorf("got %.60q, of %d bytes", got, len(got))
		}
	}
}
