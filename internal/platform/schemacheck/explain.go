package schemacheck

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/souk402/souk/internal/platform/shorten"
)

const (
	maxProblems  = 10
	maxTextRunes = 200
)

// explain turns the library's error into problems that name their field.
func explain(failed Kind, err error) *Failure {
	if invalid, ok := errors.AsType[*jsonschema.SchemaValidationError](err); ok {
		err = invalid.Err
	}
	if tree, ok := errors.AsType[*jsonschema.ValidationError](err); ok {
		return &Failure{Kind: failed, Problems: firstProblems(leaves(tree, nil))}
	}
	if number, ok := errors.AsType[*json.SemanticError](err); ok {
		return fail(failed, clip(string(number.JSONPointer)), "the number is too large for a double")
	}
	if missing, ok := errors.AsType[*jsonschema.JSONPointerNotFoundError](err); ok {
		return fail(failed, "", fmt.Sprintf(
			"$ref %q points at nothing; references start from the outermost schema, so inline the definition or give its full path",
			clip(strings.TrimPrefix(missing.URL, schemaURL))))
	}
	return fail(failed, "", clip(strings.ReplaceAll(err.Error(), schemaURL, "")))
}

// A leaf is one validation error. Formatting its message can be slow, so that is done only for those that are reported.
type leaf struct {
	pointer string
	fault   jsonschema.ErrorKind
}

func leaves(tree *jsonschema.ValidationError, found []leaf) []leaf {
	// The causes of a bad property name are located within the name.
	if _, name := tree.ErrorKind.(*kind.PropertyNames); name || len(tree.Causes) == 0 {
		var pointer jsontext.Pointer
		for _, token := range tree.InstanceLocation {
			pointer = pointer.AppendToken(token)
		}
		return append(found, leaf{clip(string(pointer)), tree.ErrorKind})
	}
	for _, cause := range tree.Causes {
		if len(found) > 100*maxProblems {
			break
		}
		found = leaves(cause, found)
	}
	return found
}

// firstProblems returns the first maxProblems in sorted order. The library iterates over maps, so its own order varies.
func firstProblems(found []leaf) []Problem {
	slices.SortFunc(found, func(a, b leaf) int { return strings.Compare(a.pointer, b.pointer) })
	printer, problems := message.NewPrinter(language.English), map[Problem]bool{}
	for i, l := range found {
		if len(problems) >= maxProblems && l.pointer != found[i-1].pointer {
			break
		}
		problems[Problem{l.pointer, clip(strings.ReplaceAll(l.fault.LocalizedString(printer), schemaURL, ""))}] = true
	}
	return slices.SortedFunc(maps.Keys(problems), func(a, b Problem) int {
		return cmp.Or(strings.Compare(a.Pointer, b.Pointer), strings.Compare(a.Message, b.Message))
	})[:min(len(problems), maxProblems)]
}

// clip shortens text that quotes a document.
func clip(text string) string { return shorten.Middle(text, maxTextRunes) }
