package bazaar

import (
	"context"
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/sdk/stellar"
)

// What the history says of a tool whose owner spoke for it.
const (
	CodeWithdrawnByOwner Code = "withdrawn_by_owner"
	CodeDescribedByOwner Code = "described_by_owner"
)

// freeVersions is how many a tool may have before its descriptions are a minute apart.
// A signature costs nothing, and a version is kept for good.
const freeVersions = 10

// Why an owner's signed request is refused.
var (
	ErrNotWithdrawable = errors.New("only a published MCP tool that no server has confirmed can be withdrawn by signature")
	ErrNotDescribable  = errors.New("only a tool under mcp:// that is not blocked can be described by signature")
	ErrTooOften        = errors.New("the tool was changed less than a minute ago")
	ErrBadSignature    = errors.New("the signature is not the owner's over this listing's latest version")
)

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

// Signers returns the keys that speak for an account on a network.
type Signers func(ctx context.Context, network, account string) ([]string, error)

// check returns ErrBadSignature unless a key that speaks for the listing's owner has signed the digest.
func (signers Signers) check(ctx context.Context, listing Listing, digest, signature []byte) error {
	keys, err := signers(ctx, listing.Network, listing.Owner)
	if err != nil {
		return err
	}
	for _, text := range keys {
		address, err := stellar.ParseAddress(text)
		if key := address.Key(); err == nil && address.IsAccount() && ed25519.Verify(key[:], digest, signature) {
			return nil
		}
	}
	return ErrBadSignature
}

// Withdraw lets the owner of an unconfirmed tool take it down. Every other
// listing has an origin that speaks for it, and is withdrawn there.
func (c *Catalog) Withdraw(ctx context.Context, id uuid.UUID, signature []byte, signers Signers) error {
	listing, err := Get(ctx, c.pool, id)
	switch {
	case err != nil:
		return err
	case listing.State != Published || listing.Trust != Settled:
		return ErrNotWithdrawable
	}
	if err := signers.check(ctx, listing, WithdrawalDigest(id, listing.Version), signature); err != nil {
		return err
	}
	return c.changeByID(ctx, id, func(e *entry, now time.Time) error {
		if e.version != listing.Version {
			return ErrBadSignature
		}
		why := Problem{Code: CodeWithdrawnByOwner, Reason: "The owner withdrew the listing with a signed request."}
		return e.takeDown(why, why.Reason, now)
	})
}

// Describe lets the owner of a tool under mcp://, which names no server to ask, stand in for one: its payment demand
// replaces what the first buyer said, and publishes the tool. If the demand breaks a rule, the error is a *Problem.
func (c *Catalog) Describe(ctx context.Context, id uuid.UUID, demand, signature []byte, signers Signers) error {
	listing, err := Get(ctx, c.pool, id)
	switch {
	case err != nil:
		return err
	case listing.Check != nil:
		return ErrNotDescribable
	}
	if err := signers.check(ctx, listing, DescriptionDigest(id, listing.Version, demand), signature); err != nil {
		return err
	}
	offer, err := c.ReadOffer(ctx, Subject{Network: listing.Network, URL: listing.Content.Resource, Kind: MCP, Operation: listing.Content.ToolName}, demand)
	if err != nil {
		return err
	}
	if !slices.Contains(offer.owners(), listing.Owner) {
		return problem(CodeOwnerNotNamed, "A tool with another payTo is another listing.", "The payment demand does not pay the listing's owner %s.", listing.Owner)
	}
	next, err := standing{owner: listing.Owner, state: Published, trust: Settled}.withContent(offer.paying(listing.Owner))
	if err != nil {
		return err
	}
	return c.changeByID(ctx, id, func(e *entry, now time.Time) error {
		switch {
		case e.blocked:
			return ErrNotDescribable
		case e.version != listing.Version:
			return ErrBadSignature
		case next.equal(e.standing):
			return nil
		case e.version >= freeVersions && now.Sub(e.updatedAt) < time.Minute:
			return ErrTooOften
		}
		why := logformat.Evidence{Code: string(CodeDescribedByOwner), Reason: "The owner gave the payment demand in a signed request."}
		return e.makeVersion(next, CauseOrigin, why, now)
	})
}
