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
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/sdk/x402"
)

// Results are cached in two caches, by size. Anyone can send large extensions
// to /verify, and those must neither fill memory nor evict the ordinary ones.
const (
	smallExtensionBytes = 4 << 10
	smallCacheEntries   = 4096
	largeCacheEntries   = 256
)

// A SchemaChecker validates an extension's info by its schema, as schemacheck.Checker does.
type SchemaChecker interface {
	Check(ctx context.Context, lane string, schema, info []byte) error
}

// A Validator applies the rules, and caches the results.
type Validator struct {
	schemas      SchemaChecker
	hosts        outbound.Policy
	small, large *lru.Cache[[sha256.Size]byte, result]
}

// NewValidator returns a validator that accepts only the hosts that the policy allows.
func NewValidator(schemas SchemaChecker, hosts outbound.Policy) *Validator {
	v := &Validator{schemas: schemas, hosts: hosts}
	// These fail only for a size below 1.
	v.small, _ = lru.New[[sha256.Size]byte, result](smallCacheEntries)
	v.large, _ = lru.New[[sha256.Size]byte, result](largeCacheEntries)
	return v
}

// A declaration is metadata that passed every rule. It is shared through the cache, so never change one.
type declaration struct {
	// content has no payment options.
	content     Content
	fingerprint logformat.Hash
	location    Location
	example     Example
	dropped     []string
}

func (d *declaration) droppedFields(extraKept bool) []string {
	if extraKept {
		return d.dropped
	}
	return append(slices.Clip(d.dropped), "extra")
}

// A result is a declaration, or the *Problem that prevented one.
type result struct {
	declaration *declaration
	err         error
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

// cacheKey leaves out what differs between payments for one resource and cannot
// change the result: the query, and the values of other extensions.
func (m metadata) cacheKey(network string) (key [sha256.Size]byte) {
	url := m.url
	if query := strings.IndexAny(url, "?#"); query >= 0 && checkURLText(url) == nil {
		url = url[:query+1]
	}
	r := m.resource
	parts := [][]byte{[]byte(network), []byte(url), m.extension, r.Description, r.MimeType, r.ServiceName, r.Tags, r.IconURL}
	for _, other := range m.otherKeys {
		parts = append(parts, []byte(other))
	}
	return Digest(parts...)
}

// Digest hashes each part with its length, so that ("ab", "c") and ("a", "bc") differ.
func Digest(parts ...[]byte) (sum [sha256.Size]byte) {
	hash := sha256.New()
	var length [8]byte
	for _, part := range parts {
		binary.BigEndian.PutUint64(length[:], uint64(len(part)))
		hash.Write(length[:])
		hash.Write(part)
	}
	hash.Sum(sum[:0])
	return sum
}

// validateCached returns a *Problem for a broken rule. Any other error means that validation did not finish.
func (v *Validator) validateCached(ctx context.Context, network string, m metadata) (*declaration, error) {
	cache, key := v.small, m.cacheKey(network)
	if len(m.extension) > smallExtensionBytes {
		cache = v.large
	}
	if cached, ok := cache.Get(key); ok {
		return cached.declaration, cached.err
	}
	d, err := v.validate(ctx, network, m)
	// A schema's timeout depends on the machine, so it is not cached here.
	if p, broken := errors.AsType[*Problem](err); err == nil || broken && p.Code != CodeSchemaTimeout {
		cache.Add(key, result{d, err})
	}
	return d, err
}

// validate applies the rules in the order that docs/cataloging.md lists them.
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

	d := &declaration{
		content: Outline(kind, location.String(), operation), location: location, example: input.example(),
	}
	d.content.Bazaar = Extension{Info: extension.Info, Schema: extension.Schema}
	d.dropped = m.resource.copyMetadata(&d.content)
	if !unset(extension.RouteTemplate) && !d.content.applyTemplate(textOf(extension.RouteTemplate), location) {
		d.dropped = append(d.dropped, "routeTemplate")
	}
	var whole bool
	if d.content.Extensions, whole = cleanExtensionKeys(m.otherKeys); !whole {
		d.dropped = append(d.dropped, "extensions")
	}
	d.fingerprint, err = d.content.Fingerprint()
	return d, err
}
