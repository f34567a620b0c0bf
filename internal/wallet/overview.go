package wallet

import (
	"context"
	"errors"
	"math/big"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// An Overview is a wallet's state, for its owner or its agent.
type Overview struct {
	Address  string    `json:"address"`
	Limits   Limits    `json:"limits"`
	Holdings []Holding `json:"holdings"`
}

// A Holding is one asset on one network. Its amounts are as people read them, such as "0.01 USDC".
type Holding struct {
	Network    stellar.Network `json:"network"`
	Balance    string          `json:"balance,omitempty"` // absent if the chain cannot be read
	SpentToday string          `json:"spentToday"`
	LeftToday  string          `json:"leftToday"`
	Problem    string          `json:"problem,omitempty"`
}

// Overview reads the payer's balances from the chain, after finding out what became of its pending payments.
func (w *Wallet) Overview(ctx context.Context, payer stellar.Address, chains []buyer.Chain) (Overview, error) {
	limits, err := w.Limits()
	if err != nil {
		return Overview{}, err
	}
	overview := Overview{Address: payer.String(), Limits: limits}
	for _, chain := range chains {
		_ = w.Reconcile(ctx, chain) // What cannot be read stays pending, and so counts as spent.
		for _, asset := range chain.Assets {
			today, err := w.Allowance(chain.Network, asset)
			if err != nil {
				return Overview{}, err
			}
			holding := Holding{Network: chain.Network, SpentToday: asset.Format(today.Spent), LeftToday: asset.Format(today.Left)}
			switch balance, err := chain.RPC.Balance(ctx, stellar.MustAddress(asset.Contract), payer); {
			case errors.Is(err, stellarrpc.ErrNoBalance):
				holding.Balance, holding.Problem = asset.Format(new(big.Int)), "the account or its trustline does not exist; run `souk wallet fund`"
			case err != nil:
				holding.Problem = "the balance cannot be read: " + err.Error()
			default:
				holding.Balance = asset.Format(balance)
			}
			overview.Holdings = append(overview.Holdings, holding)
		}
	}
	return overview, nil
}
