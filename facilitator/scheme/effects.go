package scheme

import (
	"math/big"
	"slices"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// Effects are all that a call may do to money.
type Effects struct {
	// Transfers pass one amount along, in order, from the payer to the recipient.
	Transfers []stellar.Transfer
	// Approvals is how many approve events the asset may emit.
	Approvals int
}

// OneTransfer returns the effects of a plain transfer.
func OneTransfer(t stellar.Transfer) Effects { return Effects{Transfers: []stellar.Transfer{t}} }

// CheckPayment demands that a simulation has these effects and spends the payment's authorization. It returns what Scheme.CheckEffects does.
func (e Effects) CheckPayment(p *Payment, simulation *protocol.SimulateTransactionResponse, resources xdr.SorobanTransactionData) (*big.Int, error) {
	if err := e.Check(p.Network, simulation, resources); err != nil {
		return nil, err
	}
	if nonce := p.NonceKey(); !slices.ContainsFunc(resources.Resources.Footprint.ReadWrite, nonce.Equals) {
		return nil, Refuse(x402.CodeUnauthorizedInvocation, "The token never asks for the payer's authorization, so this payment could be replayed.")
	}
	return payerBalance(p, simulation), nil
}

// Check demands that a simulation, signed or not, makes the transfers and moves no other money.
func (e Effects) Check(network stellar.Network, simulation *protocol.SimulateTransactionResponse, resources xdr.SorobanTransactionData) error {
	expected := e.Transfers[0]
	expected.To = e.Transfers[len(e.Transfers)-1].To
	// A node with diagnostics off reports no events at all, only changed entries.
	silent := len(simulation.EventsXDR) == 0
	if !silent {
		diagnostics, err := stellar.DecodeAll[xdr.DiagnosticEvent](simulation.EventsXDR)
		if err != nil {
			return err
		}
		if err := e.CheckEvents(diagnostics); err != nil {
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

// CheckEvents demands the expected transfer events and no others. Other contracts may
// report what they like, such as a wallet's spending policy, except moving money.
func (e Effects) CheckEvents(diagnostics []xdr.DiagnosticEvent) error {
	var transfers []xdr.ContractEvent
	approvals := 0
	for _, diagnostic := range diagnostics {
		event := diagnostic.Event
		if event.Type != xdr.ContractEventTypeContract || !diagnostic.InSuccessfulContractCall {
			continue
		}
		name := landing.EventName(event)
		fromAsset := event.ContractId != nil && stellar.ContractAddress(*event.ContractId) == e.Transfers[0].Asset
		switch {
		case name == "mint" || name == "burn" || name == "clawback":
			return Refuse(x402.CodeEventNotTransfer, "The call emits a %s event. An asset's issuer can neither pay nor be paid.", name)
		case name == "approve" && fromAsset && approvals < e.Approvals:
			approvals++
		case name != "transfer" && fromAsset:
			return Refuse(x402.CodeEventNotTransfer, "The asset emits an event that is not a transfer.")
		case name != "transfer":
		case event.ContractId == nil:
			return Refuse(x402.CodeEventMissingContract, "A transfer event names no contract.")
		case !fromAsset:
			return Refuse(x402.CodeEventWrongAsset, "The call also transfers %s.", stellar.ContractAddress(*event.ContractId))
		default:
			transfers = append(transfers, event)
		}
	}
	switch {
	case len(transfers) < len(e.Transfers):
		return Refuse(x402.CodeNoTransferEvents, "The asset emits no event for a transfer.")
	case len(transfers) > len(e.Transfers):
		return Refuse(x402.CodeMultipleTransfers, "The call makes %d transfers, not %d.", len(transfers), len(e.Transfers))
	}
	for i, expected := range e.Transfers {
		if err := checkTransferEvent(transfers[i], expected); err != nil {
			return err
		}
	}
	return nil
}

func checkTransferEvent(event xdr.ContractEvent, expected stellar.Transfer) error {
	switch made, ok := landing.TransferIn(event); {
	case !ok:
		return Refuse(x402.CodeEventNotTransfer, "The asset's transfer event does not have the SEP-41 form.")
	case made.From != expected.From:
		return Refuse(x402.CodeEventWrongFrom, "The transfer event is from %s, not from the payer.", made.From)
	case made.To != expected.To:
		return Refuse(x402.CodeEventWrongTo, "The transfer event is to %s, not to payTo.", made.To)
	case made.Amount.Cmp(expected.Amount) != 0:
		return Refuse(x402.CodeEventWrongAmount, "The transfer event is of %s, not of %s.", made.Amount, expected.Amount)
	}
	return nil
}
