package openapi

import (
	"bytes"
	"fmt"
	"image/png"
	"mime"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/schemacheck"
	"github.com/souk402/souk/sdk/x402"
)

const origin = "https://api.example.com"

func write(t testing.TB, path, text string) string {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func file(t testing.TB, text string) string {
	return write(t, filepath.Join(t.TempDir(), "openapi.yaml"), text)
}

// read returns a file's operations by name, having checked that the catalog would list each one whole.
func read(t *testing.T, path string) map[string]Operation {
	t.Helper()
	operations, err := Read(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	schemas := schemacheck.New()
	defer schemas.Close()
	byName := map[string]Operation{}
	for _, o := range operations {
		byName[o.String()] = o
		demand := x402.PaymentRequired{
			Version: x402.Version, Resource: o.Resource, Extensions: encode(object{"bazaar": o.Declaration}),
			Accepts: []x402.Requirements{{
				Scheme: "exact", Network: "stellar:testnet", Amount: "1", MaxTimeoutSeconds: 60, Extra: x402.SponsoredFees(),
				Asset: "CBIELTK6YBZJU5UP2WWQEUCYKLPU6AUNZ2BQ4WWFEIE3USCIHMXQDAMA", PayTo: "GBBD47IF6LWK7P7MDEVSCWR7DPUWV3NY3DTQEVFL4NAT4AQH3ZLLFLA5",
			}},
		}
		demand.Resource.URL = origin + (&url.URL{Path: Parameter.ReplaceAllString(o.Path, "1")}).EscapedPath()
		subject := rules.Subject{Network: "stellar:testnet", Kind: rules.HTTP, URL: demand.Resource.URL, Operation: o.Method}
		offer, err := rules.NewValidator(schemas, outbound.Policy{}).ReadOffer(t.Context(), subject, encode(demand))
		if err != nil || len(offer.Dropped) > 0 {
			t.Fatalf("%s: the catalog says %v of %s", o, err, encode(demand))
		}
		if header, _ := x402.EncodeHeader(demand); len(header) > 11<<10 {
			t.Errorf("%s: the header has %d bytes", o, len(header))
		}
	}
	return byName
}

// at returns the JSON at a pointer into an operation's declaration.
func at(o Operation, pointer jsontext.Pointer) string {
	var declaration any
	_ = json.Unmarshal(encode(o.Declaration), &declaration)
	return string(encode(rules.ValueAt(declaration, pointer)))
}

func same(t *testing.T, what string, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

// example returns an operation's example request on one line.
func example(o Operation) string {
	request, err := o.ExampleRequest(origin)
	if err != nil {
		return err.Error()
	}
	return strings.TrimSpace(strings.TrimPrefix(request.URL, origin) + " " + request.Header.Get("Content-Type") + " " + string(request.Body))
}

func TestFastAPI(t *testing.T) {
	api := read(t, "testdata/fastapi.json")
	for name, want := range map[string]string{
		"GET /weather/{city}":    "/weather/example?days=3&units=metric",
		"POST /trees":            `/trees application/json {"label":"example"}`,
		"POST /notes":            "/notes application/x-www-form-urlencoded text=examplexxx",
		"GET /charts/{name}.png": "/charts/example.png",
		"GET /ticks":             "/ticks?symbols=example",
		"DELETE /cache":          "/cache",
		"PUT /visits/{id}": "/visits/00000000-0000-4000-8000-000000000000 application/json " +
			`{"day":"2026-01-15","note":"example","pet":{"kind":"cat","lives":4},"place":[1,1]}`,
	} {
		same(t, name, example(api[name]), want)
	}
	if got := example(api["GET /rates"]); !strings.Contains(got, "too little for a request: add an example of query.currency") {
		t.Errorf("a pattern with no example gives %q", got)
	}
	same(t, "a schema with no example", at(api["GET /rates"], "/schema/properties/input/properties/queryParams/required"), `["currency"]`)

	weather := api["GET /weather/{city}"]
	same(t, "prices", []string{weather.Price, api["GET /health"].Price, api["POST /trees"].Price}, []string{"0.05", "0", ""})
	same(t, "resource", weather.Resource, x402.Resource{
		Description: "Weather. Tomorrow's weather in a city.", MimeType: "application/json", ServiceName: "Toolbox", Tags: []string{"weather"},
	})
	same(t, "placeholders", weather.Placeholders, []string{"path.city"})
	same(t, "template", weather.Declaration.RouteTemplate, "/weather/:city")
	same(t, "output", at(weather, "/info/output/example"), `{"celsius":21.5,"city":"Lisbon"}`)
	same(t, "a made-up output", at(api["POST /trees"], "/info/output/example"), "null")
	same(t, "image", api["GET /charts/{name}.png"].Resource.MimeType, "image/png")
	same(t, "part of a segment", at(api["GET /charts/{name}.png"], "/info/input/pathParams"), `{"name.png":"example.png"}`)
	same(t, "header", at(api["PUT /visits/{id}"], "/info/input/headers"), `{"x-clinic":"example"}`)
	for _, o := range api {
		same(t, o.String()+" warns", o.Warnings, []string{})
	}
}

func TestUpload(t *testing.T) {
	request, err := read(t, "testdata/fastapi.json")["POST /scans"].ExampleRequest(origin)
	if err != nil {
		t.Fatal(err)
	}
	_, params, _ := mime.ParseMediaType(request.Header.Get("Content-Type"))
	form, err := multipart.NewReader(bytes.NewReader(request.Body), params["boundary"]).ReadForm(1 << 20)
	if err != nil || len(form.File["photo"]) != 1 || len(form.File["pages"]) != 1 || len(form.Value["language"]) != 1 {
		t.Fatalf("the form is %+v, %v", form, err)
	}
	photo, _ := form.File["photo"][0].Open()
	if _, err := png.Decode(photo); err != nil {
		t.Error(err)
	}
}

func TestRecursiveSchemaJudgesEveryLevel(t *testing.T) {
	schema := read(t, "testdata/fastapi.json")["POST /trees"].Declaration.Schema
	schemas := schemacheck.New()
	defer schemas.Close()
	for label, valid := range map[string]bool{`"leaf"`: true, "5": false} {
		info := `{"input":{"type":"http","method":"POST","bodyType":"json","body":
			{"label":"a","children":[{"label":"b","parent":{"label":"c","children":[{"label":` + label + `}]}}]}}}`
		if err := schemas.Check(t.Context(), "test", schema, []byte(info)); (err == nil) != valid {
			t.Errorf("label %s: %v", label, err)
		}
	}
}

const version30 = `
openapi: 3.0.3
info: {title: "A title that is longer than the catalog keeps", version: "1"}
x-price: 1e-7
servers:
  - url: https://{region}.example.com/{version}/
    variables: {region: {default: eu}, version: {default: v2}}
paths:
  /orders/{id}:
    x-price: "0.30"
    parameters:
      - {name: id, in: path, required: true, schema: {type: integer}, example: 7}
    put:
      parameters:
        - {name: ids, in: query, explode: false, schema: {type: array, items: {type: integer}}, example: [1, 2]}
        - {name: by, in: query, style: deepObject, schema: {type: object}, example: {day: 2026-03-01}}
      requestBody:
        content:
          application/xml: {}
          application/json:
            schema: {$ref: "#/components/schemas/Order"}
            examples: {wrong: {value: {total: -1}}}
  /text:
    servers: [{url: /}]
    post:
      requestBody: {content: {text/plain: {example: hello}}}
  /audio:
    post:
      x-price: 0.00
      requestBody: {content: {audio/wav: {}}}
components:
  schemas:
    Order:
      type: object
      required: [id, total, code]
      properties:
        id: {type: string, readOnly: true}
        total: {type: number, minimum: 5, exclusiveMinimum: true, maximum: 9, exclusiveMaximum: false}
        note: {type: string, nullable: true, example: gift, x-internal: true}
        size: {type: string, enum: [S], nullable: true}
        code: {type: string, pattern: "(?i)^[a-z]+$"}
`

func TestVersion30(t *testing.T) {
	for name, text := range map[string]string{"plain": version30, "as Windows saves it": "\ufeff" + strings.ReplaceAll(version30, "\n", "\r\n")} {
		t.Run(name, func(t *testing.T) {
			api := read(t, file(t, text))
			order := api["PUT /v2/orders/{id}"]
			same(t, "prices", []string{order.Price, api["POST /text"].Price, api["POST /v2/audio"].Price}, []string{"0.30", "0.0000001", "0"})
			same(t, "schema", at(order, "/schema/properties/input/properties/body"), `{"properties":{"code":{"type":"string"},`+
				`"note":{"examples":["gift"],"type":["string","null"]},"size":{"anyOf":[{"enum":["S"],"type":"string"},{"type":"null"}]},`+
				`"total":{"exclusiveMinimum":5,"maximum":9,"type":"number"}},"required":["total","code"],"type":"object"}`)
			same(t, "example", example(order), `/v2/orders/7?by%5Bday%5D=2026-03-01&ids=1%2C2 application/json {"code":"example","note":"gift","total":6}`)
			if len(order.Warnings) != 1 || !strings.Contains(order.Warnings[0], "an example of body does not fit") {
				t.Errorf("warnings: %q", order.Warnings)
			}
			same(t, "text", example(api["POST /text"]), "/text text/plain hello")
			same(t, "audio", example(api["POST /v2/audio"]), "the file gives too little for a request: add an example of body (audio/wav cannot be made up)")
		})
	}
}

func TestParametersAreWrittenAsOpenAPISays(t *testing.T) {
	o := read(t, file(t, `
openapi: 3.1.0
servers: [{url: v1.0}]
paths:
  /my%20files/{name}:
    get:
      parameters:
        - {name: name, in: path, example: a/b}
        - {name: Accept, in: header, required: true}
        - {name: authorization, in: header, example: Bearer secret}
        - {name: PAYMENT-SIGNATURE, in: header, required: true}
        - {name: x402-payer, in: header, required: true}
        - {name: days, in: Query}
        - {name: X-Unit, in: header, example: kg}
`))["GET /v1.0/my files/{name}"]
	request, _ := o.ExampleRequest(origin)
	same(t, "URL", request.URL, origin+"/v1.0/my%20files/a%2Fb")
	same(t, "sent", request.Header, http.Header{"X-Unit": {"kg"}})
	same(t, "declared", at(o, "/info/input/headers"), `{"X-Unit":"kg"}`)
	if len(o.Warnings) != 1 || !strings.Contains(o.Warnings[0], "days is left out") {
		t.Errorf("warnings: %q", o.Warnings)
	}
}

func TestAServersPathKeepsTheDotsOfItsNames(t *testing.T) {
	for server, want := range map[string]string{"https://a.example/.netlify/functions/": "/.netlify/functions/a", "./v1": "/v1/a", "../v1": "/v1/a", ".": "/a"} {
		operations, err := Read(t.Context(), file(t, "openapi: 3.1.0\nservers: [{url: '"+server+"'}]\npaths: {/a: {get: {}}}\n"))
		if err != nil || operations[0].Path != want {
			t.Errorf("%s: got %+v, %v; want %s", server, operations, err, want)
		}
	}
}

func withBody(schema, components string) string {
	return `{"openapi":"3.1.0","paths":{"/a":{"post":{"description":"` + strings.Repeat("長い ", 900) +
		`","requestBody":{"content":{"application/json":{"schema":` + schema + `}}}}}},"components":{"schemas":{` + components + `}}}`
}

func TestLargeSchemasAreCutToFit(t *testing.T) {
	// Inlined, this has 2^40 subschemas.
	levels := []string{`"L40":{"type":"string"}`}
	for i := range 40 {
		next := fmt.Sprintf(`{"$ref":"#/components/schemas/L%d"}`, i+1)
		levels = append(levels, fmt.Sprintf(`"L%d":{"type":"object","properties":{"left":%s,"right":%s}}`, i, next, next))
	}
	o := read(t, file(t, withBody(`{"$ref":"#/components/schemas/L0"}`, strings.Join(levels, ","))))["POST /a"]
	same(t, "the top is kept", at(o, "/schema/properties/input/properties/body/properties/left/properties/right/type"), `"object"`)
	if !slices.ContainsFunc(o.Warnings, func(w string) bool { return strings.Contains(w, "to fit in a header") }) {
		t.Errorf("warnings: %q", o.Warnings)
	}

	long := strings.Repeat("x", 20<<10)
	o = read(t, file(t, withBody(`{"type":"object","required":["a"],"properties":{"a":{"examples":["`+long+`"]}}}`, "")))["POST /a"]
	same(t, "a long example is still sent", example(o) == `/a application/json {"a":"`+long+`"}`, true)
}

// withProperties returns a schema whose properties p0, p1... take about 100 bytes each.
func withProperties(count int, example string) string {
	properties := make([]string, count)
	for i := range properties {
		properties[i] = fmt.Sprintf(`"p%d":{"type":"integer","description":"%s"}`, i, strings.Repeat("d", 60))
	}
	return `{"type":"object","example":` + example + `,"properties":{` + strings.Join(properties, ",") + `}}`
}

func TestOnlyWhatCannotFitIsCut(t *testing.T) {
	o := read(t, file(t, withBody(withProperties(40, `{"p0":1}`), "")))["POST /a"]
	same(t, "a declaration that nearly fills a header", o.Warnings, []string{})

	o = read(t, file(t, withBody(withProperties(200, `{"p199":"text"}`), "")))["POST /a"]
	same(t, "an example is held to a schema that is too large for a header", example(o), "/a application/json {}")

	parameters := make([]string, 600)
	for i := range parameters {
		parameters[i] = fmt.Sprintf(`{"name":"p%d","in":"query","schema":{"type":"integer"}}`, i)
	}
	o = read(t, file(t, `{"openapi":"3.1.0","paths":{"/a":{"get":{"parameters":[`+strings.Join(parameters, ",")+`]}}}}`))["GET /a"]
	same(t, "schemas that are left out take no room", at(o, "/info/input/method"), `"GET"`)
}

func TestReferencesToOtherFiles(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("a reference was fetched") }))
	defer server.Close()
	outer := t.TempDir()
	inner := filepath.Join(outer, "api")
	if err := os.Mkdir(inner, 0o700); err != nil {
		t.Fatal(err)
	}
	const shared = "Word: {type: string, example: hello}"
	outside := write(t, filepath.Join(outer, "shared.yaml"), shared)
	write(t, filepath.Join(inner, "shared.yaml"), shared)
	referring := func(target string) string {
		return write(t, filepath.Join(inner, "openapi.json"), withBody(`{"$ref":"`+target+`#/Word"}`, ""))
	}
	same(t, "beside it", example(read(t, referring("./shared.yaml"))["POST /a"]), `/a application/json "hello"`)
	for _, target := range []string{server.URL + "/shared.yaml", "../shared.yaml", outside, "file://" + outside} {
		if _, err := Read(t.Context(), referring(target)); err == nil {
			t.Errorf("%s was read", target)
		}
	}
}

