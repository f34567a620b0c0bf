package docs

import (
	"bytes"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

func TestExamplesFitTheirOperations(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	var document struct {
		Paths    map[string]map[string]map[string]any `json:"paths"`
		Examples map[string]map[string]any            `json:"x-examples"`
	}
	must(json.Unmarshal(OpenAPI(), &document))
	whole, err := jsonschema.UnmarshalJSON(bytes.NewReader(OpenAPI()))
	must(err)
	compiler := jsonschema.NewCompiler()
	must(compiler.AddResource("urn:openapi", whole))

	for path, operations := range document.Paths {
		for method, operation := range operations {
			id, _ := operation["operationId"].(string)
			example := document.Examples[id]
			if delete(document.Examples, id); example == nil {
				continue
			}
			target, _ := example["target"].(string)
			if !regexp.MustCompile("^" + regexp.MustCompile(`\{\w+\}`).ReplaceAllString(path, "[^/?]+") + `($|\?)`).MatchString(target) {
				t.Errorf("%s: %s is not an address of %s", id, target, path)
			}
			status, _ := example["status"].(string)
			places := map[string]string{"response": "/responses/" + status}
			if operation["requestBody"] != nil {
				places["request"] = "/requestBody"
			}
			for name, place := range places {
				pointer := string(jsontext.Pointer("/paths").AppendToken(path).AppendToken(method)) + place + "/content/application~1json/schema"
				schema, err := compiler.Compile("urn:openapi#" + strings.ReplaceAll(url.PathEscape(pointer), "%2F", "/"))
				must(err)
				if err := schema.Validate(example[name]); err != nil {
					t.Errorf("the %s of %s: %v", name, id, err)
				}
			}
		}
	}
	for id := range document.Examples {
		t.Errorf("no operation is named %s", id)
	}
}
