package openapi

import (
	"cmp"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
)

// Where in a request or a response a field is, besides the places that a parameter's "in" names.
const (
	inBody   = "body"
	inOutput = "output"
)

const (
	multipartForm  = "multipart/form-data"
	urlencodedForm = "application/x-www-form-urlencoded"
)

// A field is a parameter, the request's body or the response's.
type field struct {
	in, name, description string
	required              bool
	schema                *openapi3.Schema
	parameter             *openapi3.Parameter
	mediaType             string
	encoding              map[string]*openapi3.Encoding

	// given holds the examples that stand beside the schema.
	given []any
	// example is the one in use, or nil.
	example any
}

func (f *field) String() string { return strings.TrimSuffix(f.in+"."+f.name, ".") }

// A call is what an operation takes and gives.
type call struct {
	path       string
	parameters []*field
	// body and output have no mediaType if there is none.
	body, output *field
}

func newCall(path string, item *openapi3.PathItem, source *openapi3.Operation) call {
	c := call{path: path, body: &field{in: inBody}, output: &field{in: inOutput}}
	// An operation's parameter replaces its path's.
	for _, ref := range slices.Concat(source.Parameters, item.Parameters) {
		if ref != nil && ref.Value != nil && !isIgnored(ref.Value) && c.parameter(ref.Value.In, ref.Value.Name) == nil {
			c.parameters = append(c.parameters, newParameter(ref.Value))
		}
	}
	for _, match := range Parameter.FindAllStringSubmatch(path, -1) {
		if c.parameter(openapi3.ParameterInPath, match[1]) == nil {
			c.parameters = append(c.parameters, newParameter(openapi3.NewPathParameter(match[1]).WithSchema(openapi3.NewStringSchema())))
		}
	}
	if ref := source.RequestBody; ref != nil && ref.Value != nil {
		c.body.description = ref.Value.Description
		c.body.readContent(ref.Value.Content, isJSON, isForm, isText)
		// Even an optional body gets an example: Bazaars expect one.
		c.body.required = c.body.mediaType != ""
	}
	for status, ref := range sorted(source.Responses.Map()) {
		if (strings.HasPrefix(status, "2") || status == "default") && ref != nil && ref.Value != nil {
			c.output.readContent(ref.Value.Content, isJSON)
			break
		}
	}
	return c
}

// OpenAPI says to ignore a parameter for the first three. The others are no input of a call either.
var ignoredHeaders = []string{"accept", "content-type", "authorization", "payment-signature", "x402-payer"}

func isIgnored(p *openapi3.Parameter) bool {
	return p.In == openapi3.ParameterInHeader && slices.Contains(ignoredHeaders, strings.ToLower(p.Name))
}

func (c call) parameter(in, name string) *field {
	if i := slices.IndexFunc(c.parameters, func(f *field) bool { return f.in == in && f.name == name }); i >= 0 {
		return c.parameters[i]
	}
	return nil
}

func newParameter(p *openapi3.Parameter) *field {
	f := &field{
		in: p.In, name: p.Name, description: p.Description, required: p.Required || p.In == openapi3.ParameterInPath,
		schema: schemaOf(p.Schema), parameter: p, given: examples(p.Example, p.Examples),
	}
	f.readContent(p.Content)
	return f
}

// readContent takes the first media type of the most preferred kind.
func (f *field) readContent(content openapi3.Content, preferred ...func(mediaType string) bool) {
	for _, wanted := range append(preferred, func(string) bool { return true }) {
		for name, media := range sorted(content) {
			media = cmp.Or(media, &openapi3.MediaType{})
			mediaType, _, _ := strings.Cut(strings.ToLower(name), ";")
			// FastAPI adds an empty JSON response beside the image or stream that an operation declares.
			filler := len(content) > 1 && isJSON(mediaType) && schemaOf(media.Schema).IsEmpty() && media.Example == nil && len(media.Examples) == 0
			if wanted(mediaType) && (!filler || f.in != inOutput) {
				f.mediaType, f.schema, f.encoding = strings.TrimSpace(mediaType), schemaOf(media.Schema), media.Encoding
				f.given = append(f.given, examples(media.Example, media.Examples)...)
				return
			}
		}
	}
}

func isJSON(mediaType string) bool {
	return mediaType == "application/json" || strings.HasSuffix(mediaType, "+json")
}

func isForm(mediaType string) bool { return mediaType == multipartForm || mediaType == urlencodedForm }

func isText(mediaType string) bool { return strings.HasPrefix(mediaType, "text/") }

func schemaOf(ref *openapi3.SchemaRef) *openapi3.Schema {
	if ref == nil || ref.Value == nil {
		return &openapi3.Schema{}
	}
	return ref.Value
}

func examples(one any, named openapi3.Examples) (values []any) {
	values = append(values, one)
	for _, ref := range sorted(named) {
		if ref != nil && ref.Value != nil {
			values = append(values, ref.Value.Value)
		}
	}
	return slices.DeleteFunc(values, func(value any) bool { return value == nil })
}

var unfitForTemplate = regexp.MustCompile(`[^a-zA-Z0-9_:.~-]`)

// routeTemplate writes the path as Bazaars do, and returns the parameters of that form. A Bazaar's parameter
// is a whole segment, so a segment such as {id}.png becomes one parameter, :id.png.
func (c call) routeTemplate() (template string, parameters []*field) {
	segments := strings.Split(c.path, "/")
	for i, segment := range segments {
		match := Parameter.FindStringSubmatch(segment)
		if match == nil {
			segments[i] = unfitForTemplate.ReplaceAllStringFunc(segment, func(character string) string {
				return strings.ReplaceAll(url.QueryEscape(character), "+", "%20")
			})
			continue
		}
		f := *c.parameter(openapi3.ParameterInPath, match[1])
		if match[0] != segment {
			f = field{in: f.in, required: true, schema: openapi3.NewStringSchema(), description: "Of the form " + segment}
			if filled, complete := c.fill(segment); complete {
				f.example = filled
			}
		}
		f.name = unfitForTemplate.ReplaceAllString(Parameter.ReplaceAllString(segment, "$1"), "_")
		segments[i], parameters = ":"+f.name, append(parameters, &f)
	}
	if parameters == nil {
		return "", nil
	}
	return strings.Join(segments, "/"), parameters
}

// fill puts each parameter's example into a segment of the path.
func (c call) fill(segment string) (filled string, complete bool) {
	complete = true
	filled = Parameter.ReplaceAllStringFunc(segment, func(braced string) string {
		example := c.parameter(openapi3.ParameterInPath, strings.Trim(braced, "{}")).example
		complete = complete && example != nil
		return strings.Join(texts(example), ",")
	})
	return filled, complete
}
