package schemacheck

import (
	"context"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// An OwnSchema is one that the operator wrote, for documents that strangers send.
// It is compiled once, and a check that cannot be slow waits for no turn.
type OwnSchema struct {
	checker  *Checker
	lane     string
	text     []byte
	weight   int
	compiled *jsonschema.Schema // nil if the schema is invalid
}

// Own prepares a schema that is trusted not to be slow to compile.
func (c *Checker) Own(lane string, schema []byte) *OwnSchema {
	own := &OwnSchema{checker: c, lane: lane, text: schema, weight: weighSchema(schema)}
	own.compiled, _ = compile(schema, false) // Validate will say what is wrong with it.
	return own
}

// Validate is [Checker.Validate] for this schema.
func (s *OwnSchema) Validate(ctx context.Context, document []byte) error {
	if s.compiled == nil || !isLight(s.weight, document) {
		return s.checker.run(ctx, s.lane, request{Schema: s.text, Document: document})
	}
	return verdict{failure: validate(s.compiled, document)}.err()
}
