package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"math/big"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// balanceEntry reads an account's USDC trustline or a contract's USDC balance. It returns nil if there is none.
func (g *Gateway) balanceEntry(ctx context.Context, holder stellar.Address) (*stellarrpc.Entry, error) {
	var key xdr.LedgerKey
	if network := g.Shop.Network; holder.IsContract() {
		key = stellar.DataKey(stellar.MustAddress(network.USDC), stellar.VecVal(stellar.SymbolVal("Balance"), holder.ScVal()))
	} else {
		key = stellarrpc.TrustlineKey(holder, xdr.MustNewCreditAsset("USDC", network.USDCIssuer))
	}
	entries, _, err := g.RPC.AtLeast(g.ledgers.Latest()).Entries(ctx, key)
	if err != nil {
		return nil, fmt.Errorf("read the USDC balance of %s: %w", holder, err)
	}
	return entries[0], nil
}

// spendable returns a holder's USDC, less what its open offers have set aside.
func (g *Gateway) spendable(ctx context.Context, holder stellar.Address) (*big.Int, error) {
	entry, err := g.balanceEntry(ctx, holder)
	if entry == nil {
		return new(big.Int), err
	}
	if line := entry.Data.TrustLine; line != nil {
		return big.NewInt(int64(line.Balance - line.Liabilities().Selling)), nil
	}
	value, _ := stellar.Field(entry.Data.ContractData.Val, "amount")
	amount, ok := stellar.AmountIn(value)
	if !ok {
		return nil, fmt.Errorf("the USDC balance of %s has no amount", holder)
	}
	return amount, nil
}

// checkPayTo reports a pay_to that cannot receive each service's price [P2]. An RPC
// that is down does not stop the gateway, whose finished jobs must stay collectable.
func (g *Gateway) checkPayTo(ctx context.Context) error {
	payTo := stellar.MustAddress(g.Shop.Manifest.Payment.Accepts[0].PayTo) // Load has checked it
	if payTo.IsContract() {
		return nil // it needs no trustline
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	entry, err := g.balanceEntry(ctx, payTo)
	if err != nil {
		slog.WarnContext(ctx, "cannot check that pay_to can receive USDC", "error", err)
		return nil
	}
	refuse := func(reason string) error {
		return fmt.Errorf("pay_to %s cannot receive USDC on %s: %s", payTo, g.Shop.Network.Name(), reason)
	}
	if entry == nil {
		return refuse("fund the account, and give it a trustline to USDC:" + g.Shop.Network.USDCIssuer)
	}
	line := entry.Data.TrustLine
	if !xdr.TrustLineFlags(line.Flags).IsAuthorized() {
		return refuse("the issuer has not authorized its trustline")
	}
	room := big.NewInt(int64(line.Limit - line.Balance - line.Liabilities().Buying))
	for _, s := range g.Shop.services {
		if room.Cmp(s.price) < 0 {
			return refuse("its trustline has no room for the price of " + s.Name + "; raise the trustline's limit")
		}
	}
	return nil
}
