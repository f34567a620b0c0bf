// Package listed turns a Bazaar's listing and a buyer's input into the request that calls it.
package listed

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

// maxFormBytes bounds the flattening of an object into a query, headers or a form. It is far above what a server takes.
const maxFormBytes = 1 << 20

// A Resource is a catalog's item, with its declaration read.
type Resource struct {
	bazaar.Item
	Method   string // empty for a tool
	ToolName string
	declared declaration
}

// A declaration is info.input of the bazaar extension.
type declaration struct {
	httpInput
	Method      jsontext.Value `json:"method"`
	BodyType    jsontext.Value `json:"bodyType"`
	ToolName    jsontext.Value `json:"toolName"`
	Transport   jsontext.Value `json:"transport"`
	InputSchema jsontext.Value `json:"inputSchema"`
	Example     jsontext.Value `json:"example"` // a tool's arguments
}

// An httpInput is an HTTP request as a declaration's example gives it, and as an agent does.
type httpInput struct {
	PathParams  jsontext.Value `json:"pathParams,omitzero"`
	QueryParams jsontext.Value `json:"queryParams,omitzero"`
	Headers     jsontext.Value `json:"headers,omitzero"`
	Body        jsontext.Value `json:"body,omitzero"`
}

// NewResource reads an item from any Bazaar.
func NewResource(item bazaar.Item) Resource {
	var info struct {
		Input declaration `json:"input"`
	}
	_ = json.Unmarshal(item.Extensions.Bazaar.Info, &info, x402.Lenient) // Then it declares nothing.
	r := Resource{Item: item, declared: info.Input}
	if r.IsTool() {
		r.ToolName = cmp.Or(item.Souk.ToolName, x402.PlainText(r.declared.ToolName))
	} else {
		r.Method = cmp.Or(item.Souk.Method, strings.ToUpper(x402.PlainText(r.declared.Method)), http.MethodGet)
	}
	return r
}

// IsTool reports whether the resource is an MCP tool.
func (r Resource) IsTool() bool { return r.Type == bazaar.TypeMCP }

// HasServer is false for a tool that is listed without its server's address.
func (r Resource) HasServer() bool { return !strings.HasPrefix(r.Resource, "mcp://") }

// BodyType returns the kind of body that the resource takes, or "" if its method has none. declared is false if that is a guess.
func (r Resource) BodyType() (bodyType string, declared bool) {
	if !rules.HasBody(r.Method) {
		return "", true
	}
	return cmp.Or(x402.PlainText(r.declared.BodyType), BodyJSON), len(r.declared.BodyType) > 0
}

// Example returns the input that the listing declares, but for its path parameters. It is the seller's text, so nothing in it names a file.
func (r Resource) Example() Input {
	in := r.fromJSON(r.declared.httpInput)
	if in.Params = nil; r.IsTool() && r.declared.Example.Kind() == '{' {
		in.BodyType, in.Body = BodyJSON, r.declared.Example
	}
	return in
}

func (r Resource) fromJSON(given httpInput) Input {
	in := Input{Params: x402.FormValues(given.PathParams, maxFormBytes), Query: x402.FormValues(given.QueryParams, maxFormBytes), Header: http.Header{}}
	for name, values := range x402.FormValues(given.Headers, maxFormBytes) {
		in.Header[http.CanonicalHeaderKey(name)] = values
	}
	switch bodyType, _ := r.BodyType(); {
	case len(given.Body) == 0:
	case bodyType == BodyJSON:
		in.BodyType, in.Body = BodyJSON, given.Body
	case bodyType == BodyText:
		in.BodyType, in.Body = BodyText, []byte(x402.PlainText(given.Body))
	case bodyType == BodyForm:
		in.BodyType = BodyForm
		fields := x402.FormValues(given.Body, maxFormBytes)
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			for _, value := range fields[name] {
				in.Form = append(in.Form, FormField{Name: name, Value: []byte(value)})
			}
		}
	}
	return in
}

