// Package rules decides whether a description of a resource can be listed.
//
// The same rules apply to the metadata in a payment ([Validator.Propose]) and to
// a resource's own payment demand ([Validator.ReadOffer]). They use no database,
// network or clock. To add one, give it a code in problem.go, apply it in
// Validator.validate, and add it to the table in docs/cataloging.md.
package rules

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/sdk/x402"
)

// A SchemaChecker validates an extension's info by its schema, as schemacheck.Checker does.
type SchemaChecker interface {
	Check(ctx context.Context, lane string, schema, info []byte) error
}

// A Validator applies the rules. Only the check of a schema is costly, and the SchemaChecker caches those results.
type Validator struct {
	schemas SchemaChecker
	hosts   outbound.Policy
}

// NewValidator returns a validator that accepts only the hosts that the policy allows.
func NewValidator(schemas SchemaChecker, hosts outbound.Policy) *Validator {
	return &Validator{schemas: schemas, hosts: hosts}
}

// A declaration is metadata that passed every rule.
type declaration struct {
	// content has no payment options.
	content  Content
	location Location
	example  Example
	dropped  []string
}

func (d *declaration) droppedFields(extraKept bool) []string {
	if extraKept {
		return d.dropped
	}
	return append(d.dropped, "extra")
}

// metadata is what a payment or a payment demand says about its resource, before it is validated.
type metadata struct {
	url       string
	resource  resourceFields
	extension jsontext.Value
	otherKeys []string
}

// readMetadata reports false if there is no bazaar extension.
func readMetadata(resource, extensions []byte) (metadata, bool) {
	var declared map[string]jsontext.Value
	if len(extensions) == 0 || json.Unmarshal(extensions, &declared, x402.Lenient) != nil || len(declared[ExtensionKey]) == 0 {
		return metadata{}, false
	}
	m := metadata{extension: declared[ExtensionKey]}
	delete(declared, ExtensionKey)
	m.otherKeys = slices.Sorted(maps.Keys(declared))
	if json.Unmarshal(resource, &m.resource, x402.Lenient) == nil {
		m.url = textOf(m.resource.URL)
	}
	return m, true
}

// Digest hashes each part with its length, so that ("ab", "c") and ("a", "bc") differ.
func Digest(parts ...[]byte) []byte {
	hash := sha256.New()
	for _, part := range parts {
		hash.Write(binary.BigEndian.AppendUint64(nil, uint64(len(part))))
		hash.Write(part)
	}
	return hash.Sum(nil)
}

// validate applies the rules in the order that docs/cataloging.md lists them. It returns
// a *Problem for a broken rule. Any other error means that validation did not finish.
func (v *Validator) validate(ctx context.Context, network string, m metadata) (*declaration, error) {
	extension, input, p := readExtension(m.extension)
	if p != nil {
		return nil, p
	}
	if err := v.schemas.Check(ctx, network, extension.Schema, extension.Info); err != nil {
		return nil, schemaProblem(err, extension.Schema)
	}
	operation, p := input.operation()
	if p != nil {
		return nil, p
	}
	kind := Kind(textOf(input.Type))
	location, err := v.Admit(network, kind, m.url)
	if err != nil {
		return nil, err
	}

	d := &declaration{content: Outline(kind, location.String(), operation), location: location, example: input.example()}
	d.content.Bazaar = Extension{Info: extension.Info, Schema: extension.Schema}
	d.dropped = m.resource.copyMetadata(&d.content)
	if !unset(extension.RouteTemplate) && !d.content.applyTemplate(textOf(extension.RouteTemplate), location) {
		d.dropped = append(d.dropped, "routeTemplate")
	}
	var whole bool
	if d.content.Extensions, whole = cleanExtensionKeys(m.otherKeys); !whole {
		d.dropped = append(d.dropped, "extensions")
	}
	return d, nil
}
