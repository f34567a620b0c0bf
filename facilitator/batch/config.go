package batch

import (
	"math/big"
	"time"

	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

// Settings are the scheme's settings as an operator gives them. Amounts are in whole units of each asset.
type Settings struct {
	WithdrawDelaySeconds uint32 `env:"WITHDRAW_DELAY_SECONDS" default:"86400" help:"How long a buyer waits to withdraw from a payment channel alone. It is your time to recover from an outage. From 900 on pubnet, or 10 on testnet, to 30 days."`
	MinDeposit           string `env:"MIN_DEPOSIT" default:"0.1" help:"The smallest deposit into a payment channel that is sponsored, in whole units of the asset."`
	RedeemEverySeconds   uint32 `env:"REDEEM_EVERY_SECONDS" default:"600" help:"How long a charge waits before its seller's vouchers are redeemed."`
	RedeemAt             string `env:"REDEEM_AT" default:"100" help:"A seller's vouchers are redeemed at once when they come to this, in whole units of the asset."`
	MaxUnredeemed        string `env:"MAX_UNREDEEMED" default:"1000" help:"A seller's calls are refused past this much in unredeemed charges, which a loss of the database would forfeit."`
}

// limits are the settings' amounts for one asset.
type limits struct {
	minDeposit, redeemAt, maxUnredeemed channel.Amount
	// dust is the least that is worth a scheduled redemption: the asset's smallest payment.
	dust channel.Amount
}

// A policy is the settings for one network.
type policy struct {
	delay, redeemEvery time.Duration
	tick               time.Duration // how often the keeper looks for work
	// payoutLife is how long a payout's authorization lives, and so how soon one that has failed is tried again.
	payoutLife time.Duration
	limits     map[stellar.Address]limits
}

// Validate returns a setting.Error for settings that are unsafe or contradictory.
func (s Settings) Validate(network stellar.Network, assets []stellar.Asset) error {
	_, err := s.policy(network, assets)
	return err
}

func (s Settings) policy(network stellar.Network, assets []stellar.Asset) (policy, error) {
	p := policy{
		delay: time.Duration(s.WithdrawDelaySeconds) * time.Second, redeemEvery: time.Duration(s.RedeemEverySeconds) * time.Second,
		limits: map[stellar.Address]limits{},
	}
	p.tick, p.payoutLife = min(5*time.Second, p.delay/48, p.redeemEvery/2), min(time.Minute, p.delay/12)
	shortest := 10 * time.Second
	if network == stellar.Pubnet {
		shortest = 15 * time.Minute
	}
	switch {
	case p.delay < shortest || p.delay > channel.MaxWithdrawDelay:
		return p, setting.Errorf("WITHDRAW_DELAY_SECONDS", "on %s, choose from %.0f to %.0f", network.Name(), shortest.Seconds(), channel.MaxWithdrawDelay.Seconds())
	case p.redeemEvery == 0:
		return p, setting.Errorf("REDEEM_EVERY_SECONDS", "it must be at least 1")
	}
	for _, asset := range assets {
		var l limits
		for _, amount := range []struct {
			name, text string
			into       *channel.Amount
		}{{"MIN_DEPOSIT", s.MinDeposit, &l.minDeposit}, {"REDEEM_AT", s.RedeemAt, &l.redeemAt}, {"MAX_UNREDEEMED", s.MaxUnredeemed, &l.maxUnredeemed}} {
			units, err := roundUp(amount.text, asset.Decimals)
			if err != nil || units.Sign() == 0 {
				return p, setting.Errorf(amount.name, "it must be an amount above zero, such as 0.1")
			}
			*amount.into = channel.NewAmount(units)
		}
		if l.redeemAt.Exceeds(l.maxUnredeemed) {
			return p, setting.Errorf("REDEEM_AT", "it may not be above MAX_UNREDEEMED")
		}
		if asset.Min != nil {
			l.dust = channel.NewAmount(asset.Min)
		}
		p.limits[stellar.MustAddress(asset.Contract)] = l
	}
	return p, nil
}

// roundUp reads an amount into base units, of which an asset with few decimals may need a whole one.
func roundUp(text string, decimals int) (*big.Int, error) {
	finest := max(decimals, stellar.ClassicDecimals)
	units, err := stellar.ParseUnits(text, finest)
	if err != nil {
		return nil, err
	}
	scale := new(big.Int).Exp(big.NewInt(10), big.NewInt(int64(finest-decimals)), nil)
	return units.Add(units, scale).Sub(units, big.NewInt(1)).Div(units, scale), nil
}
