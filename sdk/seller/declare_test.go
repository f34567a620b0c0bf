package seller

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/x402"
)

func TestDeclarationsPassTheCatalogsRules(t *testing.T) {
	validator := rules.NewValidator(schemacheck.New(), outbound.Policy{})
	tree := Shape{Example: jsontext.Value(`{"id":12345678901234567890,"kids":[{}]}`), Schema: jsontext.Value(
		`{"$id":"https://example.com/tree","properties":{"id":{"$ref":"#/$defs/id"},"kids":{"items":{"$ref":"#"}}},"$defs":{"id":{"type":"integer"}}}`)}
	huge := Shape{Schema: object{"description": strings.Repeat("huge", 2000)}, Example: object{"kept": 1}}
	for _, tt := range []struct {
		route          Route
		path, resource string
		has, lacks     string
	}{
		{Route{}, "/a", "/a", `"method":"GET"`, "routeTemplate"},
		{Route{Method: "POST", Body: tree, Output: tree, Query: tree}, "/a", "/a", "12345678901234567890", "$id"},
		{Route{Method: "PUT", BodyType: "text", Body: Shape{Example: "hi"}, Output: Shape{Example: []int{1}}}, "/a", "/a", `"bodyType":"text"`, "queryParams"},
		{Route{Path: "/u/{id}/f/{name}.json", PathParams: Shape{
			Example: object{"id": 7}, Schema: object{"properties": object{"id": object{"type": "integer", "minimum": 1}}},
		}}, "/u/1/f/x.json", "/u/:id/f/:name", `"examples":["7"]`, "minimum"},
		{Route{Method: "DELETE", Path: "/u/:id/{rest...}"}, "/u/1/2", "/u/:id/:rest", "pathParams", "bodyType"},
		{Route{Query: tree, Output: huge}, "/a", "/a", "$defs", "huge"},
		{Route{Method: "POST", Body: huge}, "/a", "/a", "kept", "huge"},
	} {
		const origin = "https://api.example.com"
		tt.route.Price, tt.route.URL = "1", origin+tt.path
		data := demandOf(must(newSeller(t, new(credulous)).Handler(tt.route, free)), "/")
		demand := must(x402.ReadDemand(data))
		proposal, err := validator.Propose(t.Context(), x402.Sale{
			Version: x402.Version, Requirements: demand.Options()[0].Requirements, Amount: "1", Resource: demand.Resource, Extensions: demand.Extensions,
		})
		if err != nil || proposal.Content.Resource != origin+tt.resource || !strings.Contains(string(data), tt.has) || strings.Contains(string(data), tt.lacks) {
			t.Errorf("%.900s\nis listed as %q (%v), want %s with %s and without %s", data, proposal.Content.Resource, err, tt.resource, tt.has, tt.lacks)
		}
	}
}
