package openapi

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

const (
	// maxPlaceholderLength bounds a made-up string or array, whatever minimum its schema asks for.
	maxPlaceholderLength = 1024
	// maxSubschemas bounds the making of one value, since references can multiply a schema without end.
	maxSubschemas = 2000
)

// Placeholders for the formats that servers parse. The hosts and addresses are reserved for documentation.
var formatPlaceholders = map[string]string{
	"date": "2026-01-15", "date-time": "2026-01-15T12:00:00Z", "time": "12:00:00Z", "duration": "PT1H",
	"email": "user@example.com", "hostname": "example.com", "uri": "https://example.com/", "url": "https://example.com/",
	"ipv4": "192.0.2.1", "ipv6": "2001:db8::1", "byte": "ZXhhbXBsZQ==",
	"uuid": "00000000-0000-4000-8000-000000000000", "uuid4": "00000000-0000-4000-8000-000000000000",
}

// A composer builds a value from the examples inside a schema, and makes up what is required and has none.
type composer struct {
	output bool
	// ignoreExamples is for a schema whose own examples do not fit it.
	ignoreExamples bool

	placeholders []string // the paths of the values that were made up
	ancestors    []*openapi3.Schema
	visited      int
}

// stated returns the example that a schema gives for itself, or nil.
func stated(s *openapi3.Schema) any {
	if values := append(examples(s.Example, nil), s.Examples...); len(values) > 0 {
		return values[0]
	}
	return nil
}

// compose returns nil if a schema has no finite value.
func (c *composer) compose(s *openapi3.Schema, path string) any {
	if c.visited++; c.visited > maxSubschemas || slices.Contains(c.ancestors, s) {
		return nil
	}
	if isFile(s) {
		c.placeholders = append(c.placeholders, path)
		return upload{mediaType: s.ContentMediaType}
	}
	known := slices.Concat([]any{s.Const, stated(s), s.Default}, s.Enum)
	if c.ignoreExamples {
		known = append([]any{s.Const}, s.Enum...)
	}
	if i := slices.IndexFunc(known, func(value any) bool { return value != nil }); i >= 0 {
		return known[i]
	}
	c.ancestors = append(c.ancestors, s)
	defer func() { c.ancestors = c.ancestors[:len(c.ancestors)-1] }()

	var parts []any
	for _, ref := range s.AllOf {
		parts = append(parts, c.compose(schemaOf(ref), path))
	}
	for _, ref := range slices.Concat(s.OneOf, s.AnyOf) {
		if value := c.compose(schemaOf(ref), path); value != nil {
			parts = append(parts, value)
			break
		}
	}
	if len(s.AllOf)+len(s.OneOf)+len(s.AnyOf) == 0 || len(s.Properties) > 0 {
		parts = append(parts, c.byType(s, path))
	}
	return merge(parts)
}

// merge joins the parts that are objects. If none is, it returns the first.
func merge(parts []any) (merged any) {
	for _, part := range parts {
		members, isObject := part.(object)
		into, isMerging := merged.(object)
		switch {
		case isObject && isMerging:
			maps.Copy(into, members)
		case isObject:
			merged = maps.Clone(members)
		case merged == nil:
			merged = part
		}
	}
	return merged
}

func (c *composer) byType(s *openapi3.Schema, path string) any {
	switch {
	case s.Type.Is("null"):
		return nil
	case s.Type.Includes("object") || len(s.Properties) > 0:
		return c.object(s, path)
	case s.Type.Includes("array"):
		return c.array(s, path)
	}
	c.placeholders = append(c.placeholders, path)
	switch {
	case s.Type.Includes("boolean"):
		return true
	case s.Type.Includes("integer"), s.Type.Includes("number"):
		return number(s)
	}
	text := cmp.Or(formatPlaceholders[s.Format], "example")
	text += strings.Repeat("x", max(0, int(min(s.MinLength, maxPlaceholderLength))-len(text)))
	if s.MaxLength != nil {
		text = text[:min(uint64(len(text)), *s.MaxLength)]
	}
	return text
}

func (c *composer) object(s *openapi3.Schema, path string) object {
	members := object{}
	for name, ref := range sorted(s.Properties) {
		required := slices.Contains(s.Required, name)
		if hidden(ref, c.output) || !required && (c.ignoreExamples || stated(schemaOf(ref)) == nil) {
			continue
		}
		members[name] = c.compose(schemaOf(ref), path+"."+name)
	}
	return members
}

func (c *composer) array(s *openapi3.Schema, path string) []any {
	items := []any{}
	for _, ref := range s.PrefixItems {
		items = append(items, c.compose(schemaOf(ref), path))
	}
	for length := int(min(max(s.MinItems, 1), maxPlaceholderLength)); len(items) < length; {
		item := c.compose(schemaOf(s.Items), path)
		if item == nil {
			break
		}
		items = append(items, item)
	}
	return items
}

// number returns 1, or else a number near it within a schema's bounds.
func number(s *openapi3.Schema) float64 {
	low, openLow := bound(s.Min, s.ExclusiveMin, math.Inf(-1))
	high, openHigh := bound(s.Max, s.ExclusiveMax, math.Inf(1))
	step := 1.0
	if s.MultipleOf != nil && *s.MultipleOf > 0 {
		step = *s.MultipleOf
	}
	nearest := math.Ceil(min(max(1, low), high)/step) * step
	for _, value := range []float64{nearest, nearest + step, nearest - step} {
		if (value > low || value == low && !openLow) && (value < high || value == high && !openHigh) {
			return value
		}
	}
	return (low + high) / 2
}

func bound(inclusive *float64, exclusive openapi3.ExclusiveBound, none float64) (limit float64, open bool) {
	switch {
	case exclusive.Value != nil:
		return *exclusive.Value, true
	case inclusive != nil:
		return *inclusive, exclusive.IsTrue()
	}
	return none, false
}
