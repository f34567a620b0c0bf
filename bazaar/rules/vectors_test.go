package rules_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/sharedtest"
	"github.com/souk402/souk/sdk/x402"
	"github.com/souk402/souk/test/market"
)

// departures are the recorded answers of the stock packages that we do not give: what we answer, and why.
var departures = map[string]struct{ answer, why string }{
	"route_template/double-slash":          {"false", "an empty segment is refused"},
	"route_template/encoded-newline":       {"false", "an encoded line feed is refused"},
	"service_metadata/icon-localhost-dot":  {"{}", "it is a loopback name"},
	"declared/param-trailing-slash":        {"/users/42/", "the template must describe the path paid"},
	"declared/wildcard-two-segments":       {"/files/a/b.txt", "the template must describe the path paid"},
	"declared/router-mounted-under-prefix": {"/v2/users/42", "the template must describe the path paid"},
	"declared/mcp-spaced-non-ascii-name":   {"refused", "a tool's name is visible ASCII"},
}

// extracted is the part of a listing that the stock packages also give.
type extracted struct {
	Resource    string   `json:"resourceUrl,omitempty"`
	Method      string   `json:"method,omitempty"`
	ToolName    string   `json:"toolName,omitempty"`
	Template    string   `json:"routeTemplate,omitempty"`
	Description string   `json:"description,omitempty"`
	MimeType    string   `json:"mimeType,omitempty"`
	ServiceName string   `json:"serviceName,omitempty"`
	Tags        []string `json:"tags,omitempty"`
	IconURL     string   `json:"iconUrl,omitempty"`
}

func extract(c rules.Content) string {
	return string(market.JSON(extracted{c.Resource, c.Method, c.ToolName, c.Bazaar.RouteTemplate, c.Description, c.MimeType, c.ServiceName, c.Tags, c.IconURL}))
}

func decode[T any](t *testing.T, data []byte) (v T) {
	t.Helper()
	if err := json.Unmarshal(data, &v); err != nil {
		t.Fatal(err)
	}
	return v
}

func TestAgreesWithTheStockPackages(t *testing.T) {
	t.Parallel()
	file, err := os.ReadFile(sharedtest.Path(t, "data/bazaar-vectors.json"))
	if err != nil {
		t.Fatal(err)
	}
	type fields = map[string]jsontext.Value
	validator, departed := rules.NewValidator(market.Schemas, outbound.Policy{}), 0
	defer market.Schemas.Close()
	for _, vector := range decode[[]fields](t, file) {
		name, input, stock := decode[string](t, vector["name"]), vector["input"], vector["stock_result"]
		var got, want string
		switch kind, _, _ := strings.Cut(name, "/"); kind {
		case "route_template":
			got, want = string(market.JSON(rules.ValidTemplate(decode[string](t, input)))), string(stock)
		case "structural":
			got, want = string(market.JSON(rules.StructureOK(decode[fields](t, input)["info"]))), string(decode[fields](t, stock)["valid"])
		case "service_metadata":
			got, want = extract(rules.Metadata(input)), string(market.JSON(decode[extracted](t, stock)))
		case "declared":
			got, want = declare(t, validator, decode[fields](t, input)), string(market.JSON(decode[struct {
				Extracted extracted `json:"extracted"`
			}](t, stock).Extracted))
			want = strings.Replace(want, "{}", "refused", 1)
		default:
			t.Fatalf("%s is of an unknown kind", name)
		}
		if departure, ok := departures[name]; ok {
			if departed++; got == want || !strings.Contains(got, departure.answer) {
				t.Errorf("%s: got %s, want %s, since %s", name, got, departure.answer, departure.why)
			}
		} else if got != want {
			t.Errorf("%s: got %s, and stock %s", name, got, want)
		}
	}
	if departed != len(departures) {
		t.Errorf("only %d of the %d departures are vectors", departed, len(departures))
	}
}

// declare returns the listing that a payment with this metadata proposes.
func declare(t *testing.T, validator *rules.Validator, input map[string]jsontext.Value) string {
	proposal, err := validator.Propose(t.Context(), x402.Sale{
		Version: x402.Version, Requirements: market.Option(market.Account()),
		Resource: input["resource"], Extensions: market.JSON(market.Object{"bazaar": input["bazaar"]}),
	})
	if _, broken := errors.AsType[*rules.Problem](err); broken {
		return "refused"
	} else if err != nil {
		t.Fatal(err)
	}
	return extract(proposal.Content)
}
