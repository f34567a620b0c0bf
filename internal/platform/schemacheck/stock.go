package schemacheck

import (
	"math"
	"slices"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"golang.org/x/text/message"
)

// followStock makes the compiler agree with Ajv, the validator of the stock
// x402 packages, so that a listing valid there is valid here and vice versa.
func followStock(compiler *jsonschema.Compiler, schema any) {
	rewrite(schema)
	compiler.RegisterVocabulary(&jsonschema.Vocabulary{
		URL: "souk:///vocabulary/doubles",
		Compile: func(_ *jsonschema.CompilerContext, keywords map[string]any) (jsonschema.SchemaExt, error) {
			if step, ok := keywords["multipleOf"].(float64); ok {
				return doubleMultiple(step), nil
			}
			return nil, nil
		},
	})
	compiler.AssertVocabs()
}

// rewrite drops $schema, since everything is read as draft 2020-12, and turns
// OpenAPI's nullable into a type.
func rewrite(schema any) {
	switch schema := schema.(type) {
	case []any:
		for _, item := range schema {
			rewrite(item)
		}
	case map[string]any:
		delete(schema, "$schema")
		if schema["nullable"] == true {
			types, ok := schema["type"].([]any)
			if !ok {
				types = []any{schema["type"]}
			}
			if schema["type"] != nil && !slices.Contains(types, "null") {
				schema["type"] = append(types, "null")
			}
		}
		for keyword, value := range schema {
			switch keyword {
			case "const", "enum", "default", "examples", "dependentRequired": // data, not schemas
			case "properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions":
				named, _ := value.(map[string]any)
				for _, subschema := range named {
					rewrite(subschema)
				}
			default:
				rewrite(value)
			}
		}
	}
}

// doubleMultiple is multipleOf by floating-point division, under which 19.99
// is no multiple of 0.01.
type doubleMultiple float64

func (step doubleMultiple) Validate(ctx *jsonschema.ValidatorContext, value any) {
	if number, ok := value.(float64); ok {
		if quotient := number / float64(step); quotient != math.Trunc(quotient) {
			ctx.AddError(step)
		}
	}
}

func (doubleMultiple) KeywordPath() []string { return []string{"multipleOf"} }

func (step doubleMultiple) LocalizedString(printer *message.Printer) string {
	return printer.Sprintf("not a multiple of %v in floating point, as stock x402 clients compute it; choose another example", float64(step))
}
