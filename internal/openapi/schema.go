package openapi

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/x402"
)

// whole is the depth of a schema that is not cut short.
const whole = 64

type object = map[string]any

// encode returns null for the few YAML values, such as .inf, that JSON lacks.
func encode(value any) jsontext.Value {
	text, err := json.Marshal(value, json.Deterministic(true), x402.Lenient)
	if err != nil {
		return jsontext.Value("null")
	}
	return text
}

// A converter turns OpenAPI's schemas into JSON Schema 2020-12 that stands alone.
// It inlines references. A schema that contains itself goes into definitions, which must become the root's $defs.
type converter struct {
	validPattern func(string) bool
	definitions  object
	names        map[*openapi3.Schema]string
	ancestors    []*openapi3.Schema
	// room is how many more bytes of keywords are of any use. Inlining references can multiply a schema without end.
	room int

	// output is true for a response, which has the readOnly properties and not the writeOnly ones.
	output bool
	// depth is how many levels of subschemas to keep. A schema that is cut short accepts more, never less.
	depth int
}

func newConverter(validPattern func(string) bool, room int) *converter {
	return &converter{validPattern: validPattern, definitions: object{}, room: room}
}

// convertField returns the schema of a field, to a depth.
func (c *converter) convertField(f *field, depth int) object {
	if depth == 0 {
		return object{}
	}
	c.output, c.depth, c.names = f.in == inOutput, depth, map[*openapi3.Schema]string{}
	schema := c.convert(f.schema)
	if f.description != "" {
		schema["description"] = f.description
	}
	return schema
}

func (c *converter) overflowed() bool { return c.room < 0 }

func (c *converter) convert(s *openapi3.Schema) object {
	if c.overflowed() {
		return object{}
	}
	if slices.Contains(c.ancestors, s) {
		if c.names[s] == "" {
			c.names[s] = "recursive" + strconv.Itoa(len(c.definitions)+1)
			c.definitions[c.names[s]] = true // reserves the name
		}
		return object{"$ref": "#/$defs/" + c.names[s]}
	}
	schema := c.ownKeywords(s)
	if len(c.ancestors) < c.depth {
		c.ancestors = append(c.ancestors, s)
		c.addSubschemas(schema, s)
		c.ancestors = c.ancestors[:len(c.ancestors)-1]
	}
	if s.Nullable {
		schema = withNull(schema, s)
	}
	if name := c.names[s]; name != "" {
		c.definitions[name] = maps.Clone(schema)
	}
	return schema
}

// ownKeywords converts the keywords that hold no subschema. Titles are left out, since generators make them from names.
func (c *converter) ownKeywords(s *openapi3.Schema) object {
	if s.Always != nil && !*s.Always {
		return object{"not": object{}}
	}
	plain := openapi3.Schema{
		Type: s.Type, Format: s.Format, Description: s.Description, Enum: s.Enum, Const: s.Const, Default: s.Default,
		Examples: append(examples(s.Example, nil), s.Examples...), Deprecated: s.Deprecated,
		Min: s.Min, Max: s.Max, ExclusiveMin: s.ExclusiveMin, ExclusiveMax: s.ExclusiveMax, MultipleOf: s.MultipleOf,
		MinLength: s.MinLength, MaxLength: s.MaxLength, ContentMediaType: s.ContentMediaType, ContentEncoding: s.ContentEncoding,
		MinItems: s.MinItems, MaxItems: s.MaxItems, UniqueItems: s.UniqueItems,
		MinProps: s.MinProps, MaxProps: s.MaxProps, DependentRequired: s.DependentRequired,
		Required: slices.DeleteFunc(slices.Clone(s.Required), func(name string) bool { return hidden(s.Properties[name], c.output) }),
	}
	if s.Pattern != "" && c.validPattern(s.Pattern) {
		plain.Pattern = s.Pattern
	}
	if isFile(s) {
		plain.Format = "binary"
	}
	if c.depth < whole {
		plain.Examples = nil
	}
	if c.depth <= 1 {
		plain.Description, plain.Enum, plain.Default = "", nil, nil
	}
	schema, text := object{}, encode(plain)
	c.room -= len(text)
	_ = json.Unmarshal(text, &schema) // What cannot be written as JSON is left out.
	if schema == nil {
		return object{}
	}
	// In 3.0 these are flags on the inclusive bounds.
	for exclusive, inclusive := range map[string]string{"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"} {
		if flag, ok := schema[exclusive].(bool); ok {
			if delete(schema, exclusive); flag && schema[inclusive] != nil {
				schema[exclusive] = schema[inclusive]
				delete(schema, inclusive)
			}
		}
	}
	return schema
}

func (c *converter) addSubschemas(schema object, s *openapi3.Schema) {
	single := map[string]*openapi3.SchemaRef{"items": s.Items, "additionalProperties": s.AdditionalProperties.Schema, "propertyNames": s.PropertyNames}
	lists := map[string]openapi3.SchemaRefs{"allOf": s.AllOf, "anyOf": s.AnyOf, "prefixItems": s.PrefixItems}
	// Under these keywords, a subschema that accepts more makes its parent accept less.
	if c.depth == whole {
		maps.Copy(single, map[string]*openapi3.SchemaRef{"not": s.Not, "if": s.If, "then": s.Then, "else": s.Else, "contains": s.Contains})
	}
	// The alternatives under a discriminator may overlap, since it is what tells them apart.
	if c.depth == whole && s.Discriminator == nil {
		lists["oneOf"] = s.OneOf
	} else if len(s.AnyOf) == 0 {
		lists["anyOf"] = s.OneOf
	}

	for keyword, ref := range sorted(single) {
		if ref != nil {
			schema[keyword] = c.convert(schemaOf(ref))
		}
	}
	for keyword, refs := range sorted(lists) {
		var list []any
		for _, ref := range refs {
			list = append(list, c.convert(schemaOf(ref)))
		}
		if list != nil {
			schema[keyword] = list
		}
	}
	for keyword, refs := range sorted(map[string]openapi3.Schemas{"properties": s.Properties, "patternProperties": s.PatternProperties}) {
		named := object{}
		for name, ref := range sorted(refs) {
			if !hidden(ref, c.output) {
				named[name] = c.convert(schemaOf(ref))
			}
		}
		if len(named) > 0 {
			schema[keyword] = named
		}
	}
	if allowed := s.AdditionalProperties.Has; allowed != nil && !*allowed {
		schema["additionalProperties"] = false
	}
}

// hidden reports whether a property belongs only to the other direction.
func hidden(property *openapi3.SchemaRef, output bool) bool {
	if output {
		return schemaOf(property).WriteOnly
	}
	return schemaOf(property).ReadOnly
}

// withNull says 3.0's nullable in JSON Schema.
func withNull(schema object, s *openapi3.Schema) object {
	if len(s.Type.Slice()) == 0 || len(s.Enum)+len(s.AllOf)+len(s.AnyOf)+len(s.OneOf) > 0 {
		return object{"anyOf": []any{schema, object{"type": "null"}}}
	}
	if !s.Type.Includes("null") {
		schema["type"] = append(slices.Clone(s.Type.Slice()), "null")
	}
	return schema
}

// isFile reports whether a schema is of raw bytes, which 3.0 says with a format and 3.1 with a media type.
func isFile(s *openapi3.Schema) bool {
	return s.Format == "binary" || s.ContentMediaType != "" && s.ContentEncoding == "" && !strings.HasSuffix(s.ContentMediaType, "json")
}
