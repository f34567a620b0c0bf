package rules

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/internal/platform/shorten"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// ExtensionKey is the name of the extension in x402 messages.
	ExtensionKey     = "bazaar"
	maxToolNameChars = 128
	// MaxExampleBytes bounds the example that is sent to an origin.
	MaxExampleBytes = 16 << 10

	declareFix = "Build it with declareDiscoveryExtension from @x402/extensions/bazaar."
)

var (
	queryMethods = []string{"GET", "HEAD", "DELETE"}
	bodyMethods  = []string{"POST", "PUT", "PATCH"}
)

// HasBody reports whether requests with this method carry a body.
func HasBody(method string) bool { return slices.Contains(bodyMethods, method) }

// ValidMethod reports whether a resource can be listed under this method.
func ValidMethod(method string) bool { return HasBody(method) || slices.Contains(queryMethods, method) }

// extensionFields is a bazaar extension whose fields may be of any JSON type.
type extensionFields struct {
	Info          jsontext.Value `json:"info"`
	Schema        jsontext.Value `json:"schema"`
	RouteTemplate jsontext.Value `json:"routeTemplate"`
}

// inputFields is the extension's info.input, whose fields may be of any JSON type.
type inputFields struct {
	Type        jsontext.Value `json:"type"`
	Method      jsontext.Value `json:"method"`
	BodyType    jsontext.Value `json:"bodyType"`
	Body        jsontext.Value `json:"body"`
	QueryParams jsontext.Value `json:"queryParams"`
	ToolName    jsontext.Value `json:"toolName"`
	InputSchema jsontext.Value `json:"inputSchema"`
	Transport   jsontext.Value `json:"transport"`
	Example     jsontext.Value `json:"example"`
}

// readExtension applies the structural rules of the stock x402 packages.
func readExtension(raw jsontext.Value) (extensionFields, inputFields, *Problem) {
	var (
		extension extensionFields
		info      struct {
			Input jsontext.Value `json:"input"`
		}
		input inputFields
	)
	repaired, err := jsontext.AppendFormat(nil, raw, jsontext.AllowInvalidUTF8(true))
	if err != nil {
		return extension, input, NewProblem(CodeExtensionMalformed, declareFix, "extensions.bazaar repeats a key in one of its objects.")
	}
	if json.Unmarshal(repaired, &extension) != nil || extension.Info.Kind() != '{' || extension.Schema.Kind() != '{' {
		return extension, input, NewProblem(CodeExtensionMalformed, declareFix, "extensions.bazaar must be an object that holds the objects info and schema.")
	}
	if json.Unmarshal(extension.Info, &info) != nil || info.Input.Kind() != '{' || json.Unmarshal(info.Input, &input) != nil {
		return extension, input, NewProblem(CodeInfoUnsupported, declareFix, "info.input must be an object.")
	}
	if fault := input.structuralFault(); fault != "" {
		return extension, input, NewProblem(CodeInfoUnsupported, declareFix, "info.input.%s.", fault)
	}
	return extension, input, nil
}

func (in inputFields) structuralFault() string {
	absentOr := func(value jsontext.Value, allowed ...string) bool {
		return len(value) == 0 || slices.Contains(allowed, textOf(value))
	}
	switch kind := Kind(textOf(in.Type)); {
	case kind != HTTP && kind != MCP:
		return `type must be "http" or "mcp"`
	case kind == HTTP && !absentOr(in.Method, slices.Concat(queryMethods, bodyMethods)...):
		return "method must be GET, HEAD, DELETE, POST, PUT or PATCH, in upper case"
	case kind == HTTP && !absentOr(in.BodyType, "json", "form-data", "text"):
		return "bodyType must be json, form-data or text"
	case kind == HTTP && len(in.BodyType) > 0 && !absentOr(in.Method, bodyMethods...):
		return "bodyType is set, so method must be POST, PUT or PATCH"
	case kind == MCP && textOf(in.ToolName) == "":
		return "toolName must be a string that is not empty"
	case kind == MCP && in.InputSchema.Kind() != '{' && in.InputSchema.Kind() != '[':
		return "inputSchema must be an object"
	case kind == MCP && !absentOr(in.Transport, "streamable-http", "sse"):
		return "transport must be streamable-http or sse"
	}
	return ""
}