func TestBadFiles(t *testing.T) {
	const start = "openapi: 3.1.0\npaths:\n  "
	for text, want := range map[string]string{
		"":                                     "OpenAPI",
		"<html>":                               "cannot be read as OpenAPI",
		`{"swagger":"2.0"}`:                    "is Swagger 2.0",
		"openapi: 3.1.0":                       "no operations",
		start + "a: {get: {}}":                 "a path starts with /",
		start + "/a/{b: {get: {}}":             "writes a parameter as {name}",
		start + "/a: {get: {x-price: -1}}":     "GET /a: x-price is -1",
		start + "/a: {get: {x-price: '0,01'}}": `x-price is "0,01"`,
		start + "/a: {get: {x-price: }}":       "x-price is null",
		start + "/a: {get: {X-Price: 1}}":      "write X-Price as x-price",
		withBody(`{"$ref":"#/components/schemas/Missing"}`, ""): "Missing",

		// Each of these would leave a route out, or sell it at another price.
		start + "/a/:id: {get: {}}":                                   "writes a parameter as {name}",
		start + "/a/<int:id>: {get: {}}":                              "writes a parameter as {name}",
		start + "/a: {GET: {}, post: {}}":                             "write GET as get",
		start + "/a: {get: {$ref: a.yaml}}":                           "not for one method",
		start + "/a: {get: {}}\nservers: [{url: api.example.com/v1}]": "with https://",
		start + "/a: {get: {}}\n  x-price: 5":                         "no effect under paths",
		start + "/a: {get: {}}\ninfo: {x-price: 5}":                   "no effect under info",
		start + "/a: {get: {responses: {x-price: 5}}}":                "no effect under responses",
		start + "/a: {get: {responses: {200: {x-price: 5}}}}":         "no effect under responses.200",
		start + "/a: {put: {requestBody: {x-price: 5}}}":              "no effect under requestBody",

		start + "/a: {get: {}}\ninfo: {version: 1.0}": "put the value in quotes",
	} {
		if _, err := Read(t.Context(), file(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q gives %v, want %q", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(version30)
	f.Add(`{"openapi":"3.1.0","paths":{"/{a}":{"post":{"requestBody":{"content":{"multipart/form-data":{"schema":{"$ref":"#/components/schemas/A"}}}}}}},
		"components":{"schemas":{"A":{"required":["a"],"properties":{"a":{"$ref":"#/components/schemas/A"},"b":true}}}}}`)
	path := file(f, "")
	f.Fuzz(func(t *testing.T, text string) {
		operations, _ := Read(t.Context(), write(t, path, text))
		for _, o := range operations {
			if size := len(encode(o.Declaration)); size > maxDeclarationBytes {
				t.Errorf("%s: the declaration has %d bytes", o, size)
			}
			if request, err := o.ExampleRequest(origin); err == nil && !strings.HasPrefix(request.URL, origin+"/") {
				t.Errorf("%s: the example goes to %s", o, request.URL)
			}
		}
	})
}

func TestADuplicateJSONKeyIsRefused(t *testing.T) {
	_, err := Read(t.Context(), file(t, `{"openapi": "3.1.0", "paths": {"/a": {"get": {"x-price": "5", "x-price": "0.01"}}}}`))
	if err == nil || !strings.Contains(err.Error(), `duplicate object member name "x-price"`) {
		t.Fatalf("got %v, want an error that names the key", err)
	}
}

func TestARoundedIDIsNeverSent(t *testing.T) {
	user := read(t, file(t, `
openapi: 3.1.0
info: {title: Users, version: "1"}
paths:
  /users/{id}:
    delete:
      parameters: [{name: id, in: path, required: true, schema: {type: integer}, example: 9007199254740993}]
`))["DELETE /users/{id}"]
	same(t, "placeholders", user.Placeholders, []string{"path.id"})
	if len(user.Warnings) != 1 || !strings.Contains(user.Warnings[0], "too large a number") {
		t.Errorf("warnings: %q", user.Warnings)
	}
}
