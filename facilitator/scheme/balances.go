package scheme

import (
	"errors"
	"fmt"
	"math/big"

	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

// A holding is one party's balance of one token.
type holding struct {
	token, holder stellar.Address
	amount        *big.Int
}

// A movement is a holding, as it was before a simulation, that changed.
type movement struct {
	holding
	change  *big.Int
	created bool // or restored from the archive: a simulation shows the two alike
}

// checkBalances refuses any change of balance but the expected two. With no
// events to go by, it also demands both.
func checkBalances(network stellar.Network, expected stellar.Transfer, changes []protocol.LedgerEntryChange, demandBoth, restores bool) error {
	if demandBoth && len(changes) == 0 {
		return errors.New("the simulation reports neither events nor state changes")
	}
	movements, err := movementsIn(network, changes)
	if err != nil {
		return err
	}
	seen := 0
	for _, moved := range movements {
		due := expected.Amount
		if moved.holder == expected.From {
			due = new(big.Int).Neg(due)
		}
		switch {
		case moved.token == expected.From:
			continue // the wallet's own bookkeeping
		case moved.token != expected.Asset:
			return Refuse(x402.CodeEventWrongAsset, "The call also changes a balance of %s.", moved.token)
		case moved.holder != expected.From && moved.holder != expected.To.Base():
			return Refuse(x402.CodeMultipleTransfers, "The call also changes the balance of %s.", moved.holder)
		case moved.change.Cmp(due) != 0 && (!restores || !moved.created):
			return Refuse(x402.CodeEventWrongAmount, "The balance of %s changes by %s, not by %s.", moved.holder, moved.change, due)
		}
		seen++
	}
	if demandBoth && seen != 2 {
		return Refuse(x402.CodeNoTransferEvents, "The call does not move the amount from the payer's balance to the recipient's.")
	}
	return nil
}

// payerBalance returns what the payer held before a simulation, or nil if the
// simulation does not show it.
func payerBalance(p *Payment, simulation *protocol.SimulateTransactionResponse) *big.Int {
	for _, change := range simulation.StateChanges {
		if held, err := holdingIn(p.Network, change.BeforeXDR); err == nil && held.token == p.Asset && held.holder == p.From {
			return held.amount
		}
	}
	return nil
}

func movementsIn(network stellar.Network, changes []protocol.LedgerEntryChange) ([]movement, error) {
	var movements []movement
	for _, change := range changes {
		before, beforeErr := holdingIn(network, change.BeforeXDR)
		after, afterErr := holdingIn(network, change.AfterXDR)
		if err := errors.Join(beforeErr, afterErr); err != nil {
			return nil, fmt.Errorf("decode a state change: %w", err)
		}
		created := before.holder == (stellar.Address{})
		if created {
			before.token, before.holder = after.token, after.holder
		}
		if difference := new(big.Int).Sub(after.amount, before.amount); difference.Sign() != 0 {
			movements = append(movements, movement{before, difference, created})
		}
	}
	return movements, nil
}

// holdingIn reads a ledger entry as a balance. Any other entry, or none, holds zero.
func holdingIn(network stellar.Network, encoded *string) (holding, error) {
	var entry xdr.LedgerEntry
	if encoded != nil && *encoded != "" {
		if err := stellar.Decode64(*encoded, &entry); err != nil {
			return holding{}, err
		}
	}
	switch data := entry.Data; {
	case data.Account != nil:
		return classicHolding(network, xdr.MustNewNativeAsset(), data.Account.AccountId, data.Account.Balance)
	case data.TrustLine != nil && data.TrustLine.Asset.LiquidityPoolId == nil:
		return classicHolding(network, data.TrustLine.Asset.ToAsset(), data.TrustLine.AccountId, data.TrustLine.Balance)
	case data.ContractData != nil:
		if held, ok := contractHolding(data.ContractData); ok {
			return held, nil
		}
	}
	return holding{amount: new(big.Int)}, nil
}

func classicHolding(network stellar.Network, asset xdr.Asset, holder xdr.AccountId, balance xdr.Int64) (holding, error) {
	token, err := asset.ContractID(network.Passphrase)
	return holding{stellar.ContractAddress(token), stellar.AccountAddress(*holder.Ed25519), big.NewInt(int64(balance))}, err
}

// contractHolding reads the layout of the asset contract and of the usual Wasm
// tokens: under ["Balance", holder], an i128 or a struct with an amount.
func contractHolding(data *xdr.ContractDataEntry) (holding, bool) {
	key, _ := data.Key.GetVec()
	if key == nil || len(*key) != 2 || !(*key)[0].Equals(stellar.SymbolVal("Balance")) {
		return holding{}, false
	}
	value := data.Val
	if amount, ok := stellar.Field(value, "amount"); ok {
		value = amount
	}
	token, _ := stellar.AddressOf(data.Contract)
	holder, isAddress := stellar.AddressIn((*key)[1])
	amount, isAmount := stellar.AmountIn(value)
	return holding{token, holder, amount}, isAddress && isAmount
}
