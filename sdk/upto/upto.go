// Package upto is the Stellar form of x402's upto scheme, in which a buyer authorizes
// a ceiling and the seller settles what was used. docs/upto.md specifies it.
//
// It builds and reads what buyers and facilitators exchange, and does no I/O.
package upto

import (
	"bytes"
	"errors"
	"math/big"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
)

// Code is the hash of the settlement contract. An authorization is safe only with a contract that runs it.
var Code = stellar.MustWasmHash("a6a26bbb7a73687f5fb3c40fa2e48946f73df8c85f51580ab6362b503542500d")

// Address returns where an account deploys the contract.
func Address(on stellar.Network, deployer stellar.Address) stellar.Address {
	return stellar.Deployment{Deployer: deployer, Code: Code}.Address(on)
}

// The contract's own errors, as the host prints them. Any other number is the token's.
const (
	AmountOutOfRange = "Error(Contract, #101)"
	NotYetValid      = "Error(Contract, #102)"
	Expired          = "Error(Contract, #103)"
)

// Terms are what a payer signs: all of a settlement but its amount.
type Terms struct {
	Contract, Facilitator stellar.Address
	Asset, From, To       stellar.Address
	Ceiling               *big.Int
	// ValidAfter and Deadline are the first and the last ledger in which it can be settled.
	ValidAfter, Deadline uint32
}

// Authorization returns the payer's unsigned authorization, which expires at the deadline.
func (t Terms) Authorization(kind xdr.SorobanCredentialsType, nonce int64) xdr.SorobanAuthorizationEntry {
	return xdr.SorobanAuthorizationEntry{Credentials: stellar.NewCredentials(kind, t.From, nonce, t.Deadline), RootInvocation: t.tree()}
}

func (t Terms) tree() xdr.SorobanAuthorizedInvocation {
	return stellar.Authorized(
		t.settle(t.Asset.ScVal(), t.To.ScVal(), stellar.AmountVal(t.Ceiling), stellar.U32Val(t.ValidAfter), stellar.U32Val(t.Deadline), t.Facilitator.ScVal()),
		t.approve(t.Ceiling, t.Deadline),
		t.approve(new(big.Int), 0))
}

func (t Terms) settle(args ...xdr.ScVal) xdr.InvokeContractArgs {
	return xdr.InvokeContractArgs{ContractAddress: t.Contract.ScAddress(), FunctionName: "settle", Args: args}
}

func (t Terms) approve(amount *big.Int, until uint32) xdr.InvokeContractArgs {
	return xdr.InvokeContractArgs{
		ContractAddress: t.Asset.ScAddress(), FunctionName: "approve",
		Args: []xdr.ScVal{t.From.ScVal(), t.Contract.ScVal(), stellar.AmountVal(amount), stellar.U32Val(until)},
	}
}

// ErrNotAuthorization is returned for an entry that authorizes anything but one upto settlement.
var ErrNotAuthorization = errors.New("not an address's authorization of settle, with its two calls of approve and no others")

// TermsOf reads an authorization. It checks neither the signature nor the entry's own expiration.
func TermsOf(entry stellar.AuthEntry) (Terms, error) {
	root := entry.XDR.RootInvocation
	call := root.Function.ContractFn
	if call == nil || len(call.Args) != 6 || call.Args[3].U32 == nil || call.Args[4].U32 == nil {
		return Terms{}, ErrNotAuthorization
	}
	// What cannot be read stays zero, and is refused below.
	t := Terms{From: entry.Signer, ValidAfter: uint32(*call.Args[3].U32), Deadline: uint32(*call.Args[4].U32)}
	t.Contract, _ = stellar.AddressOf(call.ContractAddress)
	t.Asset, _ = stellar.AddressIn(call.Args[0])
	t.To, _ = stellar.AddressIn(call.Args[1])
	t.Ceiling, _ = stellar.AmountIn(call.Args[2])
	t.Facilitator, _ = stellar.AddressIn(call.Args[5])
	if !t.Contract.IsContract() || !t.Asset.IsContract() || !canSign(t.From) || !canSign(t.Facilitator) || t.Ceiling == nil || t.Ceiling.Sign() <= 0 {
		return Terms{}, ErrNotAuthorization
	}
	given, givenErr := root.MarshalBinary()
	expected, expectedErr := t.tree().MarshalBinary()
	if givenErr != nil || expectedErr != nil || !bytes.Equal(given, expected) {
		return Terms{}, ErrNotAuthorization
	}
	return t, nil
}

func canSign(a stellar.Address) bool { return a.IsAccount() || a.IsContract() }

// Call returns the call that settles an amount.
func (t Terms) Call(amount *big.Int) xdr.InvokeContractArgs {
	return t.settle(t.Asset.ScVal(), t.From.ScVal(), t.To.ScVal(), stellar.AmountVal(t.Ceiling),
		stellar.U32Val(t.ValidAfter), stellar.U32Val(t.Deadline), t.Facilitator.ScVal(), stellar.AmountVal(amount))
}

// Operation returns the operation that settles an amount under the payer's signed authorization.
// The facilitator, which must be a G account, consents as its source: so its key must sign the
// transaction, and a simulation needs no signature.
func (t Terms) Operation(payer xdr.SorobanAuthorizationEntry, amount *big.Int) xdr.Operation {
	call, source := t.Call(amount), t.Facilitator.AccountID()
	operation := stellar.CallEnvelope(call, payer, xdr.SorobanAuthorizationEntry{RootInvocation: stellar.Authorized(call)}).V1.Tx.Operations[0]
	operation.SourceAccount = new(source.ToMuxedAccount())
	return operation
}

// Transfers returns the transfers that settling an amount makes, in order. A token pays a
// muxed address only from its caller's own balance, so that payment passes through the contract.
func (t Terms) Transfers(amount *big.Int) []stellar.Transfer {
	if t.To == t.To.Base() {
		return []stellar.Transfer{{Asset: t.Asset, From: t.From, To: t.To, Amount: amount}}
	}
	return []stellar.Transfer{
		{Asset: t.Asset, From: t.From, To: t.Contract, Amount: amount},
		{Asset: t.Asset, From: t.Contract, To: t.To, Amount: amount},
	}
}
