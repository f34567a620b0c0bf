// Package scheme is the contract between the facilitator's engine and a payment scheme.
//
// It holds the interface that a scheme implements, and the rules that all schemes share:
// the operator's limits on a seller's terms, an authorization's signature and expiry, and
// the diagnosis of a failed token transfer. Every function is pure, and the first rule
// that fails names the refusal.
package scheme

import (
	"math/big"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A Scheme is one x402 way to pay. It does no I/O: the engine simulates, claims,
// sends and follows each payment, and asks the scheme these three questions on the way.
type Scheme interface {
	// Name is the scheme's name in a seller's terms.
	Name() string

	// CheckRequest reads the buyer's payload and completes the payment, whose terms have
	// passed the shared rules. isOurs recognises the facilitator's own accounts.
	CheckRequest(p *Payment, isOurs func(stellar.Address) bool) error

	// CheckEffects checks that a successful simulation of p.Call makes the payment and moves no other
	// money. It returns the payer's balance beforehand, or nil if the simulation does not show it.
	CheckEffects(p *Payment, simulation *protocol.SimulateTransactionResponse, resources xdr.SorobanTransactionData) (balance *big.Int, err error)

	// Judge says whether the transaction that spent a payment's nonce made that payment. Anyone
	// may have sent the transaction, and after a crash the request is gone, so it gets only what is stored.
	Judge(tx *landing.Transaction, a landing.Authorization) (landing.Outcome, error)
}

// A Metered scheme lets the seller choose the amount, up to a ceiling that the buyer has signed. Its payments go through
// a contract, which asks for the consent of a settling account. The engine deploys the contract and holds the keys.
type Metered interface {
	Scheme

	// Wasm returns the contract's code.
	Wasm() []byte

	// JudgeCharge is Judge for a transaction whose amount a settling account chose. The
	// authorization's amount is the ceiling, and the outcome's is read from the transfer event.
	JudgeCharge(tx *landing.Transaction, a landing.Authorization) (landing.Outcome, error)
}

// A Deferred scheme takes a buyer's signed promise now, and moves the money later, through a contract. It
// keeps state of its own, so once CheckRequest has passed, its facilitator.Desk answers in the engine's place.
// That desk has the engine land its transactions, and those are what CheckEffects and Judge are asked about.
type Deferred interface {
	Scheme

	// Wasm returns the contract's code.
	Wasm() []byte

	// CheckTerms applies the scheme's own rules to a seller's terms.
	CheckTerms(terms x402.Requirements) error

	// IsVoucher reports whether a payload needs no transaction, and so comes under the rate limit for vouchers.
	IsVoucher(payload x402.Payload) bool
}

// A Payment is a request as far as the checks have read it.
type Payment struct {
	Request *x402.Request
	Network stellar.Network
	Scheme  Scheme

	// Authorization is the transfer to be made. Its asset, recipient and amount come from the seller's
	// terms, its payer, nonce and expiration from the scheme, and Since from the engine's simulation.
	landing.Authorization

	// AuthorizedAmount is the most that the payer signed for. Amount is never more, and under a metered scheme may be zero.
	AuthorizedAmount *big.Int
	// Under a metered or deferred scheme, these are the contract and the settling account that the seller's terms name.
	Contract, Settler stellar.Address

	// The scheme sets the rest.

	// Payer is the address that answers may name. It is known before the other fields.
	Payer string
	// ValidAfter is the first ledger in which it can land, if the scheme has such a term.
	ValidAfter uint32
	// Entry is the payer's signed authorization. Its nonce is what the engine claims.
	Entry xdr.SorobanAuthorizationEntry
	// Call is the contract call to send. The engine chooses the transaction's source, fee and footprint.
	Call xdr.Operation
	// Digest is equal for two requests only if one is a repeat of the other, perhaps with another charge. It is stored.
	Digest []byte
	// Parsed is what a deferred scheme has read, for its desk.
	Parsed any
}

// IsDeferred reports whether the payment's scheme is [Deferred].
func (p *Payment) IsDeferred() bool {
	_, ok := p.Scheme.(Deferred)
	return ok
}

// IsMetered reports whether the payment's scheme is [Metered].
func (p *Payment) IsMetered() bool {
	_, ok := p.Scheme.(Metered)
	return ok
}

// IsForCeiling reports whether the amount is all that the payer signed for.
func (p *Payment) IsForCeiling() bool { return p.Amount.Cmp(p.AuthorizedAmount) == 0 }

// Envelope wraps a call for a simulation.
func Envelope(call xdr.Operation) xdr.TransactionEnvelope {
	envelope := stellar.CallEnvelope(xdr.InvokeContractArgs{})
	envelope.V1.Tx.Operations[0] = call
	return envelope
}

// Sale returns the payment as the rest of Souk sees it before it has settled.
func (p *Payment) Sale() x402.Sale {
	payload := &p.Request.Payload
	return x402.Sale{
		Payer: p.Payer, Amount: p.Amount.String(), Requirements: p.Request.Requirements,
		Version: payload.Version, Resource: payload.Resource, Extensions: payload.Extensions,
	}
}
