package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/setting"
	bazaarsdk "github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/httpclient"
	"github.com/souk402/souk/sdk/x402"
)

// A listedResource is one that the Bazaar shows for sale.
type listedResource struct {
	bazaarsdk.Listing
	// template is set if the resource's path has parameters.
	template bool
	declared declaredInput
}

// declaredInput is info.input of the bazaar extension.
type declaredInput struct {
	QueryParams jsontext.Value `json:"queryParams"`
	Headers     jsontext.Value `json:"headers"`
	BodyType    jsontext.Value `json:"bodyType"`
	Body        jsontext.Value `json:"body"`
	Example     jsontext.Value `json:"example"` // a tool's arguments
	Transport   jsontext.Value `json:"transport"`
}

func (c *Pay) readListing(ctx context.Context, id uuid.UUID) (listing listedResource, err error) {
	if c.A2A != "" || c.Tool != "" {
		return listing, setting.Errorf("--a2a and --tool", "they are for a URL, not a listing's id")
	}
	if u, _ := url.Parse(c.URL); c.Pubnet && !httpclient.IsSecure(u) {
		return listing, setting.Errorf("--url", "with --pubnet it must be https, since anyone on the way could change the listing's payee")
	}
	if listing.Listing, err = (bazaarsdk.Client{URL: c.URL}).Get(ctx, id.String()); err != nil {
		return listing, c.service().Explain(err)
	}
	if !listing.IsForSale() {
		return listing, fmt.Errorf("the listing is withdrawn or not yet published, so nothing was paid; `souk audit %s` shows its changes", id)
	}
	var info struct {
		Input declaredInput `json:"input"`
	}
	_ = json.Unmarshal(listing.Extensions.Bazaar.Info, &info) // then it has no example
	listing.declared, listing.template = info.Input, listing.Extensions.Bazaar.RouteTemplate != ""
	return listing, nil
}

func (c *Pay) requestToListing(listing listedResource, in input) (none buyer.Request, err error) {
	target, method := listing.Resource, listing.Souk.Method
	switch hasNoServer := strings.HasPrefix(target, "mcp://"); {
	case c.Method != "" && !strings.EqualFold(c.Method, method):
		return none, setting.Errorf("--method", "the listing says how it is called, so leave it out")
	case hasNoServer && c.Server == "":
		return none, setting.Errorf("--server", "the listing does not say where its MCP server is, so give its URL")
	case !hasNoServer && c.Server != "":
		return none, setting.Errorf("--server", "the listing has its own address, so leave it out")
	case hasNoServer:
		target = c.Server
	}

	if len(in.params)+len(in.query) == 0 && in.bodyType == "" {
		target, in = cmp.Or(listing.Souk.ExampleURL, target), listing.example(in.header)
		if listing.Souk.ExampleURL != "" || len(in.query)+len(in.body)+len(in.form) > 0 {
			tell("No input was given, so the listing's example is sent.")
		}
	} else if target, err = fillPath(target, listing.template, in.params); err != nil {
		return none, err
	}
	if listing.Type == bazaarsdk.TypeMCP {
		return in.toolRequest(target, buyer.Tool{Name: listing.Souk.ToolName, Transport: x402.PlainText(listing.declared.Transport)})
	}
	if in, err = listing.fitBody(in); err != nil {
		return none, err
	}
	return in.httpRequest(method, target)
}

// bodyType is empty for a method that has no body.
func (l listedResource) bodyType() string {
	if !rules.HasBody(l.Souk.Method) {
		return ""
	}
	return cmp.Or(x402.PlainText(l.declared.BodyType), bodyJSON)
}

// example returns the input that the listing declares, with the buyer's headers over its own.
// It is the seller's text, so nothing in it names a file.
func (l listedResource) example(header http.Header) input {
	in := input{query: x402.FormValues(l.declared.QueryParams, maxExampleBytes), header: http.Header{}}
	for name, values := range x402.FormValues(l.declared.Headers, maxExampleBytes) {
		in.header[http.CanonicalHeaderKey(name)] = values
	}
	maps.Copy(in.header, header)

	switch body, bodyType := l.declared.Body, l.bodyType(); {
	case l.Type == bazaarsdk.TypeMCP && l.declared.Example.Kind() == '{':
		in.bodyType, in.body = bodyJSON, l.declared.Example
	case len(body) == 0:
	case bodyType == bodyJSON:
		in.bodyType, in.body = bodyJSON, body
	case bodyType == bodyText:
		in.bodyType, in.body = bodyText, []byte(x402.PlainText(body))
	case bodyType == bodyForm:
		in.bodyType = bodyForm
		fields := x402.FormValues(body, maxExampleBytes)
		for _, name := range slices.Sorted(maps.Keys(fields)) {
			for _, value := range fields[name] {
				in.form = append(in.form, formField{name: name, value: []byte(value)})
			}
		}
	}
	return in
}

// maxExampleBytes is far above any example that fits in a 402's headers.
const maxExampleBytes = 1 << 20

// fitBody refuses a body that the listing does not take, since a seller may charge before it reads one.
// A buyer who names a Content-Type skips this check.
func (l listedResource) fitBody(in input) (input, error) {
	flags := map[string]string{bodyJSON: "--data", bodyData: "--data", bodyText: "--text", bodyForm: "--form"}
	switch wanted := l.bodyType(); {
	case in.bodyType == "" && wanted == bodyJSON:
		in.bodyType, in.body = bodyJSON, []byte("{}") // as the Bazaar's own check sends
	case in.bodyType == "" || flags[in.bodyType] == flags[wanted] || in.header.Get("Content-Type") != "":
	case wanted == "":
		return in, setting.Errorf(flags[in.bodyType], "the listing is a %s, which has no body; use --query", l.Souk.Method)
	case len(l.declared.BodyType) == 0: // it does not say
	case in.bodyType == bodyData && wanted == bodyText:
		in.bodyType = bodyText
	default:
		return in, setting.Errorf(flags[in.bodyType], "the listing takes a %s body; use %s", wanted, flags[wanted])
	}
	return in, nil
}

// fillPath puts a value, as one segment, in the place of each parameter of a template.
func fillPath(resource string, template bool, params url.Values) (string, error) {
	segments, unused := strings.Split(resource, "/"), maps.Clone(params)
	for i, segment := range segments {
		name, ok := strings.CutPrefix(segment, ":")
		if !template || !ok || name == "" {
			continue
		}
		switch values := params[name]; {
		case len(values) != 1:
			return "", setting.Errorf("--param", "%s needs one value for %s, as --param %s=VALUE", resource, name, name)
		case values[0] == "" || values[0] == "." || values[0] == "..":
			return "", setting.Errorf("--param", "%s=%q would name another route", name, values[0])
		}
		segments[i] = url.PathEscape(params.Get(name))
		delete(unused, name)
	}
	if len(unused) > 0 {
		return "", setting.Errorf("--param", "%s has no parameter %s", resource, slices.Min(slices.Collect(maps.Keys(unused))))
	}
	return strings.Join(segments, "/"), nil
}
