// Package upto is the x402 scheme in which the buyer signs for a ceiling, and the seller settles what was used.
// docs/upto.md specifies it. Who may choose the amount is the engine's concern, as for any metered scheme.
package upto

import (
	"errors"
	"math/big"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/upto/contract"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/upto"
	"github.com/souk402/souk/sdk/x402"
)

// approvals counts the contract's calls of approve: one opens the allowance, and one clears it.
const approvals = 2

// Scheme implements scheme.Metered.
type Scheme struct{}

// Name returns "upto".
func (Scheme) Name() string { return x402.SchemeUpto }

// Wasm returns the settlement contract.
func (Scheme) Wasm() []byte { return contract.Wasm }

// CheckRequest demands the payer's signed authorization of one settlement on the seller's terms.
func (Scheme) CheckRequest(p *scheme.Payment, isOurs func(stellar.Address) bool) error {
	terms, entry, err := upto.Parse(p.Request.Payload.Payload)
	if err != nil {
		return refuseUnread(entry, err)
	}
	if err := p.SetPayer(terms.From, isOurs); err != nil {
		return err
	}
	if err := p.CheckSignedTransfer(stellar.Transfer{Asset: terms.Asset, From: terms.From, To: terms.To, Amount: terms.Ceiling}); err != nil {
		return err
	}
	switch {
	case entry.Kind != stellar.AuthAddress:
		return scheme.Refuse(x402.CodeUnsupportedAuthType, "The authorization must have ADDRESS or ADDRESS_V2 credentials, not delegated ones.")
	case !entry.IsSigned():
		return scheme.Refuse(x402.CodeMissingPayerSignature, "The payer has not signed the authorization.")
	case terms.Contract != p.Contract || terms.Facilitator != p.Settler:
		return scheme.Refuse(x402.CodeInvocationMismatch, "The payer authorized another contract or facilitator than the terms name.")
	case terms.To == terms.Contract:
		return scheme.Refuse(x402.CodeInvalidPayTo, "payTo is the settlement contract, from which nothing can be withdrawn.")
	case terms.Deadline != entry.Expiration:
		return scheme.Refuse(x402.CodeDeadlineMismatch, "The signature must expire at the deadline, ledger %d.", terms.Deadline)
	}
	signed, err := xdr.MarshalBase64(entry.XDR)
	p.SetDigest(signed)
	p.Entry, p.Nonce, p.ValidAfter, p.Expiration = entry.XDR, entry.Nonce, terms.ValidAfter, terms.Deadline
	p.Call = terms.Operation(entry.XDR, p.Amount)
	return err
}

func refuseUnread(entry stellar.AuthEntry, err error) error {
	code := x402.CodeMalformed
	switch {
	case errors.Is(err, stellar.ErrEnvelopeTooLarge):
		code = x402.CodeTooLarge
	case errors.Is(err, upto.ErrNotAuthorization) && entry.Kind == stellar.AuthSourceAccount:
		code = x402.CodeUnsupportedAuthType
	case errors.Is(err, upto.ErrNotAuthorization):
		code = x402.CodeInvocationMismatch
	}
	return scheme.Refuse(code, "payload.authorization is %v.", err)
}

// CheckEffects demands the transfer of the charge, and no allowance but the contract's own.
func (Scheme) CheckEffects(p *scheme.Payment, simulation *protocol.SimulateTransactionResponse, resources xdr.SorobanTransactionData) (*big.Int, error) {
	transfers := upto.Terms{Contract: p.Contract, Asset: p.Asset, From: p.From, To: p.To}.Transfers(p.Amount)
	return scheme.Effects{Transfers: transfers, Approvals: approvals}.CheckPayment(p, simulation, resources)
}

// Judge demands a transfer of the very amount that was charged. A payer can spend its nonce on any
// other payment to this recipient, and that is not this one.
func (Scheme) Judge(tx *landing.Transaction, a landing.Authorization) (landing.Outcome, error) {
	return tx.JudgeUpto(a)
}

// JudgeCharge reads the amount from the transfer event.
func (Scheme) JudgeCharge(tx *landing.Transaction, a landing.Authorization) (landing.Outcome, error) {
	return tx.JudgeCeiling(a)
}
