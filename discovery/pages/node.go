package pages

import (
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/x402"
)

const maxExampleLength = 4000

// A node is a seller's JSON, in which anything may be missing or of another type.
type node jsontext.Value

// UnmarshalJSON keeps the value as it is written.
func (n *node) UnmarshalJSON(data []byte) error { return (*jsontext.Value)(n).UnmarshalJSON(data) }

func (n node) members() (members map[string]node) {
	_ = json.Unmarshal(n, &members) // anything but an object has no members
	return members
}

func (n node) at(name string) node { return n.members()[name] }

func (n node) elements() (elements []node) {
	_ = json.Unmarshal(n, &elements) // anything but an array has no elements
	return elements
}

// String returns a string's text, or any other value's JSON.
func (n node) String() string { return x402.PlainText(jsontext.Value(n)) }

func (n node) kind() jsontext.Kind { return jsontext.Value(n).Kind() }

func (n node) strings() []string {
	var texts []string
	for _, element := range n.elements() {
		texts = append(texts, element.String())
	}
	return texts
}

func (n node) indented() string {
	value := jsontext.Value(n).Clone()
	if value.Indent(jsontext.WithIndent("  ")) != nil {
		return ""
	}
	return printable(string(value))
}

// printable keeps an example's lines, and takes out its control characters.
func printable(example string) string {
	lines := strings.Split(shorten.End(example, maxExampleLength), "\n")
	for i, line := range lines {
		lines[i] = terminal.Text(line)
	}
	return strings.Join(lines, "\n")
}
