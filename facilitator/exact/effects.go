package exact

import (
	"math/big"
	"slices"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// CheckEffects demands that a simulation makes the payment, spends its
// authorization, and moves no other money.
func (Scheme) CheckEffects(p *scheme.Payment, simulation *protocol.SimulateTransactionResponse, resources xdr.SorobanTransactionData) (*big.Int, error) {
	if err := CheckTransfer(p.Network, p.Transfer, simulation, resources); err != nil {
		return nil, err
	}
	if nonce := p.NonceKey(); !slices.ContainsFunc(resources.Resources.Footprint.ReadWrite, nonce.Equals) {
		return nil, scheme.Refuse(x402.CodeUnauthorizedInvocation, "The token never asks for the payer's authorization, so this payment could be replayed.")
	}
	return payerBalance(p, simulation), nil
}

// CheckTransfer demands that a simulation, signed or not, makes the transfer and moves no other money.
func CheckTransfer(network stellar.Network, expected stellar.Transfer, simulation *protocol.SimulateTransactionResponse, resources xdr.SorobanTransactionData) error {
	// A node with diagnostics off reports no events at all, only changed entries.
	silent := len(simulation.EventsXDR) == 0
	if !silent {
		diagnostics, err := stellar.DecodeAll[xdr.DiagnosticEvent](simulation.EventsXDR)
		if err != nil {
			return err
		}
		if err := CheckEvents(expected, diagnostics); err != nil {
			return err
		}
	}
	// A smart account runs its own code, which may call tokens that emit nothing.
	if silent || expected.From.IsContract() {
		restores := resources.Ext.ResourceExt != nil && len(resources.Ext.ResourceExt.ArchivedSorobanEntries) > 0
		return checkBalances(network, expected, simulation.StateChanges, silent, restores)
	}
	return nil
}

// CheckEvents demands one transfer event, the expected one. Other contracts may
// report what they like, such as a wallet's spending policy, except moving money.
func CheckEvents(expected stellar.Transfer, diagnostics []xdr.DiagnosticEvent) error {
	var transfers []xdr.ContractEvent
	for _, diagnostic := range diagnostics {
		event := diagnostic.Event
		if event.Type != xdr.ContractEventTypeContract || !diagnostic.InSuccessfulContractCall {
			continue
		}
		name := landing.EventName(event)
		fromAsset := event.ContractId != nil && stellar.ContractAddress(*event.ContractId) == expected.Asset
		switch {
		case name == "mint" || name == "burn" || name == "clawback":
			return scheme.Refuse(x402.CodeEventNotTransfer, "The call emits a %s event. An asset's issuer can neither pay nor be paid.", name)
		case name != "transfer" && fromAsset:
			return scheme.Refuse(x402.CodeEventNotTransfer, "The asset emits an event that is not a transfer.")
		case name != "transfer":
		case event.ContractId == nil:
			return scheme.Refuse(x402.CodeEventMissingContract, "A transfer event names no contract.")
		case !fromAsset:
			return scheme.Refuse(x402.CodeEventWrongAsset, "The call also transfers %s.", stellar.ContractAddress(*event.ContractId))
		default:
			transfers = append(transfers, event)
		}
	}
	switch {
	case len(transfers) == 0:
		return scheme.Refuse(x402.CodeNoTransferEvents, "The asset emits no transfer event.")
	case len(transfers) > 1:
		return scheme.Refuse(x402.CodeMultipleTransfers, "The call makes %d transfers, not one.", len(transfers))
	}

	switch made, ok := landing.TransferIn(transfers[0]); {
	case !ok:
		return scheme.Refuse(x402.CodeEventNotTransfer, "The asset's transfer event does not have the SEP-41 form.")
	case made.From != expected.From:
		return scheme.Refuse(x402.CodeEventWrongFrom, "The transfer event is from %s, not from the payer.", made.From)
	case made.To != expected.To:
		return scheme.Refuse(x402.CodeEventWrongTo, "The transfer event is to %s, not to payTo.", made.To)
	case made.Amount.Cmp(expected.Amount) != 0:
		return scheme.Refuse(x402.CodeEventWrongAmount, "The transfer event is of %s, not of %s.", made.Amount, expected.Amount)
	}
	return nil
}
