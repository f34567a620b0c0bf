package rules

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/souk402/souk/sdk/x402"
)

// ErrNoExtension means that a payment has no bazaar extension, and so does not ask to be listed.
var ErrNoExtension = errors.New("the payment has no bazaar extension")

// A Proposal is the listing that a payment asks for, once its metadata has passed every rule.
// The buyer could have written any of it, so it is not yet known to be true.
type Proposal struct {
	// Content has one payment option: the terms of the payment.
	Content Content
	// Owner is the account that was paid.
	Owner string
	// Location is the URL that was paid for, and Example the request that the payment declares as valid.
	Location Location
	Example  Example
	// Dropped names the optional fields that were left out.
	Dropped []string
}

// HasExtension reports whether a sale has a bazaar extension, valid or not.
func HasExtension(sale x402.Sale) bool {
	_, ok := readMetadata(nil, sale.Extensions)
	return ok
}

// Propose validates a sale's metadata. It returns a *Problem for a broken rule, or
// ErrNoExtension. Any other error means that validation did not finish, and may be retried.
func (v *Validator) Propose(ctx context.Context, sale x402.Sale) (Proposal, error) {
	m, ok := readMetadata(sale.Resource, sale.Extensions)
	if !ok {
		return Proposal{}, ErrNoExtension
	}
	if sale.Version != x402.Version {
		return Proposal{}, unsupportedVersion(sale.Version)
	}
	d, err := v.validate(ctx, sale.Requirements.Network, m)
	if err != nil {
		return Proposal{}, err
	}
	owner, err := OwnerOf(sale.Requirements.PayTo)
	if err != nil {
		return Proposal{}, fmt.Errorf("read the payTo of a verified payment: %w", err)
	}
	if owner == sale.Payer {
		return Proposal{}, &Problem{Code: CodeSelfPayment, Reason: Summary(CodeSelfPayment)}
	}
	terms, extraKept := cleanOption(sale.Requirements)
	p := Proposal{Content: d.content, Owner: owner, Location: d.location, Example: d.example, Dropped: d.droppedFields(extraKept)}
	p.Content.Accepts = []x402.Requirements{terms}
	return p, nil
}

func unsupportedVersion(version int) *Problem {
	return NewProblem(CodeUnsupportedVersion, "Use x402 version 2.", "x402Version is %d.", version)
}

// Matches reports whether the listed content has the proposal's description, and offers its terms.
// It compares the price in the terms, whatever amount was settled.
func (p Proposal) Matches(listed Content) (bool, error) {
	if !slices.ContainsFunc(listed.Accepts, func(option x402.Requirements) bool { return sameOption(option, p.Content.Accepts[0]) }) {
		return false, nil
	}
	return listed.SameDescription(p.Content)
}

// NamedBy returns what a sale says it paid for, even if its metadata breaks a rule. The URLs are the canonical
// URL and its route template, where those are valid. The operation is empty if the extension gives none.
func NamedBy(sale x402.Sale) (operation string, urls []string) {
	m, _ := readMetadata(sale.Resource, sale.Extensions)
	location, err := Locate(m.url)
	if err != nil {
		return "", nil
	}
	extension, input, malformed := readExtension(m.extension)
	if malformed == nil {
		operation, _ = input.operation()
	}
	urls = []string{location.String()}
	if route := (Content{Kind: HTTP}); route.applyTemplate(textOf(extension.RouteTemplate), location) && route.Resource != urls[0] {
		urls = append(urls, route.Resource)
	}
	return operation, urls
}
