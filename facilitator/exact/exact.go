// Package exact is the x402 scheme in which the buyer signs one token transfer, for the amount that the seller asks.
package exact

import (
	"crypto/sha256"
	"strings"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// Scheme implements scheme.Scheme.
type Scheme struct{}

// Name returns "exact".
func (Scheme) Name() string { return x402.SchemeExact }

// CheckRequest demands an envelope whose one call is the required transfer, signed by the payer.
func (Scheme) CheckRequest(p *scheme.Payment, isOurs func(stellar.Address) bool) error {
	required, accepted := &p.Request.Requirements, &p.Request.Payload.Accepted
	if accepted.Asset != required.Asset || accepted.PayTo != required.PayTo || accepted.Amount != required.Amount {
		return scheme.Refuse(x402.CodeAcceptedMismatch, "The asset, payTo and amount that the buyer accepted are not those required.")
	}
	envelope := p.Request.Payload.Transaction()
	invocation, err := parseEnvelope(envelope)
	if err != nil {
		return err
	}
	if err := checkCall(p, invocation, isOurs); err != nil {
		return err
	}
	digest := sha256.Sum256([]byte(strings.Join([]string{required.Scheme, required.Asset, required.PayTo, required.Amount, envelope}, "\n")))
	p.Digest, p.AuthorizedAmount = digest[:], p.Amount
	return checkAuthorizations(p, invocation.Auth, isOurs)
}

// Judge demands that the transaction carries the payer's authorization of this very
// transfer, and emits its event. Buyers and auditors apply the same rule, so it is in the SDK.
func (Scheme) Judge(tx *landing.Transaction, a landing.Authorization) (landing.Outcome, error) {
	return tx.Judge(a)
}
