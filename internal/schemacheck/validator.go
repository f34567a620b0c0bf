package schemacheck

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/dlclark/regexp2/v2"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

const (
	schemaURL       = "souk:///schema"
	compiledSchemas = 64
	maxProblems     = 10
	maxTextRunes    = 200
)

// A validator is the part of a child that judges.
type validator struct {
	compiled *lru.Cache[string, *jsonschema.Schema]
}

func newValidator() *validator {
	compiled, _ := lru.New[string, *jsonschema.Schema](compiledSchemas) // fails only for a size below 1
	return &validator{compiled: compiled}
}

func (v *validator) judge(req request) *Failure {
	// A Bazaar schema comes with one document, whose verdict the parent keeps.
	if req.Bazaar || req.SchemaOnly {
		return judgeOnce(req)
	}
	schema, ok := v.compiled.Get(string(req.Schema))
	if !ok {
		var failure *Failure
		if schema, failure = compile(req.Schema, false, compilePattern); failure != nil {
			return failure
		}
		v.compiled.Add(string(req.Schema), schema)
	}
	return validate(schema, req.Document)
}

func judgeOnce(req request) *Failure {
	schema, failure := compile(req.Schema, req.Bazaar, compilePattern)
	if failure != nil || req.SchemaOnly {
		return failure
	}
	return validate(schema, req.Document)
}

func blamePanic(blame Kind, failure **Failure) {
	if cause := recover(); cause != nil {
		*failure = fail(blame, "", clip(fmt.Sprintf("it cannot be evaluated: %v", cause)))
	}
}

func validate(schema *jsonschema.Schema, text []byte) (failure *Failure) {
	defer blamePanic(DocumentInvalid, &failure)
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

func compile(text []byte, bazaar bool, patterns jsonschema.RegexpEngine) (schema *jsonschema.Schema, failure *Failure) {
	defer blamePanic(SchemaInvalid, &failure)
	document, err := decode(text)
	if err != nil {
		return nil, explain(SchemaInvalid, err)
	}
	compiler := jsonschema.NewCompiler()
	compiler.DefaultDraft(jsonschema.Draft2020)
	compiler.UseLoader(jsonschema.SchemeURLLoader{}) // the default reads files
	compiler.UseRegexpEngine(patterns)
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

// explain turns the library's error into problems that name their field.
func explain(blame Kind, err error) *Failure {
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		err = invalid.Err
	}
	if tree, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		problems := leaves(tree, message.NewPrinter(language.English), nil)
		// The library walks maps, so its order changes from run to run.
		slices.SortFunc(problems, func(a, b Problem) int {
			return cmp.Or(strings.Compare(a.Pointer, b.Pointer), strings.Compare(a.Message, b.Message))
		})
		problems = slices.Compact(problems)
		return &Failure{Kind: blame, Problems: problems[:min(len(problems), maxProblems)]}
	}
	if number, ok := errors.AsType[*json.SemanticError](err); ok {
		return fail(blame, clip(string(number.JSONPointer)), "the number is too large for a double")
	}
	if missing, ok := errors.AsType[*jsonschema.JSONPointerNotFoundError](err); ok {
		return fail(blame, "", fmt.Sprintf(
			"$ref %q points at nothing; references start from the outermost schema, so inline the definition or give its full path",
			clip(strings.TrimPrefix(missing.URL, schemaURL))))
	}
	return fail(blame, "", clip(strings.ReplaceAll(err.Error(), schemaURL, "")))
}

func leaves(tree *jsonschema.ValidationError, printer *message.Printer, found []Problem) []Problem {
	// The causes of a bad property name are located within the name.
	if _, name := tree.ErrorKind.(*kind.PropertyNames); name || len(tree.Causes) == 0 {
		var pointer jsontext.Pointer
		for _, token := range tree.InstanceLocation {
			pointer = pointer.AppendToken(token)
		}
		text := strings.ReplaceAll(tree.ErrorKind.LocalizedString(printer), schemaURL, "")
		return append(found, Problem{Pointer: clip(string(pointer)), Message: clip(text)})
	}
	for _, cause := range tree.Causes {
		if len(found) > 100*maxProblems {
			break
		}
		found = leaves(cause, printer, found)
	}
	return found
}

// clip shortens text that quotes a document, keeping both ends.
func clip(text string) string {
	runes := []rune(text)
	if len(runes) <= maxTextRunes {
		return text
	}
	return string(runes[:maxTextRunes/2]) + "…" + string(runes[len(runes)-maxTextRunes/2:])
}
