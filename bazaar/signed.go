package bazaar

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/sdk/stellar"
)

// The codes with which the history records an owner's signed request.
const (
	CodeWithdrawnByOwner Code = "withdrawn_by_owner"
	CodeDescribedByOwner Code = "described_by_owner"
)

// unthrottledVersions is how many versions a tool may have before it can be described only once
// a minute. Without a limit, signatures, which cost nothing, could fill the permanent log.
const unthrottledVersions = 10

// Why an owner's signed request is refused.
var (
	errNotWithdrawable = &httpapi.Error{Status: http.StatusConflict, Code: CodeNotWithdrawable,
		Reason: "Only a published, unconfirmed MCP tool is withdrawn by signature. For any other listing, remove the route or its bazaar extension and ask for a recheck."}
	errNotDescribable = &httpapi.Error{Status: http.StatusConflict, Code: CodeNotDescribable,
		Reason: "Only a tool under mcp:// that is not blocked is described by signature. For any other listing, change its own payment demand and ask for a recheck."}
	errTooOften = &httpapi.Error{Status: http.StatusTooManyRequests, Code: httpapi.CodeRateLimited, Retryable: true, RetryAfter: time.Minute,
		Reason: "This tool can be described once a minute."}
	errBadSignature = &httpapi.Error{Status: http.StatusForbidden, Code: CodeBadSignature,
		Reason: "The signature is not a SEP-53 signature of this request, for the listing's latest version, by one of the heaviest signers of its owner's account."}
)

// A Withdrawal is an owner's request to take down an unconfirmed tool.
type Withdrawal struct {
	// Signature signs WithdrawalDigest.
	Signature []byte `json:"signature"`
}

// A Description is an owner's request to replace the content of a tool under mcp://.
type Description struct {
	// Demand is the JSON of the tool's payment demand, and Signature signs DescriptionDigest.
	Demand    []byte `json:"demand"`
	Signature []byte `json:"signature"`
}

// WithdrawalDigest is what an owner signs to withdraw a tool. It names the version, so that it cannot be used twice.
func WithdrawalDigest(id uuid.UUID, version int) []byte {
	return messageDigest("Withdraw Souk listing %s at version %d", id, version)
}

// DescriptionDigest is what an owner signs to describe a tool by a payment demand.
func DescriptionDigest(id uuid.UUID, version int, demand []byte) []byte {
	return messageDigest("Describe Souk listing %s at version %d as %s", id, version, logformat.Digest(demand))
}

// messageDigest follows SEP-53, so that a wallet can sign it.
func messageDigest(format string, args ...any) []byte {
	digest := sha256.Sum256(fmt.Appendf([]byte("Stellar Signed Message:\n"), format, args...))
	return digest[:]
}

// Signers returns the keys that may sign for an account on a network.
type Signers func(ctx context.Context, network, account string) ([]string, error)

// check returns errBadSignature unless one of the signers of the listing's owner has signed the digest.
func (signers Signers) check(ctx context.Context, listing Listing, digest, signature []byte) error {
	keys, err := signers(ctx, listing.Network, listing.Owner)
	if err != nil {
		slog.DebugContext(ctx, "could not read an owner's signers", "network", listing.Network, "error", err)
		return &httpapi.Error{Status: http.StatusServiceUnavailable, Code: httpapi.CodeUnavailable, Retryable: true, RetryAfter: time.Second,
			Reason: "The RPC of " + listing.Network + " did not say who signs for the owner."}
	}
	for _, text := range keys {
		address, err := stellar.ParseAddress(text)
		if key := address.Key(); err == nil && address.IsAccount() && ed25519.Verify(key[:], digest, signature) {
			return nil
		}
	}
	return errBadSignature
}

// withdraw lets the owner of an unconfirmed tool take it down. Any other
// listing has an origin, and its seller withdraws it by changing what the origin answers.
func (c *Catalog) withdraw(ctx context.Context, id uuid.UUID, request Withdrawal, signers Signers) error {
	listing, err := Get(ctx, c.pool, id)
	switch {
	case err != nil:
		return err
	case listing.State != Published || listing.Trust != Settled:
		return errNotWithdrawable
	}
	if err := signers.check(ctx, listing, WithdrawalDigest(id, listing.Version), request.Signature); err != nil {
		return err
	}
	return c.update(ctx, id, func(e *entry, now time.Time) error {
		if e.version != listing.Version {
			return errBadSignature
		}
		why := Problem{Code: CodeWithdrawnByOwner, Reason: "The owner withdrew the listing with a signed request."}
		return e.takeDown(why, why.Reason, now)
	})
}

// describe publishes a tool under mcp:// with the payment demand that its owner signed, in place of what its
// first buyer said. Such a tool has no server that could be asked. If the demand breaks a rule, the error is a *Problem.
func (c *Catalog) describe(ctx context.Context, id uuid.UUID, request Description, signers Signers) error {
	listing, err := Get(ctx, c.pool, id)
	switch {
	case err != nil:
		return err
	case listing.Check != nil:
		return errNotDescribable
	}
	if err := signers.check(ctx, listing, DescriptionDigest(id, listing.Version, request.Demand), request.Signature); err != nil {
		return err
	}
	offer, err := c.validator.ReadOffer(ctx, rules.Subject{Network: listing.Network, URL: listing.Content.Resource, Kind: MCP, Operation: listing.Content.ToolName}, request.Demand)
	if err != nil {
		return err
	}
	if !slices.Contains(offer.Owners(), listing.Owner) {
		return rules.NewProblem(rules.CodeOwnerNotNamed, "A tool with another payTo is another listing.", "The payment demand does not pay the listing's owner %s.", listing.Owner)
	}
	next, err := snapshot{owner: listing.Owner, state: Published, trust: Settled}.withContent(offer.ContentFor(listing.Owner))
	if err != nil {
		return err
	}
	return c.update(ctx, id, func(e *entry, now time.Time) error {
		switch {
		case e.blocked:
			return errNotDescribable
		case e.version != listing.Version:
			return errBadSignature
		case next.equal(e.snapshot):
			return nil
		case e.version >= unthrottledVersions && now.Sub(e.updatedAt) < time.Minute:
			return errTooOften
		}
		why := logformat.Evidence{Code: string(CodeDescribedByOwner), Reason: "The owner gave the payment demand in a signed request."}
		return e.makeVersion(next, CauseOrigin, why, now)
	})
}
