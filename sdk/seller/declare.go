package seller

import (
	"cmp"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/sdk/x402"
)

// maxDeclarationBytes keeps a 402's header, and the payment that echoes it,
// under the 16 KiB at which Node's client and many proxies give up.
const maxDeclarationBytes = 7 << 10

type object = map[string]any

// A Shape describes one part of a request or an answer. Each field is nil, or anything that encodes as JSON.
type Shape struct {
	// Schema is JSON Schema 2020-12. References within it, such as #/$defs/City, keep working.
	Schema any
	// Example must satisfy the schema. A Bazaar may send it in an unpaid request.
	Example any
}

// declare returns the extensions of the first of these declarations that fits in a header.
func (s *Seller) declare(name string, fullestFirst ...func() (object, error)) (jsontext.Value, error) {
	for i, build := range fullestFirst {
		bazaar, err := build()
		if err != nil {
			return nil, err
		}
		extensions, err := json.Marshal(object{"bazaar": bazaar}, json.Deterministic(true))
		if err != nil || len(extensions) <= maxDeclarationBytes {
			if i > 0 {
				s.config.Logger.Warn("Bazaars are given only part of a description, since the whole does not fit in a header", "resource", name)
			}
			return extensions, err
		}
	}
	return nil, fmt.Errorf("its description is over %d bytes even with no schemas: shorten the examples of its input", maxDeclarationBytes)
}

// declareRoute leaves out the output, and then the input's schemas, if they do not fit.
func (s *Seller) declareRoute(route Route) (jsontext.Value, error) {
	if route.Declaration != nil {
		return json.Marshal(object{"bazaar": route.Declaration})
	}
	noOutput := route
	noOutput.Output = Shape{}
	noSchemas := noOutput
	noSchemas.Query.Schema, noSchemas.Body.Schema = nil, nil
	return s.declare(route.name(), route.declaration, noOutput.declaration, noSchemas.declaration)
}

// declaration returns the route's bazaar extension, in the form that stock middleware gives it.
func (r Route) declaration() (object, error) {
	input := newSection("input", object{"type": "http", "method": r.Method})
	parts := map[string]Shape{"queryParams": r.Query}
	if r.Method == http.MethodPost || r.Method == http.MethodPut || r.Method == http.MethodPatch {
		input.fix("bodyType", cmp.Or(r.BodyType, "json"))
		parts["body"] = r.Body
	}
	template := r.template()
	if template != "" {
		pathParams, err := r.pathParams(template)
		if err != nil {
			return nil, err
		}
		parts["pathParams"] = pathParams
	}
	for name, shape := range parts {
		if err := input.add(name, shape); err != nil {
			return nil, err
		}
	}
	bazaar, err := newDeclaration(input, r.Output)
	if err == nil && template != "" {
		bazaar["routeTemplate"] = template
	}
	return bazaar, err
}

// pathParameter matches a whole segment that is or holds a parameter: {id}, {id}.json, {rest...} or :id.
var pathParameter = regexp.MustCompile(`/(?:[^/{]*\{|:)([\w.-]*\w)[^/]*`)

// template returns the path as a Bazaar writes it, or "" if it has no parameters.
func (r Route) template() string {
	var declared struct {
		RouteTemplate string `json:"routeTemplate"`
	}
	if json.Unmarshal(r.Declaration, &declared) == nil && declared.RouteTemplate != "" {
		return declared.RouteTemplate
	}
	if !pathParameter.MatchString(r.Path) {
		return ""
	}
	return pathParameter.ReplaceAllString(strings.TrimSuffix(r.Path, "{$}"), "/:$1")
}

// pathParams puts each parameter's example in its schema too, which is where a Bazaar looks for a URL to show.
func (r Route) pathParams(template string) (Shape, error) {
	var examples map[string]jsontext.Value
	var schema struct {
		Properties map[string]object `json:"properties"`
	}
	if err := cmp.Or(convert(r.PathParams.Example, &examples), convert(r.PathParams.Schema, &schema)); err != nil {
		return Shape{}, fmt.Errorf("pathParams: %w", err)
	}
	properties, texts := object{}, object{}
	for _, match := range pathParameter.FindAllStringSubmatch(template, -1) {
		// In a path every value is text, whatever its type in the handler.
		name, property := match[1], object{"type": "string"}
		for keyword, value := range schema.Properties[name] {
			if schema.Properties[name]["type"] == "string" || keyword == "description" {
				property[keyword] = value
			}
		}
		if example, ok := examples[name]; ok {
			texts[name], property["examples"] = x402.PlainText(example), []string{x402.PlainText(example)}
		}
		properties[name] = property
	}
	return Shape{Schema: object{"type": "object", "properties": properties}, Example: texts}, nil
}

// A section is the input or the output of a declaration, with the schemas of its members.
type section struct {
	name          string
	info, schemas object
}

func newSection(name string, fixed object) section {
	s := section{name, object{}, object{}}
	for member, value := range fixed {
		s.fix(member, value)
	}
	return s
}

func (s section) fix(member string, value any) {
	s.info[member], s.schemas[member] = value, object{"type": "string", "enum": []any{value}}
}

func (s section) add(member string, shape Shape) error {
	var schema, example any
	if err := convert(shape.Schema, &schema); err != nil {
		return fmt.Errorf("the schema of %s.%s: %w", s.name, member, err)
	}
	if err := convert(shape.Example, &example); err != nil {
		return fmt.Errorf("the example of %s.%s: %w", s.name, member, err)
	}
	if schema != nil {
		x402.NestSchema(schema, "#/properties/"+s.name+"/properties/"+member)
		s.schemas[member] = schema
	}
	if example != nil {
		s.info[member] = shape.Example // as it was given, so that large integers keep their digits
	}
	return nil
}

func newDeclaration(input section, output Shape) (object, error) {
	sections := []section{input}
	if output.Schema != nil || output.Example != nil {
		sections = append(sections, newSection("output", object{"type": "json"}))
		if err := sections[1].add("example", output); err != nil {
			return nil, err
		}
	}
	info, schemas := object{}, object{}
	for _, s := range sections {
		info[s.name], schemas[s.name] = s.info, object{"type": "object", "properties": s.schemas, "required": []string{"type"}}
	}
	return object{"info": info, "schema": object{
		"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object", "properties": schemas, "required": []string{"input"},
	}}, nil
}

// convert copies a value through its JSON.
func convert(from, to any) error {
	if raw, ok := from.(jsontext.Value); ok && len(raw) == 0 {
		return nil
	}
	encoded, err := json.Marshal(from)
	if err != nil {
		return err
	}
	return json.Unmarshal(encoded, to)
}
