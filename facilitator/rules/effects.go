package rules

import (
	"encoding/base64"
	"errors"
	"fmt"
	"slices"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// Resources returns the footprint and fee from a simulation that passed.
func Resources(simulation *protocol.SimulateTransactionResponse) (xdr.SorobanTransactionData, error) {
	var data xdr.SorobanTransactionData
	if simulation.RestorePreamble != nil {
		return data, Refuse(CodeArchivedState, "State that the transfer needs is archived. Restore it, then pay again.")
	}
	if err := stellar.Decode64(simulation.TransactionDataXDR, &data); err != nil {
		return data, fmt.Errorf("decode the simulation's resources: %w", err)
	}
	data.ResourceFee = max(data.ResourceFee, xdr.Int64(simulation.MinResourceFee))
	if data.ResourceFee < 0 || data.ResourceFee >= 1<<62 {
		return data, errors.New("the simulation's fee is out of range")
	}
	return data, nil
}

// CheckEffects demands that a simulation makes the payment, spends its
// authorization, and moves no other money.
func (policy *Policy) CheckEffects(p *Payment, simulation *protocol.SimulateTransactionResponse, resources xdr.SorobanTransactionData) error {
	if err := policy.CheckTransfer(p.Transfer, simulation, resources); err != nil {
		return err
	}
	if nonce := p.NonceKey(); !slices.ContainsFunc(resources.Resources.Footprint.ReadWrite, nonce.Equals) {
		return Refuse(CodeUnauthorizedInvocation, "The token never asks for the payer's authorization, so this payment could be replayed.")
	}
	return nil
}

// CheckTransfer demands that a simulation, signed or not, makes the transfer and moves no other money.
func (policy *Policy) CheckTransfer(expected stellar.Transfer, simulation *protocol.SimulateTransactionResponse, resources xdr.SorobanTransactionData) error {
	// A node with diagnostics off reports no events at all, only changed entries.
	silent := len(simulation.EventsXDR) == 0
	if !silent {
		diagnostics, err := stellar.DecodeAll[xdr.DiagnosticEvent](slices.DeleteFunc(slices.Clone(simulation.EventsXDR), isTrace))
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
		return policy.checkBalances(expected, simulation.StateChanges, silent, restores)
	}
	return nil
}

// isTrace tells from its first bytes that an event is the host's own diagnostic.
// Most are, and decoding them would be a twentieth of a verification.
func isTrace(encoded string) bool {
	var head [48]byte
	n, _ := base64.StdEncoding.Decode(head[:], []byte(encoded[:min(len(encoded), 64)]))
	event, _ := xdr.DiagnosticEventView(head[:n]).Event()
	view, _ := event.Type()
	kind, err := view.Value()
	return err == nil && kind == xdr.ContractEventTypeDiagnostic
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
			return Refuse(CodeEventNotTransfer, "The call emits a %s event. An asset's issuer can neither pay nor be paid.", name)
		case name != "transfer" && fromAsset:
			return Refuse(CodeEventNotTransfer, "The asset emits an event that is not a transfer.")
		case name != "transfer":
		case event.ContractId == nil:
			return Refuse(CodeEventMissingContract, "A transfer event names no contract.")
		case !fromAsset:
			return Refuse(CodeEventWrongAsset, "The call also transfers %s.", stellar.ContractAddress(*event.ContractId))
		default:
			transfers = append(transfers, event)
		}
	}
	switch {
	case len(transfers) == 0:
		return Refuse(CodeNoTransferEvents, "The asset emits no transfer event.")
	case len(transfers) > 1:
		return Refuse(CodeMultipleTransfers, "The call makes %d transfers, not one.", len(transfers))
	}

	switch made, ok := landing.TransferIn(transfers[0]); {
	case !ok:
		return Refuse(CodeEventNotTransfer, "The asset's transfer event does not have the SEP-41 form.")
	case made.From != expected.From:
		return Refuse(CodeEventWrongFrom, "The transfer event is from %s, not from the payer.", made.From)
	case made.To != expected.To:
		return Refuse(CodeEventWrongTo, "The transfer event is to %s, not to payTo.", made.To)
	case made.Amount.Cmp(expected.Amount) != 0:
		return Refuse(CodeEventWrongAmount, "The transfer event is of %s, not of %s.", made.Amount, expected.Amount)
	}
	return nil
}
