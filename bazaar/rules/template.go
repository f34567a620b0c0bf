package rules

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

var isTemplate = regexp.MustCompile(`^/[a-zA-Z0-9_/:.\-~%]+$`).MatchString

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

// pathExample returns the first text that a decoded schema offers as the value of a path parameter.
func pathExample(schema any, name string) string {
	parameter := ValueAt(schema, jsontext.Pointer("/properties/input/properties/pathParams/properties").AppendToken(name))
	examples, _ := ValueAt(parameter, "/examples").([]any)
	enum, _ := ValueAt(parameter, "/enum").([]any)
	for _, value := range slices.Concat(examples, []any{ValueAt(parameter, "/default"), ValueAt(parameter, "/const")}, enum) {
		if text, _ := value.(string); text != "" {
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
	var schema any
	if len(template) != len(segments) || json.Unmarshal(o.Content.Bazaar.Schema, &schema) != nil {
		return ""
	}
	for i, segment := range template {
		if name, ok := strings.CutPrefix(segment, ":"); ok {
			if example := pathExample(schema, name); example != "" {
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

// SameResourceAndOwners reports whether another offer, which may be nil, is of the same resource and pays the same accounts.
func (o *Offer) SameResourceAndOwners(other *Offer) bool {
	return other != nil && other.Content.Resource == o.Content.Resource && slices.Equal(other.Owners(), o.Owners())
}
