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

func (n node) members() map[string]node {
	var raw map[string]jsontext.Value
	_ = json.Unmarshal(n, &raw) // anything but an object has no members
	members := make(map[string]node, len(raw))
	for name, value := range raw {
		members[name] = node(value)
	}
	return members
}

func (n node) at(path ...string) node {
	for _, name := range path {
		n = n.members()[name]
	}
	return n
}

func (n node) elements() []node {
	var raw []jsontext.Value
	_ = json.Unmarshal(n, &raw) // anything but an array has no elements
	elements := make([]node, len(raw))
	for i, value := range raw {
		elements[i] = node(value)
	}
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
