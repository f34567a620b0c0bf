package rules

import (
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var isTemplate = syntax(`^/[a-zA-Z0-9_/:.\-~%]+$`)

// validTemplate is the stock check of a route template, made stricter: it also refuses encoded forms of path traversal.
func validTemplate(template string) bool {
	const maxDecodings = 5
	if !isTemplate(template) {
		return false
	}
	for range maxDecodings {
		decoded, err := url.PathUnescape(template)
		if err != nil || !utf8.ValidString(decoded) {
			return false
		}
		if decoded == template {
			return !strings.Contains(decoded, "..") && !strings.Contains(decoded, "//") && !strings.ContainsAny(decoded, "\x00\r\n\\")
		}
		template = decoded
	}
	return false
}

// templateMatches reports whether a canonical path is one of a template's.
func templateMatches(template, path string) bool {
	wanted, paid := strings.Split(template, "/"), strings.Split(path, "/")
	if len(wanted) != len(paid) {
		return false
	}
	for i, segment := range wanted {
		if len(segment) > 1 && segment[0] == ':' {
			if paid[i] == "" {
				return false
			}
			continue
		}
		want, wantErr := url.PathUnescape(segment)
		got, gotErr := url.PathUnescape(paid[i])
		if wantErr != nil || gotErr != nil || want != got {
			return false
		}
	}
	return true
}

// applyTemplate makes the content describe the whole route, if the template is valid and matches the path that was paid for.
func (c *Content) applyTemplate(template string, paid Location) bool {
	if c.Kind != HTTP || len(paid.Origin)+len(template) > maxURLChars || !validTemplate(template) || !templateMatches(template, paid.Path) {
		return false
	}
	c.Bazaar.RouteTemplate = template
	if c.Resource = paid.Origin + normalizeEscapes(template); c.Resource != paid.String() {
		c.ExampleURL = paid.String()
	}
	return true
}

// A schemaNode is as much of a JSON Schema as it takes to find an example in it.
type schemaNode struct {
	Properties map[string]jsontext.Value `json:"properties"`
	Examples   []jsontext.Value          `json:"examples"`
	Default    jsontext.Value            `json:"default"`
	Const      jsontext.Value            `json:"const"`
	Enum       []jsontext.Value          `json:"enum"`
}

// exampleAt returns the first text that the schema of a nested property offers as its value.
func exampleAt(schema jsontext.Value, path ...string) string {
	var node schemaNode
	if json.Unmarshal(schema, &node) != nil {
		return ""
	}
	if len(path) > 0 {
		return exampleAt(node.Properties[path[0]], path[1:]...)
	}
	for _, value := range slices.Concat(node.Examples, []jsontext.Value{node.Default, node.Const}, node.Enum) {
		if text := textOf(value); text != "" {
			return text
		}
	}
	return ""
}

// PreferredURL is the URL of a template with the examples that the seller's schema gives
// for its parameters, or "" if that is the ExampleURL already. The examples come from the schema
// because stock middleware overwrites info.input.pathParams with whatever path was asked for.
func (o *Offer) PreferredURL() string {
	if o == nil || o.Content.ExampleURL == "" {
		return ""
	}
	template, segments := strings.Split(o.Content.Resource, "/"), strings.Split(o.Content.ExampleURL, "/")
	if len(template) != len(segments) {
		return ""
	}
	for i, segment := range template {
		if name, ok := strings.CutPrefix(segment, ":"); ok {
			if example := exampleAt(o.Content.Bazaar.Schema, "input", "pathParams", name); example != "" {
				segments[i] = url.PathEscape(example)
			}
		}
	}
	preferred, err := Locate(strings.Join(segments, "/"))
	if err != nil || preferred.String() == o.Content.ExampleURL {
		return ""
	}
	return preferred.String()
}

// SellsTheSame reports whether another offer, which may be nil, is of the same resource and pays the same accounts.
func (o *Offer) SellsTheSame(other *Offer) bool {
	return other != nil && other.Content.Resource == o.Content.Resource && slices.Equal(other.Owners(), o.Owners())
}
