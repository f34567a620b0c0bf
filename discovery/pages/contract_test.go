package pages

import (
	"fmt"
	"strings"
	"testing"
)

func TestInputsAreListedAtEveryDepth(t *testing.T) {
	for _, tt := range []struct{ name, input, body, want string }{
		{"text", `{"bodyType":"text","body":"Hello"}`, `{"type":"string","description":"A poem"}`, "body* string A poem"},
		{"an array", `{"bodyType":"json","body":[{"id":7}]}`, `{"type":"array","items":{"type":"object","required":["id"],"properties":{"id":{"type":"integer"}}}}`,
			"body* array of object; body[].id* integer"},
		{"nested", `{"body":{"to":{"unit":"c"}}}`,
			`{"properties":{"to":{"type":"object","required":["unit"],"properties":{"at":{},"unit":{"enum":["c","f"],"description":"Scale"}}}}}`,
			"to object; to.unit* c | f Scale c; to.at"},
		{"an optional reference", `{"body":{}}`,
			`{"$defs":{"P":{"type":"object","required":["x"]}},"properties":{"p":{"anyOf":[{"$ref":"#/properties/input/properties/body/$defs/P"},{"type":"null"}]}}}`,
			"p object; p.x*"},
		{"alternatives", `{"body":{}}`, `{"allOf":[{"required":["a"]}],"oneOf":[{"required":["b"],"properties":{"b":{}}},{"required":["c"],"properties":{"c":{}}}]}`,
			"a*; b; c"},
		{"a list of choices", `{"body":{}}`, `{"properties":{"days":{"type":"array","items":{"enum":[1,7]}}}}`, "days array of 1 | 7"},
	} {
		var got []string
		for _, f := range declaring(tt.input, `"body":`+tt.body).Inputs.Fields {
			name := f.Name + map[bool]string{true: "*"}[f.Required]
			got = append(got, strings.Join(strings.Fields(fmt.Sprintln(name, f.Type, f.Description, f.Example)), " "))
		}
		if strings.Join(got, "; ") != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, strings.Join(got, "; "), tt.want)
		}
	}
}

func TestASchemaThatContainsItselfIsCut(t *testing.T) {
	const self = `{"$ref":"#/properties/input/properties/body"}`
	for _, body := range []string{`{"allOf":[SELF,SELF],"properties":{"a":SELF,"b":SELF,"c":SELF}}`, `{"properties":{"a":SELF}}`} {
		inputs := declaring(`{"body":{}}`, `"body":`+strings.ReplaceAll(body, "SELF", self)).Inputs
		if !inputs.Cut || len(inputs.Fields) > maxFieldsShown {
			t.Errorf("%s gives %d fields", body, len(inputs.Fields))
		}
	}
	declaring(`{"body":[]}`, `"body":{"items":`+self+`}`)
}
