package wallet

import (
	"context"
	"errors"
	"math/big"
	"time"

	"github.com/souk402/souk/sdk/buyer"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// An Overview is a wallet's state, for its owner or its agent.
type Overview struct {
	Address  string            `json:"address"`
	Limits   Limits            `json:"limits"`
	Holdings []Holding         `json:"holdings"`
	Channels []ChannelOverview `json:"channels,omitempty"`
}

// A Holding is one asset on one network. Its amounts are as people read them, such as "0.01 USDC".
type Holding struct {
	Network    stellar.Network `json:"network"`
	Balance    string          `json:"balance,omitempty"` // absent if the chain cannot be read
	SpentToday string          `json:"spentToday"`
	LeftToday  string          `json:"leftToday"`
	Problem    string          `json:"problem,omitempty"`
}

// Overview reads the payer's balances and payment channels from the chain, after finding out what became of its pending payments.
func (w *Wallet) Overview(ctx context.Context, payer stellar.Address, chains []buyer.Chain) (Overview, error) {
	limits, err := w.Limits()
	if err != nil {
		return Overview{}, err
	}
	overview := Overview{Address: payer.String(), Limits: limits}
	if overview.Channels, err = w.channelOverviews(ctx, payer, chains); err != nil {
		return Overview{}, err
	}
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

// The statuses of a payment channel.
const (
	ChannelOpen        = "open"
	ChannelIdle        = "idle" // it holds money, but no call uses it
	ChannelWithdrawing = "withdrawing"
)

// A ChannelOverview is a payment channel. Its amounts are as people read them.
type ChannelOverview struct {
	ID       channel.ID      `json:"id"`
	Status   string          `json:"status"`
	Resource string          `json:"resource,omitempty"` // at which it was opened
	PayTo    stellar.Address `json:"payTo"`
	Network  stellar.Network `json:"network"`
	Left     string          `json:"left"`
	// Spent is what all of its calls have cost, of which the seller has been paid Redeemed.
	Spent         string    `json:"spent"`
	Redeemed      string    `json:"redeemed"`
	TopUp         string    `json:"topUp,omitempty"`
	WithdrawDelay uint32    `json:"withdrawDelay"` // in seconds
	WithdrawAt    time.Time `json:"withdrawAt,omitzero"`
	Problem       string    `json:"problem,omitempty"`
}

// channelOverviews leaves out the channels that are closed.
func (w *Wallet) channelOverviews(ctx context.Context, payer stellar.Address, chains []buyer.Chain) (overviews []ChannelOverview, _ error) {
	channels, err := w.ChannelsOf(payer)
	if err != nil {
		return nil, err
	}
	reader := buyer.Buyer{Chains: chains, Channels: &buyer.Channels{Store: w}}
	for _, c := range channels {
		if c.IsEmpty() {
			continue
		}
		latest, err := reader.ReadChannel(ctx, c.ID)
		if err == nil {
			c.ChannelRecord = latest
		}
		overview := c.Overview(chains)
		if err != nil {
			overview.Problem = "that is only as last seen: " + err.Error()
		}
		if !c.isClosed() {
			overviews = append(overviews, overview)
		}
	}
	return overviews, nil
}

// Overview describes the channel as its record has it.
func (c Channel) Overview(chains []buyer.Chain) ChannelOverview {
	asset, onChain, left := c.Asset(chains), c.Account.OnChain, c.Account.Left()
	overview := ChannelOverview{
		ID: c.ID, Status: ChannelIdle, Resource: Resource(c.Terms.URL), PayTo: c.Receiver,
		Left: asset.Format(left.Int()), Spent: asset.Format(onChain.Balance.Sub(left).Int()), Redeemed: asset.Format(onChain.TotalClaimed.Int()),
		WithdrawDelay: c.WithdrawDelay, WithdrawAt: c.WithdrawAt(onChain).UTC(),
	}
	overview.Network, _ = stellar.ParseNetwork(c.Terms.Accepted.Network) // The channel was made from it.
	if c.InUse() {
		overview.Status, overview.TopUp = ChannelOpen, asset.Format(c.Terms.TopUp.Int())
	} else if onChain.WithdrawRequestedAt != 0 {
		overview.Status = ChannelWithdrawing
	}
	return overview
}

// Asset returns the channel's asset. If it is no longer configured, its amounts are in base units.
func (c Channel) Asset(chains []buyer.Chain) stellar.Asset {
	return (&buyer.Buyer{Chains: chains}).AssetOf(c.Terms.Accepted)
}