// Request returns the call of the resource at a URL, which is usually from Address.
func (r Resource) Request(target string, in Input) (buyer.Request, error) {
	if r.IsTool() {
		return in.ToolRequest(target, buyer.Tool{Name: r.ToolName, Transport: x402.PlainText(r.declared.Transport)})
	}
	if bodyType, _ := r.BodyType(); in.BodyType == "" && bodyType == BodyJSON {
		in.BodyType, in.Body = BodyJSON, []byte("{}") // as the Bazaar's own check sends
	}
	return in.HTTPRequest(r.Method, target)
}

// Address returns the resource's URL with a value, as one segment, in the place of each path parameter.
func (r Resource) Address(params url.Values) (string, error) {
	// Souk says which resources are templates. Other Bazaars need not.
	isTemplate := r.Extensions.Bazaar.RouteTemplate != "" || len(r.Souk.Listings) == 0
	segments, unused := strings.Split(r.Resource, "/"), maps.Clone(params)
	for i, segment := range segments {
		name, ok := strings.CutPrefix(segment, ":")
		if !isTemplate || !ok || name == "" {
			continue
		}
		switch values := params[name]; {
		case len(values) != 1:
			return "", fmt.Errorf("%s needs one value for %s", r.Resource, name)
		case values[0] == "" || values[0] == "." || values[0] == "..":
			return "", fmt.Errorf("%s=%q would name another route", name, values[0])
		}
		segments[i] = url.PathEscape(params.Get(name))
		delete(unused, name)
	}
	if len(unused) > 0 {
		return "", fmt.Errorf("%s has no parameter %s", r.Resource, slices.Min(slices.Collect(maps.Keys(unused))))
	}
	return strings.Join(segments, "/"), nil
}

// Details are what a buyer needs to write an input.
type Details struct {
	// InputSchema and Example are of the object that ReadInput takes.
	InputSchema jsontext.Value `json:"inputSchema,omitzero"`
	Example     jsontext.Value `json:"example,omitzero"`
	BodyType    string         `json:"bodyType,omitempty"`
	// Definitions are what the schema's references may lead to.
	Definitions jsontext.Value `json:"$defs,omitzero"`
	Output      jsontext.Value `json:"output,omitzero"`
}

// Details returns the parts of the declaration that concern a buyer.
func (r Resource) Details() (d Details) {
	var info struct {
		Output jsontext.Value `json:"output"`
	}
	_ = json.Unmarshal(r.Extensions.Bazaar.Info, &info, x402.Lenient) // Then it shows no output.
	if d.Output = info.Output; r.IsTool() {
		d.InputSchema, d.Example = r.declared.InputSchema, r.declared.Example
		return d
	}
	schema := r.schema()
	parts := schema.Properties.Input.Properties
	maps.DeleteFunc(parts, func(name string, _ jsontext.Value) bool {
		return !slices.Contains([]string{"pathParams", "queryParams", "headers", "body"}, name)
	})
	// All of this was read as JSON, so it can be written.
	d.InputSchema, _ = json.Marshal(map[string]any{"type": "object", "properties": parts}, x402.Lenient, json.Deterministic(true))
	d.Example, _ = json.Marshal(r.declared.httpInput, x402.Lenient)
	d.BodyType, _ = r.BodyType()
	d.Definitions = schema.Definitions
	return d
}

// An infoSchema is the listing's schema of its whole declaration.
type infoSchema struct {
	Definitions jsontext.Value `json:"$defs"`
	Properties  struct {
		Input struct {
			Properties map[string]jsontext.Value `json:"properties"`
		} `json:"input"`
	} `json:"properties"`
}

func (r Resource) schema() (schema infoSchema) {
	_ = json.Unmarshal(r.Extensions.Bazaar.Schema, &schema, x402.Lenient) // Then it describes no part.
	return schema
}
