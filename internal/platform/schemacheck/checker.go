// Package schemacheck validates JSON against schemas that strangers wrote.
//
// A few hundred bytes of schema can keep a validator busy for hours, and the
// validator cannot be cancelled. So a check that could be slow runs in a child
// process of our own binary, which ends itself once the check has used its
// budget. The budget is CPU time, so a busy machine delays a result but does not change it.
package schemacheck

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sync/singleflight"
)

const (
	// Budget is the CPU time that one check may use. A large document gets
	// as much again for each MiB.
	Budget = 250 * time.Millisecond

	cachedResults = 8192
	// timeoutTTL is how long a Timeout result is cached. It is the only
	// result that depends on the machine, so it is the only one that expires.
	timeoutTTL = time.Minute
)

// ErrBusy means that the check did not finish. It says nothing about the
// schema, and the same check may be tried again.
var ErrBusy = errors.New("the schema validator is busy")

// A Kind says which rule a check failed.
type Kind int

// The kinds of [Failure], in the order they are looked for.
const (
	TooLarge Kind = iota + 1
	ExternalReference
	SchemaInvalid
	DocumentInvalid
	Timeout
)

// A Problem is one fault, at a JSON Pointer into the document or the schema.
type Problem struct {
	Pointer string `json:"pointer"`
	Message string `json:"message"`
}

func (p Problem) String() string {
	if p.Pointer == "" {
		return p.Message
	}
	return p.Pointer + ": " + p.Message
}

// A Failure says why a schema or a document did not pass. It is
// shared between callers, who must not change it.
type Failure struct {
	Kind     Kind
	Problems []Problem // never empty
}

func (f *Failure) Error() string {
	lines := make([]string, len(f.Problems))
	for i, problem := range f.Problems {
		lines[i] = problem.String()
	}
	return strings.Join(lines, "; ")
}

func fail(kind Kind, pointer, message string) *Failure {
	return &Failure{Kind: kind, Problems: []Problem{{Pointer: pointer, Message: message}}}
}

// A Checker runs checks and remembers their results by digest.
//
// Each check names a lane, such as its network. A lane is a queue with its own
// child processes, so a backlog in one lane never delays another.
type Checker struct {
	results     *lru.Cache[[sha256.Size]byte, result]
	running     singleflight.Group
	waitTimeout time.Duration

	mu     sync.Mutex
	lanes  map[string]*lane
	closed bool
}

type result struct {
	failure *Failure // nil for a pass
	at      time.Time
}

// New returns a Checker. It starts no process until a check needs one.
func New() *Checker {
	results, _ := lru.New[[sha256.Size]byte, result](cachedResults) // fails only for a size below 1
	return &Checker{results: results, waitTimeout: defaultWaitTimeout, lanes: map[string]*lane{}}
}

// Close ends the children. New checks then return [ErrBusy].
func (c *Checker) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	for _, l := range c.lanes {
		l.close()
	}
}

// Check validates the schema and info of a Bazaar extension as the stock x402
// packages do, within the catalog's limits on size and depth. It returns nil,
// a *[Failure], [ErrBusy] or the context's error. A check that outlives its
// context finishes in the background, so its result is ready for the next.
func (c *Checker) Check(ctx context.Context, lane string, schema, info []byte) error {
	return c.run(ctx, lane, request{Schema: schema, Document: info, Bazaar: true})
}

// Validate checks a document of any size against a JSON Schema 2020-12. With a nil
// document it checks only the schema. Its errors are those of [Checker.Check].
func (c *Checker) Validate(ctx context.Context, lane string, schema, document []byte) error {
	return c.run(ctx, lane, request{Schema: schema, Document: document, SchemaOnly: document == nil})
}

func (c *Checker) run(ctx context.Context, laneName string, req request) error {
	key := req.digest()
	if v, ok := c.results.Get(key); ok && !v.stale(time.Now()) {
		return v.err()
	}
	// The check may outlive this call, and with it the caller's buffers.
	req.Schema, req.Document = bytes.Clone(req.Schema), bytes.Clone(req.Document)
	done := c.running.DoChan(laneName+string(key[:]), func() (any, error) {
		failure, err := c.check(laneName, req)
		if err != nil {
			return nil, err
		}
		v := result{failure: failure, at: time.Now()}
		c.results.Add(key, v)
		return nil, v.err()
	})
	select {
	case shared := <-done:
		return shared.Err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Checker) check(laneName string, req request) (*Failure, error) {
	if req.Bazaar {
		if failure := checkLimits(req.Schema, req.Document); failure != nil {
			return failure, nil
		}
	}
	c.mu.Lock()
	if c.closed {
		c.mu.Unlock()
		return nil, ErrBusy
	}
	l := c.lanes[laneName]
	if l == nil {
		l = newLane(c.waitTimeout)
		c.lanes[laneName] = l
	}
	c.mu.Unlock()
	return l.ask(req)
}

func (v result) stale(now time.Time) bool {
	return v.failure != nil && v.failure.Kind == Timeout && now.Sub(v.at) > timeoutTTL
}

func (v result) err() error {
	if v.failure == nil {
		return nil
	}
	return v.failure
}

// A request is one check, as it is sent to a child process.
type request struct {
	Schema, Document []byte
	SchemaOnly       bool
	Bazaar           bool // follow the stock packages where they depart from JSON Schema
}

// A reply is a child process's answer to a request.
type reply struct {
	Failure *Failure
}

func (r request) digest() [sha256.Size]byte {
	h := sha256.New()
	fmt.Fprintln(h, len(r.Schema), r.SchemaOnly, r.Bazaar)
	h.Write(r.Schema)
	h.Write(r.Document)
	return [sha256.Size]byte(h.Sum(nil))
}

func (r request) budget() time.Duration {
	if r.Bazaar {
		return Budget
	}
	return Budget + Budget*time.Duration(len(r.Document))>>20
}
