package schemacheck

import (
	"errors"
	"fmt"
	"regexp"

	"github.com/dlclark/regexp2/v2"
	"github.com/go-json-experiment/json"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

const schemaURL = "souk:///schema"

func compileAndValidate(req request) *Failure {
	schema, failure := compile(req.Schema, req.Bazaar)
	if failure != nil || req.SchemaOnly {
		return failure
	}
	return validate(schema, req.Document)
}

func recoverAs(failed Kind, failure **Failure) {
	if cause := recover(); cause != nil {
		*failure = fail(failed, "", clip(fmt.Sprintf("it cannot be evaluated: %v", cause)))
	}
}

func validate(schema *jsonschema.Schema, text []byte) (failure *Failure) {
	defer recoverAs(DocumentInvalid, &failure)
	document, err := decode(text)
	if err == nil {
		err = schema.Validate(document)
	}
	if err != nil {
		return explain(DocumentInvalid, err)
	}
	return nil
}

// decode reads numbers as doubles, as JavaScript does. Read exactly, a number
// such as 1e999999 takes the validator's whole budget or makes it panic.
func decode(text []byte) (value any, err error) {
	err = json.Unmarshal(text, &value)
	return value, err
}

func compile(text []byte, bazaar bool) (schema *jsonschema.Schema, failure *Failure) {
	defer recoverAs(SchemaInvalid, &failure)
	document, err := decode(text)
	if err != nil {
		return nil, explain(SchemaInvalid, err)
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // the default reads files
	compiler.UseRegexpEngine(compilePattern)
	if bazaar {
		followStock(compiler, document)
	}
	if err = compiler.AddResource(schemaURL, document); err == nil {
		schema, err = compiler.Compile(schemaURL)
	}
	if err != nil {
		return nil, explain(SchemaInvalid, err)
	}
	return schema, nil
}

// A pattern is an ECMAScript regular expression in Unicode mode.
type pattern struct{ *regexp2.Regexp }

// inlineFlags finds a group such as (?i), outside escapes and classes.
var inlineFlags = regexp.MustCompile(`(?s)^(?:[^\\\[]|\\.|\[(?:[^\\\]]|\\.)*\])*\(\?[a-zA-Z-]+\)`)

func compilePattern(expression string) (jsonschema.Regexp, error) {
	if inlineFlags.MatchString(expression) { // regexp2 would accept it
		return nil, errors.New("ECMAScript has no inline flags")
	}
	compiled, err := regexp2.Compile(expression, regexp2.ECMAScript|regexp2.Unicode)
	return pattern{compiled}, err
}

func (p pattern) MatchString(text string) bool {
	matched, err := p.Regexp.MatchString(text)
	if err != nil {
		panic(err) // "no match" would be a pass under "not"
	}
	return matched
}
