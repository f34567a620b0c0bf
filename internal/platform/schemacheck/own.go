package schemacheck

import (
	"context"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/santhosh-tekuri/jsonschema/v6"
)

const (
	// uniqueWeight keeps an array short enough to compare every pair of its items.
	uniqueWeight = 64
	// lightMatching bounds the steps of a schema's patterns times a document's bytes.
	lightMatching = 1 << 21
)

// An OwnSchema is one that the operator wrote, for documents that strangers send.
// It is compiled once, so more of it can be checked in this process than of a
// stranger's: references that do not loop, uniqueItems, and most patterns.
type OwnSchema struct {
	checker  *Checker
	lane     string
	text     []byte
	compiled *jsonschema.Schema // nil if the schema is invalid, or has a pattern that may backtrack

	// With every reference written out: its values, and the steps of its patterns.
	weight, steps int
}

// Own prepares a schema that is trusted not to be slow to compile.
func (c *Checker) Own(lane string, schema []byte) *OwnSchema {
	own := &OwnSchema{checker: c, lane: lane, text: schema}
	if own.compiled, _ = compile(schema, false, compileLinear); own.compiled != nil {
		root, _ := decode(schema)
		if root, ok := root.(map[string]any); ok {
			delete(root, "$id") // only a nested one changes what a reference means
		}
		own.weigh(root, root)
	}
	return own
}

// weigh goes by names alone, so it may take a property for a keyword, which only adds weight.
func (s *OwnSchema) weigh(root, value any) {
	if s.weight++; s.weight >= heavy { // which also ends a loop of references
		return
	}
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			s.weigh(root, item)
		}
	case map[string]any:
		for name, member := range value {
			s.weighKeyword(root, name, member)
			s.weigh(root, member)
		}
	}
}

func (s *OwnSchema) weighKeyword(root any, name string, value any) {
	switch value := value.(type) {
	case bool:
		if name == "uniqueItems" && value {
			s.weight += uniqueWeight
		}
	case map[string]any:
		if name == "patternProperties" {
			for expression := range value {
				s.steps += linearSteps(expression)
			}
		}
	case string:
		switch {
		case name == "pattern":
			s.steps += linearSteps(value)
		case name == "$ref" && lookUp(root, value) != nil:
			s.weigh(root, lookUp(root, value))
		case slices.Contains([]string{"$ref", "$dynamicRef", "$recursiveRef", "$id"}, name), name == "format" && value == "regex":
			s.weight = heavy
		}
	}
}

// lookUp follows a reference such as #/$defs/a through objects, and gives nil for any other kind.
func lookUp(root any, reference string) any {
	pointer, ok := strings.CutPrefix(reference, "#/")
	if !ok || strings.Contains(pointer, "%") {
		return nil
	}
	for name := range jsontext.Pointer("/" + pointer).Tokens() {
		members, _ := root.(map[string]any)
		root = members[name]
	}
	return root
}

// Validate is [Checker.Validate] for this schema.
func (s *OwnSchema) Validate(ctx context.Context, document []byte) error {
	if s.compiled == nil || s.weight*weigh(document) > lightPairs || s.steps*len(document) > lightMatching {
		return s.checker.run(ctx, s.lane, request{Schema: s.text, Document: document})
	}
	return verdict{failure: validate(s.compiled, document)}.err()
}
