// Package openapi reads an OpenAPI 3.0 or 3.1 file as a list of operations to sell.
// Each has a price, a declaration for Bazaars, and an example request.
package openapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/listed"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/x402"
)

// Parameter matches a parameter in a path template, and captures its name.
var Parameter = regexp.MustCompile(`\{([^{}/]+)\}`)

// hasFrameworkParameter finds Express's :id and Flask's <id>, which would be taken for literals that no buyer asks for.
var hasFrameworkParameter = regexp.MustCompile(`/(:\w|<[^/]+>)`).MatchString

// startsWithHost finds a server such as api.example.com/v1, which as a URL is all path.
var startsWithHost = regexp.MustCompile(`^(localhost|([\w-]+\.)+[A-Za-z]{2,})(/|$)`).MatchString

// An Operation is one method of one path.
type Operation struct {
	Method string
	// Path is a template such as /v1/users/{id}. It starts with BasePath, the path of the first of the file's servers.
	Path, BasePath string
	// OtherBasePaths are the further paths under which the file's servers have the operation.
	OtherBasePaths []string
	// Price is x-price in the asset's units, such as "0.01". It is "0" for a free operation, and "" if the file gives none.
	Price string

	// Resource describes the operation, within the catalog's limits. It has no URL.
	Resource x402.Resource
	// Declaration passes the catalog's rules and fits in a header. It is nil for a method that cannot be listed.
	Declaration *Declaration
	// Warnings say what the declaration leaves out, and why.
	Warnings []string

	// Placeholders names the required inputs, such as "query.city", for which the file has no example.
	// The example request has made-up values for them, which fit the schema but which the API may refuse.
	Placeholders []string
	examplePath  string
	example      listed.Input
	noExample    error
}

// A Declaration is the value of the bazaar extension.
type Declaration struct {
	Info   jsontext.Value `json:"info"`
	Schema jsontext.Value `json:"schema"`
	// RouteTemplate is the path as Bazaars write it, such as /v1/users/:id. It is empty for a path with no parameters.
	RouteTemplate string `json:"routeTemplate,omitzero"`
}

func (o Operation) String() string { return o.Method + " " + o.Path }

// Free reports whether x-price makes the operation free.
func (o Operation) Free() bool { return o.Price == "0" }

// ExampleRequest returns a call of the operation at an origin such as https://api.example.com.
// If the file gives too little for one, the error says what to add.
func (o Operation) ExampleRequest(origin string) (buyer.Request, error) {
	if o.noExample != nil {
		return buyer.Request{}, o.noExample
	}
	return o.example.HTTPRequest(o.Method, strings.TrimSuffix(origin, "/")+o.examplePath)
}

// Read returns the operations of a JSON or YAML file, sorted by path and method.
// References may lead to other files in its folder or below. Nothing is fetched from the network.
func Read(ctx context.Context, file string) ([]Operation, error) {
	document, err := load(file)
	if err != nil {
		return nil, err
	}
	operations, err := readOperations(ctx, document)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return operations, nil
}

func readOperations(ctx context.Context, document *openapi3.T) (operations []Operation, err error) {
	schemas := schemacheck.New()
	defer schemas.Close()
	for path, item := range sorted(document.Paths.Map()) {
		if item == nil {
			continue
		}
		for key := range sorted(item.Extensions) {
			if rules.ValidMethod(strings.ToUpper(key)) {
				return nil, fmt.Errorf("%s: write %s as %s", path, key, strings.ToLower(key))
			}
		}
		for method := range sorted(item.Operations()) {
			operation, err := readOperation(ctx, schemas, document, path, method)
			if err != nil {
				return nil, fmt.Errorf("%s %s: %w", method, path, err)
			}
			operations = append(operations, operation)
		}
	}
	if len(operations) == 0 {
		return nil, errors.New("it has no operations under paths")
	}
	return operations, nil
}

