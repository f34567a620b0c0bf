package schemacheck

import (
	"fmt"
	"strings"
	"testing"
)

func list(item string, count int) string {
	return "[" + strings.Repeat(item+",", count-1) + item + "]"
}

func TestOnlyChecksThatCannotBeSlowRunInProcess(t *testing.T) {
	t.Parallel()
	const plain = `{"properties":{"a":{"type":"integer"}}}`
	for _, tt := range []struct {
		schema, document string
		inProcess        bool
	}{
		{plain, `{"a":1}`, true},
		{plain, `{"a":"x"}`, true},
		{plain, `{"pattern":1}`, true},
		{`{"format":"regex"}`, `"a"`, false},
		{nested(MaxDepth + 1), `1`, false},
		{`{"type":"text"}`, `1`, true},
		{plain, `{"a":1e300}`, false},
		{plain, `{"a":1` + strings.Repeat("0", 300) + `}`, false},
		{`{"multipleOf":1E-300}`, `1`, false},
		{plain, sized(maxCheapBytes + 1), false},
		{`{"allOf":` + list("{}", maxCheapSchemaValues) + `}`, `1`, false},
		{`{"allOf":` + list("{}", 200) + `}`, list("1", 200), false},
		{`{"pattern" : "a"}`, `"b"`, false},
		{`{"\u0075niqueItems":true}`, `[1,1]`, false},
		{doubling(2), `{}`, false},
		{`{"properties":{"` + strings.Repeat("a", 6000) + `":{}}}`, `1`, false},
		{plain, strings.Repeat(`{"`+strings.Repeat("a", 60)+`":`, 20) + "1" + strings.Repeat("}", 20), false},
	} {
		schema, document := []byte(tt.schema), []byte(tt.document)
		c := newChecker(t)
		got, want := c.Validate(t.Context(), "input", schema, document), result{failure: compileAndValidate(request{Schema: schema, Document: document})}.err()
		if inProcess := !usedChild(c); inProcess != tt.inProcess || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%.60s with %.20s: got %v, in process: %v; want %v", tt.schema, tt.document, got, inProcess, want)
		}
		c.Close()
	}
}

func usedChild(c *Checker) bool { return c.lanes["input"] != nil && len(c.lanes["input"].idle) > 0 }

// BenchmarkSlowestCheapChecks shows how far inside the budget the limits keep a check.
func BenchmarkSlowestCheapChecks(b *testing.B) {
	const long = "0.123456789012345678"
	each := func(subschema string, count int) string { return `{"items":{"allOf":` + list(subschema, count) + `}}` }
	for name, check := range map[string][2]string{
		"subschemas": {`{"allOf":` + list("{}", maxCheapSchemaValues-2) + `}`, `1`},
		"bad ones":   {`{"allOf":` + list(`{"type":1}`, maxCheapSchemaValues/2-2) + `}`, `1`},
		"failures":   {each("false", 125), list("1", 127)},
		"arithmetic": {each(`{"multipleOf":`+long+`}`, 62), list("9876543210.123456789", 127)},
		"enum":       {`{"items":{"enum":` + list(long, 125) + `}}`, list("9876543210.123456789", 127)},
		"lengths":    {`{"allOf":` + list(`{"maxLength":1}`, 250) + `}`, `"` + strings.Repeat("é", maxCheapBytes/2-1) + `"`},
		"quotations": {`{"items":{"enum":["` + strings.Repeat("x", 6000) + `"]}}`, list("1", 3000)},
		"depth":      {`{"allOf":` + list(strings.Repeat(`{"not":`, 30)+"1"+strings.Repeat("}", 30), 16) + `}`, `1`},
	} {
		b.Run(name, func(b *testing.B) {
			req := request{Schema: []byte(check[0]), Document: []byte(check[1])}
			if !isCheap(req.Schema, req.Document) {
				b.Fatal("the check is not cheap")
			}
			b.ReportAllocs()
			for b.Loop() {
				_ = compileAndValidate(req)
			}
		})
	}
}
