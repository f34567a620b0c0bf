package buyer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/txnbuild"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// A simulation without the signature leaves out what carrying and decoding one costs. These cover that
// with room to spare. The official facilitator sends the buyer's figures as they are, and Souk makes its own.
const (
	signatureInstructions = 100_000
	signatureFee          = 2_000 // stroops
)

// stockMaxFee is the highest fee, in stroops, that the official facilitator accepts by default in a buyer's envelope.
const stockMaxFee = 50_000

// The rent of a nonce.
const (
	nonceBytes           = 76   // its ledger entry, for a G address
	minRentPerKB         = 1000 // stroops; the protocol's floor
	simulatedRentPercent = 115  // the RPC adds a margin to all rent
)

// simulate returns the footprint and fee that stock facilitators expect, and the
// latest ledger. The footprint and fee lie outside what is signed.
func simulate(ctx context.Context, spend Spend, authMode string, auth ...xdr.SorobanAuthorizationEntry) (resources xdr.SorobanTransactionData, ledger uint32, _ error) {
	simulation, err := spend.Chain.RPC.Simulate(ctx, stellar.CallEnvelope(spend.Call(), auth...), authMode)
	if err != nil {
		return resources, 0, fmt.Errorf("%w: %w", ErrChain, err)
	}
	if simulation.Error != "" {
		return resources, 0, fmt.Errorf("%w %s from %s: %w", ErrTransfer, spend.Price(), spend.From, simulationError(simulation.Error))
	}
	if authMode == protocol.AuthModeRecord && !asksOnlyFor(spend.Transfer, simulation) {
		return resources, 0, fmt.Errorf("%w %s: the token asks for more consent than the transfer itself", ErrTransfer, spend.Price())
	}
	resources, err = resourcesOf(simulation)
	return resources, simulation.LatestLedger, err
}

func resourcesOf(simulation protocol.SimulateTransactionResponse) (resources xdr.SorobanTransactionData, _ error) {
	if err := xdr.SafeUnmarshalBase64(simulation.TransactionDataXDR, &resources); err != nil {
		return resources, fmt.Errorf("read the simulation: %w", err)
	}
	resources.ResourceFee = max(resources.ResourceFee, xdr.Int64(simulation.MinResourceFee))
	return resources, nil
}

// asksOnlyFor reports whether all the consent that a recording simulation needed is the payer's, to this transfer alone.
func asksOnlyFor(transfer stellar.Transfer, simulation protocol.SimulateTransactionResponse) bool {
	if len(simulation.Results) != 1 || simulation.Results[0].AuthXDR == nil {
		return false
	}
	recorded, err := stellar.DecodeAll[xdr.SorobanAuthorizationEntry](*simulation.Results[0].AuthXDR)
	if err != nil || len(recorded) != 1 {
		return false
	}
	entry := stellar.ParseAuth(recorded)[0]
	asked, ok := entry.Transfer()
	return ok && entry.Signer == transfer.From && landing.SameTransfer(asked, transfer) && len(entry.XDR.RootInvocation.SubInvocations) == 0
}

// fitToSignature adapts what an unsigned simulation gave to the signed call. The node made up a nonce of its own,
// and charged for keeping it as long as any entry can live. It reports false if the fee is then still one that the
// official facilitator refuses, or makes no sense: only a simulation with the signature gives the exact one.
func fitToSignature(data *xdr.SorobanTransactionData, a landing.Authorization, archival xdr.StateArchivalSettings) bool {
	footprint := &data.Resources.Footprint
	footprint.ReadWrite = append(slices.DeleteFunc(footprint.ReadWrite, func(key xdr.LedgerKey) bool {
		return key.ContractData != nil && key.ContractData.Key.NonceKey != nil
	}), a.NonceKey())
	data.Resources.Instructions += signatureInstructions
	fee := int64(data.ResourceFee) - excessRent(a, archival)
	data.ResourceFee = xdr.Int64(fee + signatureFee)
	return fee > 0 && fee+signatureFee+txnbuild.MinBaseFee <= stockMaxFee
}

// excessRent is the least that a recording simulation charged for the ledgers in which the real nonce will not exist.
// It takes rent at its lowest price, so that what remains of the fee is always enough.
func excessRent(a landing.Authorization, archival xdr.StateArchivalSettings) int64 {
	if archival.TempRentRateDenominator <= 0 {
		return 0
	}
	ledgers := int64(archival.MaxEntryTtl) - max(int64(archival.MinTemporaryTtl), int64(a.Expiration-a.Since)+1)
	rent := max(ledgers, 0) * nonceBytes * minRentPerKB / 1024 / int64(archival.TempRentRateDenominator)
	return rent * simulatedRentPercent / 100
}

// simulationError explains the errors of the Stellar Asset Contract.
func simulationError(text string) error {
	first, _, _ := strings.Cut(text, "\n")
	for code, meaning := range map[string]string{
		stellar.AssetAccountMissing:    "the payer's or the seller's account does not exist",
		stellar.AssetBalanceOutOfRange: "the payer's balance is too low, or the seller's trustline is full",
		stellar.AssetNotAuthorized:     "the issuer has not authorized the payer's or the seller's trustline",
		stellar.AssetTrustlineMissing:  "the payer or the seller has no trustline for the asset",
		"Error(Auth,":                  "the account does not exist, or this key alone cannot sign for it",
	} {
		if strings.Contains(first, code) {
			return errors.New(meaning)
		}
	}
	return fmt.Errorf("the transfer fails in simulation: %.200s", first)
}