func readOperation(ctx context.Context, schemas *schemacheck.Checker, document *openapi3.T, path, method string) (o Operation, err error) {
	item := document.Paths.Value(path)
	source := item.GetOperation(method)
	if decoded, err := url.PathUnescape(path); err == nil {
		path = decoded
	}
	if !strings.HasPrefix(path, "/") || strings.ContainsAny(Parameter.ReplaceAllString(path, ""), "{}?#") || hasFrameworkParameter(path) {
		return o, errors.New("a path starts with /, has no ? or #, and writes a parameter as {name}")
	}
	if source.Extensions["$ref"] != nil {
		return o, errors.New("OpenAPI allows $ref for a whole path, not for one method; bundle the files into one")
	}
	if place := misplacedPrice(document, source); place != "" {
		return o, fmt.Errorf("%s has no effect under %s; put it on an operation, a path or the whole file", priceKey, place)
	}
	bases, err := basePaths(source.Servers, &item.Servers, &document.Servers)
	if err != nil {
		return o, err
	}
	o.Method, o.Path, o.BasePath, o.OtherBasePaths = method, bases[0]+path, bases[0], bases[1:]
	if o.Price, err = price(source.Extensions, item.Extensions, document.Extensions); err != nil {
		return o, err
	}
	call := newCall(o.Path, item, source)
	o.Resource = describe(document.Info, item, source, call.output.mediaType)

	for _, f := range call.parameters {
		if !slices.Contains([]string{openapi3.ParameterInPath, openapi3.ParameterInQuery, openapi3.ParameterInHeader, openapi3.ParameterInCookie}, f.in) {
			o.Warnings = append(o.Warnings, fmt.Sprintf("the parameter %s is left out, since it is in %q and not in path, query, header or cookie", f.name, f.in))
		}
	}

	d := declarer{ctx: ctx, schemas: schemas, method: method, call: call}
	d.chooseExamples(&o)
	o.examplePath, o.example = call.request()
	if rules.ValidMethod(method) {
		d.declare(&o)
	}
	return o, d.err
}

// basePaths returns the paths of the first list that has servers, each once and with no slash at its end.
func basePaths(levels ...*openapi3.Servers) (paths []string, _ error) {
	nearest := slices.IndexFunc(levels, func(servers *openapi3.Servers) bool { return servers != nil && len(*servers) > 0 })
	if nearest < 0 {
		return []string{""}, nil
	}
	for _, server := range *levels[nearest] {
		for _, address := range addresses(cmp.Or(server, &openapi3.Server{})) {
			if startsWithHost(address) {
				return nil, fmt.Errorf("start the server %q with https://", server.URL)
			}
			parsed, err := url.Parse(address)
			if err != nil || strings.ContainsAny(parsed.Path, "{}") || parsed.Opaque != "" {
				return nil, fmt.Errorf("the server %q is not a URL, or has a variable with no default", server.URL)
			}
			if base := strings.TrimSuffix(path.Clean("/"+parsed.Path), "/"); !slices.Contains(paths, base) {
				paths = append(paths, base)
			}
		}
	}
	return paths, nil
}

// addresses returns a server's URL with each choice of its variables' values. The first has their defaults.
func addresses(server *openapi3.Server) []string {
	choices := []string{server.URL}
	for name, variable := range sorted(server.Variables) {
		if variable == nil {
			continue
		}
		var filled []string
		for _, choice := range choices {
			for _, value := range append([]string{variable.Default}, variable.Enum...) {
				if address := strings.ReplaceAll(choice, "{"+name+"}", value); !slices.Contains(filled, address) {
					filled = append(filled, address)
				}
			}
		}
		choices = filled
	}
	return choices
}

func describe(info *openapi3.Info, item *openapi3.PathItem, source *openapi3.Operation, mediaType string) x402.Resource {
	summary, description := cmp.Or(source.Summary, item.Summary), cmp.Or(source.Description, item.Description)
	if summary != "" && description != "" && !strings.HasPrefix(description, summary) {
		description = strings.TrimSuffix(summary, ".") + ". " + description
	}
	resource := x402.Resource{Description: cmp.Or(description, summary), Tags: source.Tags}
	if info != nil {
		resource.ServiceName = info.Title
	}
	if !strings.Contains(mediaType, "*") {
		resource.MimeType = mediaType
	}
	return rules.FitResource(resource)
}

// sorted yields a map's entries in the order of its keys, so that a file always reads the same.
func sorted[M ~map[string]V, V any](entries M) func(yield func(string, V) bool) {
	return func(yield func(string, V) bool) {
		for _, key := range slices.Sorted(maps.Keys(entries)) {
			if !yield(key, entries[key]) {
				return
			}
		}
	}
}
