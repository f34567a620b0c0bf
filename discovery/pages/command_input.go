package pages

import (
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/discovery"
	"github.com/souk402/souk/internal/platform/terminal"
	"github.com/souk402/souk/sdk/x402"
)

// maxInputLength is the most of a seller's example that a command includes.
const maxInputLength = 2000

// An argument is a flag of `souk pay`. Its value is some text, followed by a variable's value if it names one.
type argument struct {
	flag, text string
	variable   variable
	// unusable marks a value that is too long, or that `souk pay` would not read as it is meant.
	unusable bool
}

// inputArguments turns the seller's example into flags that the visitor can edit. If any part cannot be quoted, the whole
// example is left out, and `souk pay` reads it from the listing. replaceWith is then the flag with which to send other input.
func inputArguments(item discovery.Item, c contract) (_ []argument, replaceWith string) {
	always := c.headers.missing("--header")
	if strings.HasPrefix(item.Resource, "mcp://") {
		always = append(always, argument{flag: "--server", variable: variable{"MCP_URL", "the address of the seller’s server, which the listing does not give"}})
	}
	example := slices.Concat(c.headers.given("--header"), pathArguments(item), c.query.given("--query"), c.query.missing("--query"))
	if rules.HasBody(item.Souk.Method) || item.Type == bazaar.MCP {
		example = append(example, c.bodyArguments()...)
	}
	length := 0
	for _, a := range example {
		if length += len(a.text); length > maxInputLength || !a.quotable() {
			return always, example[len(example)-1].flag
		}
	}
	return append(example, always...), ""
}

// named returns an argument of the form NAME=VALUE, or NAME: VALUE for a header.
func named(flag, name, value string) argument {
	separator := "="
	if flag == "--header" {
		separator = ": "
	}
	// A form's field called "a=@path" would upload the buyer's file.
	return argument{flag: flag, text: name + separator + value, unusable: name == "" || strings.Contains(name, separator[:1])}
}

// quotable reports whether the text is unchanged by being shown on a page and pasted, in single quotes, into any shell.
// Shells disagree on quotes, and on a backslash before another or before the closing quote.
func (a argument) quotable() bool {
	return !a.unusable && terminal.Text(a.text) == a.text && !strings.ContainsAny(a.text, "'‘’‚‛") && !strings.Contains(a.text+`\`, `\\`)
}

func (a argument) String() string {
	word := a.flag + "="
	if a.text != "" || a.variable.Name == "" {
		word += terminal.Quote(a.text)
	}
	if a.variable.Name != "" {
		word += `"${` + a.variable.Name + `:?}"`
	}
	return word
}

// inputVariable names a variable after a field. The prefix keeps a seller from naming one that holds a secret.
func inputVariable(field, meaning string) variable {
	name := strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return '_'
	}, strings.ToUpper(field))
	return variable{"INPUT_" + name, meaning}
}

func pathArguments(item discovery.Item) (arguments []argument) {
	template, example := strings.Split(item.Resource, "/"), strings.Split(item.Souk.ExampleURL, "/")
	for i, segment := range template {
		if len(segment) > 1 && segment[0] == ':' && i < len(example) {
			value, _ := url.PathUnescape(example[i]) // a listed URL has only valid escapes
			arguments = append(arguments, named("--param", segment[1:], value))
		}
	}
	return arguments
}

// given returns an argument for each value of the example's members.
func (in input) given(flag string) (arguments []argument) {
	values := x402.FormValues(jsontext.Value(in.example), maxInputLength)
	if values == nil && in.example.kind() == '{' {
		return []argument{{flag: flag, unusable: true}}
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if flag == "--form-string" && in.schema.property(name).isFile() {
			arguments = append(arguments, upload(name))
			continue
		}
		for _, value := range values[name] {
			arguments = append(arguments, named(flag, name, value))
		}
	}
	return arguments
}

// missing returns an argument for each required member that the example lacks, with the value that its schema suggests or else a variable.
func (in input) missing(flag string) (arguments []argument) {
	given, required := in.example.members(), slices.Sorted(maps.Keys(in.schema.required()))
	for _, name := range required[:min(len(required), maxFieldsShown)] {
		declared := in.schema.property(name)
		suggested := declared.first("const", "examples", "default", "enum")
		a := named(flag, name, suggested)
		if flag == "--form-string" && declared.isFile() {
			a = upload(name)
		} else if suggested == "" || !a.quotable() {
			a = named(flag, name, "")
			a.variable = inputVariable(name, "your value for "+name+", which is required and has no example")
		}
		if given[name] == nil && a.quotable() {
			arguments = append(arguments, a)
		}
	}
	return arguments
}

func upload(name string) argument {
	a := named("--form", name, "@")
	a.variable = inputVariable(name, "the file to upload as "+name)
	return a
}

func (c contract) bodyArguments() []argument {
	flag, text := "--data", string(c.body.example)
	switch c.BodyType {
	case "form-data":
		return append(c.body.given("--form-string"), c.body.missing("--form-string")...)
	case "text":
		flag, text = "--text", c.body.example.String()
	}
	switch {
	case c.body.example != nil:
		return []argument{{flag: flag, text: text}}
	case c.BodyType == "text" || len(c.body.schema.required()) > 0:
		return []argument{{flag: flag, variable: inputVariable("body", "what to send, of which the seller gives no example")}}
	}
	return nil
}
