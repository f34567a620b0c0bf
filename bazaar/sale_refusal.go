package bazaar

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/internal/platform/jobs"
)

const (
	// refusalInterval keeps a busy route that is always refused from costing a write for each payment.
	refusalInterval = time.Minute
	refusalTimeout  = 500 * time.Millisecond
)

// A Refusal says why the last payment for a resource made no listing. Anyone can pay
// in any resource's name, so all of its words are Souk's own.
type Refusal struct {
	Problem
	Network   string    `json:"network"`
	RefusedAt time.Time `json:"refusedAt"`
}

// brokenRules words the rules whose usual reasons quote the payment.
var brokenRules = map[Code]string{
	CodeUnsupportedVersion: "The payment was not x402 version 2.",
	CodeExtensionMalformed: "The payment's bazaar extension was malformed.",
	CodeInfoUnsupported:    "The payment's bazaar extension described no request that can be listed.",
	CodeSchemaTooLarge:     "The schema or the example in the payment was too large.",
	CodeSchemaExternal:     "The schema in the payment referred to another document.",
	CodeSchemaInvalid:      "The schema in the payment was not valid.",
	CodeInfoInvalid:        "The example in the payment did not satisfy its schema.",
	CodeSchemaTimeout:      "The schema in the payment took too long to check.",
	CodeResourceInvalid:    "The payment's resource.url cannot be listed.",
	CodeResourceUnsafe:     "The payment's resource.url is not public.",
}

func refusalKey(url, operation string) []byte {
	sum := digestOf([]byte(url), []byte(operation))
	return sum[:]
}

// refusalKeys names the URL that was paid, and its route template if it has one.
// The operation is empty if the extension does not give one.
func (e echo) refusalKeys() [][]byte {
	location, err := Locate(e.url)
	if err != nil {
		return nil
	}
	extension, input, malformed := readExtension(e.extension)
	var operation string
	if malformed == nil {
		operation, _ = input.operation()
	}
	keys := [][]byte{refusalKey(location.String(), operation)}
	if route := (Content{Kind: HTTP}); route.applyTemplate(textOf(extension.RouteTemplate), location) && route.Resource != location.String() {
		keys = append(keys, refusalKey(route.Resource, operation))
	}
	return keys
}

// noteRefusal keeps a rejection for the seller's next check. The outcome stands even if that fails.
func (c *Catalog) noteRefusal(ctx context.Context, network string, e echo, outcome Outcome) {
	keys, now := e.refusalKeys(), c.Now()
	if len(keys) == 0 {
		return
	}
	route := [sha256.Size]byte(keys[0])
	if last, ok := c.refusals.Get(route); ok && last.Code == outcome.Code && now.Sub(last.RefusedAt) < refusalInterval {
		return
	}
	c.refusals.Add(route, Refusal{Problem: Problem{Code: outcome.Code}, RefusedAt: now})

	reason := cmp.Or(brokenRules[outcome.Code], plainRejections[outcome.Code])
	if outcome.Code == CodeRateLimited {
		reason = outcome.RejectedReason // It says which quota, and quotes nothing.
	}
	ctx, cancel := context.WithTimeout(ctx, refusalTimeout)
	defer cancel()
	_, err := c.pool.Exec(ctx, `
		INSERT INTO catalog_refusals (subject, network, code, reason, refused_at) SELECT unnest($1::bytea[]), $2, $3, $4, $5
		ON CONFLICT (subject) DO UPDATE SET network = $2, code = $3, reason = $4, refused_at = $5`, keys, network, outcome.Code, reason, now)
	jobs.Failed(ctx, "catalog_refusal", err)
}

// LastRefusal returns the latest refusal of a payment for the operation at any of the canonical URLs or templates, or nil.
func (c *Catalog) LastRefusal(ctx context.Context, operation string, urls ...string) (*Refusal, error) {
	var keys [][]byte
	for _, url := range urls {
		keys = append(keys, refusalKey(url, operation), refusalKey(url, ""))
	}
	var r Refusal
	err := c.pool.QueryRow(ctx, `SELECT network, code, reason, refused_at FROM catalog_refusals WHERE subject = ANY ($1) ORDER BY refused_at DESC LIMIT 1`,
		keys).Scan(&r.Network, &r.Code, &r.Reason, &r.RefusedAt)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the last refusal: %w", err)
	}
	r.RefusedAt = r.RefusedAt.UTC()
	return &r, nil
}
