package bazaar

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/internal/platform/outbound"
)

// Verdicts are remembered in two sizes, so that large declarations, which
// anyone can send to /verify, neither fill memory nor push out the usual ones.
const (
	usualDeclarationBytes = 4 << 10
	usualDeclarations     = 4096
	largeDeclarations     = 256
)

// A Code names a cataloging rule or outcome. Sellers match on it, so it never changes.
type Code string

// A Problem says which rule was broken, how, and what the seller can do about it.
type Problem struct {
	Code   Code   `json:"code,omitzero"`
	Reason string `json:"reason,omitzero"`
	Fix    string `json:"fix,omitzero"`
}

func (p *Problem) Error() string { return string(p.Code) + ": " + p.Reason }

func problem(code Code, fix, format string, args ...any) *Problem {
	return &Problem{Code: code, Reason: fmt.Sprintf(format, args...), Fix: fix}
}

// A SchemaChecker validates an extension's info by its schema, as schemacheck.Checker does.
type SchemaChecker interface {
	Check(ctx context.Context, lane string, schema, info []byte) error
}

// Rules judge what a payment or a 402 declares. They need no database.
type Rules struct {
	schemas      SchemaChecker
	hosts        outbound.Policy
	usual, large *verdicts
}

type verdicts = lru.Cache[[sha256.Size]byte, judgement]

// NewRules returns rules that admit the hosts the policy does.
func NewRules(schemas SchemaChecker, hosts outbound.Policy) *Rules {
	r := &Rules{schemas: schemas, hosts: hosts}
	// These fail only for a size below 1.
	r.usual, _ = lru.New[[sha256.Size]byte, judgement](usualDeclarations)
	r.large, _ = lru.New[[sha256.Size]byte, judgement](largeDeclarations)
	return r
}

func (r *Rules) judged(e echo) *verdicts {
	if len(e.extension) > usualDeclarationBytes {
		return r.large
	}
	return r.usual
}

// A declaration is a description of a resource that passed every rule. It is shared: never change one.
type declaration struct {
	// content has no payment options.
	content Content
	host    string
	probe   Probe
	dropped []string
	// gist is equal for declarations that describe a resource alike.
	gist logformat.Hash
	// preview is the header for /verify.
	preview string
}

type judgement struct {
	declaration *declaration
	problem     *Problem
}

// An echo is what a payment or a 402 says about its resource, split up but not yet judged.
type echo struct {
	url       string
	resource  resourceFields
	extension jsontext.Value
	otherKeys []string
}

// readEcho reports false if there is no bazaar extension.
func readEcho(resource, extensions []byte) (echo, bool) {
	var declared map[string]jsontext.Value
	if len(extensions) == 0 || json.Unmarshal(extensions, &declared, lenient) != nil || len(declared[extensionKey]) == 0 {
		return echo{}, false
	}
	e := echo{extension: declared[extensionKey]}
	delete(declared, extensionKey)
	e.otherKeys = slices.Sorted(maps.Keys(declared))
	if json.Unmarshal(resource, &e.resource, lenient) == nil {
		e.url = textOf(e.resource.URL)
	}
	return e, true
}

// cacheKey leaves out what differs between payments for one resource and cannot
// change the verdict: the query, and the values of other extensions.
func (e echo) cacheKey(network string) (key [sha256.Size]byte) {
	url := e.url
	if query := strings.IndexAny(url, "?#"); query >= 0 && checkURLText(url) == nil {
		url = url[:query+1]
	}
	r := e.resource
	parts := [][]byte{[]byte(network), []byte(url), e.extension, r.Description, r.MimeType, r.ServiceName, r.Tags, r.IconURL}
	for _, other := range e.otherKeys {
		parts = append(parts, []byte(other))
	}
	return digestOf(parts...)
}

// digestOf hashes parts so that no two lists of them collide.
func digestOf(parts ...[]byte) (sum [sha256.Size]byte) {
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

// declare judges an echo. Its error is a *Problem, unless no verdict was reached.
func (r *Rules) declare(ctx context.Context, network string, e echo) (*declaration, error) {
	key := e.cacheKey(network)
	verdict, known := r.judged(e).Get(key)
	if !known {
		d, err := r.judge(ctx, network, e)
		p, refused := errors.AsType[*Problem](err)
		// A timeout depends on the machine, so it is not remembered here.
		if err != nil && (!refused || p.Code == CodeSchemaTimeout) {
			return nil, err
		}
		verdict = judgement{d, p}
		r.judged(e).Add(key, verdict)
	}
	if verdict.problem != nil {
		return nil, verdict.problem
	}
	return verdict.declaration, nil
}

// judge applies the rules in the order that docs/cataloging.md lists them.
func (r *Rules) judge(ctx context.Context, network string, e echo) (*declaration, error) {
	extension, input, p := readExtension(e.extension)
	if p != nil {
		return nil, p
	}
	if err := r.schemas.Check(ctx, network, extension.Schema, extension.Info); err != nil {
		return nil, schemaProblem(err, extension.Schema)
	}
	operation, p := input.operation()
	if p != nil {
		return nil, p
	}
	kind := Kind(textOf(input.Type))
	location, err := r.Admit(network, kind, e.url)
	if err != nil {
		return nil, err
	}

	d := &declaration{
		content: outline(kind, location.String(), operation),
		host:    location.Host,
		probe:   Probe{URL: location.String(), Example: input.example()},
	}
	d.content.Bazaar = Extension{Info: extension.Info, Schema: extension.Schema}
	d.dropped = e.resource.copyMetadata(&d.content)
	if !unset(extension.RouteTemplate) && !d.content.applyTemplate(textOf(extension.RouteTemplate), location) {
		d.dropped = append(d.dropped, "routeTemplate")
	}
	var whole bool
	if d.content.Extensions, whole = cleanExtensionKeys(e.otherKeys); !whole {
		d.dropped = append(d.dropped, "extensions")
	}
	d.preview = d.outcome(CodeAwaitingSettlement, true).header()
	d.gist, err = d.content.gist()
	return d, err
}

// syntax returns a matcher that compiles its pattern on first use.
func syntax(pattern string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(text string) bool { return compiled().MatchString(text) }
}
