package pages

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/rules"
)

// maxSchemaParts bounds how many references and alternatives make up one schema.
const maxSchemaParts = 16

// A schema is a seller's JSON Schema of one value, with its local references followed and its allOf, anyOf and oneOf flattened into parts.
type schema struct {
	root  any // the document that "#" means
	parts []schemaPart
	// followed holds the references among the parts, which can form a cycle.
	followed []string
}

type schemaPart struct {
	keywords map[string]any
	// alternative marks one of several forms that the value may take. What it requires may be left out.
	alternative bool
}

func readSchema(document node) schema {
	var s schema
	_ = json.Unmarshal(document, &s.root) // anything but an object declares nothing
	s.add(s.root, false)
	return s
}

func (s *schema) add(value any, alternative bool) {
	keywords, ok := value.(map[string]any)
	if !ok || len(s.parts) == maxSchemaParts {
		return
	}
	s.parts = append(s.parts, schemaPart{keywords, alternative})
	if ref, ok := keywords["$ref"].(string); ok && strings.HasPrefix(ref, "#") && !slices.Contains(s.followed, ref) {
		s.followed = append(s.followed, ref)
		s.add(rules.ValueAt(s.root, jsontext.Pointer(ref[1:])), alternative)
	}
	for _, part := range asArray(keywords["allOf"]) {
		s.add(part, alternative)
	}
	// Generators write an optional value as a choice between it and null.
	forms := slices.DeleteFunc(slices.Concat(asArray(keywords["anyOf"]), asArray(keywords["oneOf"])), func(form any) bool {
		return asObject(form)["type"] == "null"
	})
	for _, form := range forms {
		s.add(form, alternative || len(forms) > 1)
	}
}

// inner returns the schema of a value inside this one, which pick finds in each part.
func (s schema) inner(pick func(keywords map[string]any) any) schema {
	inner := schema{root: s.root}
	for _, part := range s.parts {
		inner.add(pick(part.keywords), false)
	}
	return inner
}

func (s schema) property(name string) schema {
	return s.inner(func(keywords map[string]any) any { return asObject(keywords["properties"])[name] })
}

func (s schema) items() schema {
	return s.inner(func(keywords map[string]any) any { return keywords["items"] })
}

func (s schema) propertyNames() (names []string) {
	for _, part := range s.parts {
		names = slices.AppendSeq(names, maps.Keys(asObject(part.keywords["properties"])))
	}
	return names
}

func (s schema) required() map[string]bool {
	required := map[string]bool{}
	for _, part := range s.parts {
		for _, name := range asArray(part.keywords["required"]) {
			if name, ok := name.(string); ok && !part.alternative {
				required[name] = true
			}
		}
	}
	return required
}

// values returns, as text, what the parts give for these keywords. An array gives each of its elements.
func (s schema) values(keywords ...string) (values []string) {
	for _, keyword := range keywords {
		for _, part := range s.parts {
			value := part.keywords[keyword]
			elements, isArray := value.([]any)
			if !isArray && value != nil {
				elements = []any{value}
			}
			for _, element := range elements[:min(len(elements), maxValueLength)] {
				encoded, _ := json.Marshal(element, json.Deterministic(true)) // it has been JSON before
				values = append(values, node(encoded).String())
			}
		}
	}
	return slices.Compact(values)
}

func (s schema) first(keywords ...string) string { return cmp.Or(s.values(keywords...)...) }

func (s schema) isFile() bool { return s.first("format") == "binary" }

// typeName gives the value's choices if it has any, and otherwise its type.
func (s schema) typeName() string {
	own := func(s schema) string {
		return cmp.Or(strings.Join(s.values("enum", "const"), " | "), strings.Join(s.values("type"), " | "))
	}
	if items := own(s.items()); items != "" {
		return "array of " + items
	}
	if s.isFile() {
		return "file"
	}
	return own(s)
}

func asObject(value any) map[string]any {
	object, _ := value.(map[string]any)
	return object
}

func asArray(value any) []any {
	array, _ := value.([]any)
	return array
}
