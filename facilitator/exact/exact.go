// Package exact is the x402 scheme in which the buyer signs one token transfer, for the amount that the seller asks.
package exact

import (
	"math/big"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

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
	envelope := p.Request.Payload.Transaction()
	invocation, err := parseEnvelope(envelope)
	if err != nil {
		return err
	}
	if err := checkCall(p, invocation, isOurs); err != nil {
		return err
	}
	p.SetDigest(envelope)
	return checkAuthorizations(p, invocation.Auth, isOurs)
}

// CheckEffects demands the one transfer.
func (Scheme) CheckEffects(p *scheme.Payment, simulation *protocol.SimulateTransactionResponse, resources xdr.SorobanTransactionData) (*big.Int, error) {
	return scheme.OneTransfer(p.Transfer).CheckPayment(p, simulation, resources)
}

// Judge demands that the transaction carries the payer's authorization of this very
// transfer, and emits its event. Buyers and auditors apply the same rule, so it is in the SDK.
func (Scheme) Judge(tx *landing.Transaction, a landing.Authorization) (landing.Outcome, error) {
	return tx.Judge(a)
}