// operation returns the method or the tool's name.
func (in inputFields) operation() (string, *Problem) {
	switch name := textOf(in.ToolName); {
	case Kind(textOf(in.Type)) == MCP:
		if !PrintableASCII(name, maxToolNameChars) || strings.Contains(name, " ") {
			return "", NewProblem(CodeInfoUnsupported, "Rename the tool.",
				"info.input.toolName must be 1 to %d visible ASCII characters, without spaces.", maxToolNameChars)
		}
		return name, nil
	case len(in.Method) > 0:
		return textOf(in.Method), nil
	case len(in.BodyType) > 0:
		return "POST", nil
	default:
		return "GET", nil
	}
}

// An Example is the request that a declaration offers as valid. It never holds headers.
type Example struct {
	Query    jsontext.Value `json:"query,omitzero"`
	BodyType string         `json:"bodyType,omitzero"`
	// Body is a request's body, or a tool's arguments.
	Body jsontext.Value `json:"body,omitzero"`
	// Transport is how an MCP server is reached.
	Transport string `json:"transport,omitzero"`
}

// Equal reports whether two examples are identical, byte for byte.
func (e Example) Equal(other Example) bool {
	return e.BodyType == other.BodyType && e.Transport == other.Transport && bytes.Equal(e.Query, other.Query) && bytes.Equal(e.Body, other.Body)
}

func (in inputFields) example() Example {
	example := Example{Query: in.QueryParams, BodyType: textOf(in.BodyType), Body: in.Body}
	if Kind(textOf(in.Type)) == MCP {
		example = Example{Body: in.Example, Transport: textOf(in.Transport)}
	}
	if len(example.Query)+len(example.Body) > MaxExampleBytes {
		example.Query, example.Body = nil, nil
	}
	return example
}

// DeclaredExample returns the example in the JSON of a payment demand, even one that cannot be listed. It is empty if there is none.
func DeclaredExample(demand []byte) Example {
	fields, err := x402.ReadDemand(demand)
	if err != nil {
		return Example{}
	}
	m, _ := readMetadata(fields.Resource, fields.Extensions)
	_, input, _ := readExtension(m.extension)
	return input.example()
}

// schemaProblem turns a schemacheck.Failure into a *Problem. It returns any other error unchanged.
func schemaProblem(err error, schema jsontext.Value) error {
	failure, ok := errors.AsType[*schemacheck.Failure](err)
	if !ok {
		return err
	}
	detail := shorten.End(failure.Error(), maxDescriptionChars)
	switch failure.Kind {
	case schemacheck.TooLarge:
		return NewProblem(CodeSchemaTooLarge, "Shorten the schemas or the examples.", "%s.", detail)
	case schemacheck.ExternalReference:
		return NewProblem(CodeSchemaExternal, "Souk fetches no schemas.", "schema%s.", detail)
	case schemacheck.SchemaInvalid:
		return NewProblem(CodeSchemaInvalid, cmp.Or(referenceFix(schema), "Write it as JSON Schema 2020-12."), "schema does not compile: %s.", detail)
	case schemacheck.DocumentInvalid:
		fix := cmp.Or(referenceFix(schema), "Give examples that satisfy your schemas, with every required field.")
		return NewProblem(CodeInfoInvalid, fix, "info does not satisfy schema: %s.", detail)
	default:
		return NewProblem(CodeSchemaTimeout, "Simplify its patterns and nested references.", "schema took over %v to check.", schemacheck.Budget)
	}
}
