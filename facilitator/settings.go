package facilitator

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

// Settings are the payment settings as an operator gives them. Their defaults come from SettingDefaults.
type Settings struct {
	SettleTimeoutSeconds uint8 `env:"SETTLE_TIMEOUT_SECONDS" help:"How long /settle may take before it answers pending, from 20 to 85. Keep it under the timeouts of your proxy and your sellers."`

	Testnet SponsorSettings `kong:"embed,prefix='testnet-',envprefix='TESTNET_',set='secret=Unset, one is made under DATA_DIR and funded by Friendbot.',set='budget=Unset, there is no limit.',set='key=Unset means false.',set='settling=Unset, one derives from the key of the sponsor.'"`
	Pubnet  SponsorSettings `kong:"embed,prefix='pubnet-',envprefix='PUBNET_',set='secret=Required.',set='budget=Required.',set='key=Required.',set='settling=Required by any scheme but exact.'"`
}

// SponsorSettings are the terms on which one network's fees are paid.
type SponsorSettings struct {
	SponsorSecret setting.Secret `env:"SPONSOR_SECRET" help:"Secret key of the account that pays the fees. ${secret}"`
	RequireAPIKey *bool          `name:"require-api-key" env:"REQUIRE_API_KEY" help:"Whether /verify and /settle need an API key. ${key}"`

	Schemes           []string       `env:"SCHEMES" help:"Payment schemes to serve, comma-separated."`
	SettlingSecret    setting.Secret `env:"SETTLING_SECRET" help:"Secret keys that choose the amounts of metered payments, comma-separated. Sellers are told the first. ${settling}"`
	ContractXLMPerDay XLM            `name:"contract-xlm-per-day" env:"CONTRACT_XLM_PER_DAY" help:"Fees that all replicas may offer in any day to deploy contracts and pay their rent."`

	ChannelCount          uint16 `env:"CHANNEL_COUNT" help:"Channel accounts to keep, from 1 to 1000. Each carries one payment a ledger and locks 1 XLM."`
	AutoProvisionChannels bool   `env:"AUTO_PROVISION_CHANNELS" negatable:"" help:"Create missing channel accounts in the background."`

	MaxTxFeeStroops        uint32 `env:"MAX_TX_FEE_STROOPS" help:"The most that one payment may cost."`
	InclusionFeeStroops    uint32 `env:"INCLUSION_FEE_STROOPS" help:"The lowest inclusion bid."`
	InclusionFeeCapStroops uint32 `env:"INCLUSION_FEE_CAP_STROOPS" help:"The highest inclusion bid."`
	InclusionFeePercentile string `env:"INCLUSION_FEE_PERCENTILE" help:"A payment opens at twice this percentile of recent inclusion fees."`

	HourlyBudget             XLM   `name:"max-sponsor-spend-xlm-per-hour" env:"MAX_SPONSOR_SPEND_XLM_PER_HOUR" help:"Fees that all replicas may offer in any hour. ${budget}"`
	CallerBudgetPercent      uint8 `env:"CALLER_BUDGET_PERCENT" help:"Share of that budget for all keyless callers together, and for each key with no budget of its own."`
	CostlyBudgetPercent      uint8 `env:"COSTLY_BUDGET_PERCENT" help:"Share of that budget for payments whose resource fee is over 100,000 stroops."`
	SelfServiceBudgetPercent uint8 `env:"SELF_SERVICE_BUDGET_PERCENT" help:"Share of that budget for all self-service keys together."`
	SponsorReserveXLM        XLM   `name:"sponsor-reserve-xlm" env:"SPONSOR_RESERVE_XLM" help:"Payments are refused rather than take the sponsor below this."`
	MinSponsorBalanceXLM     XLM   `name:"min-sponsor-balance-xlm" env:"MIN_SPONSOR_BALANCE_XLM" help:"Below this balance /ready fails."`
	FailuresPerHour          uint8 `env:"FAILURES_PER_HOUR" help:"On-chain failures that one payer or recipient may cause in an hour before it is refused. 0 turns it off."`

	TimeoutMinSeconds       uint16 `env:"TIMEOUT_MIN_SECONDS" help:"The least maxTimeoutSeconds accepted."`
	TimeoutMaxSeconds       uint16 `env:"TIMEOUT_MAX_SECONDS" help:"The longest that an authorization may live, whatever its maxTimeoutSeconds."`
	ExpirationMarginLedgers uint8  `env:"EXPIRATION_MARGIN_LEDGERS" help:"Ledgers that an authorization must have left."`
	ExpirationSlackLedgers  uint8  `env:"EXPIRATION_SLACK_LEDGERS" help:"Ledgers by which an authorization may outlast maxTimeoutSeconds."`
}

// SettingDefaults returns the values of Defaults by the names of their environment variables.
// Testnet serves all of the schemes, and pubnet only exact, which needs no contract of ours.
func SettingDefaults(schemes []scheme.Scheme) map[string]string {
	defaults := map[string]string{"SETTLE_TIMEOUT_SECONDS": fmt.Sprint(defaultSettleTimeout.Seconds())}
	for _, network := range []stellar.Network{stellar.Testnet, stellar.Pubnet} {
		c, served := Defaults(network), []string{x402.SchemeExact}
		if network == stellar.Testnet {
			served = namesOf(schemes)
		}
		for name, value := range map[string]any{
			"SCHEMES":                     strings.Join(served, ","),
			"CONTRACT_XLM_PER_DAY":        float64(c.Sponsor.ContractBudget) / sponsor.XLM,
			"CHANNEL_COUNT":               c.Sponsor.Channels,
			"AUTO_PROVISION_CHANNELS":     c.Sponsor.AutoProvision,
			"MAX_TX_FEE_STROOPS":          c.Sponsor.Fees.Ceiling,
			"INCLUSION_FEE_STROOPS":       c.Sponsor.Fees.Floor,
			"INCLUSION_FEE_CAP_STROOPS":   c.Sponsor.Fees.Cap,
			"INCLUSION_FEE_PERCENTILE":    c.Sponsor.Fees.Percentile,
			"CALLER_BUDGET_PERCENT":       c.Sponsor.Budget.CallerPercent,
			"COSTLY_BUDGET_PERCENT":       c.Sponsor.Budget.CostlyPercent,
			"SELF_SERVICE_BUDGET_PERCENT": c.Sponsor.Budget.SelfServicePercent,
			"SPONSOR_RESERVE_XLM":         float64(c.Sponsor.Reserve) / sponsor.XLM,
			"MIN_SPONSOR_BALANCE_XLM":     float64(c.Sponsor.MinBalance) / sponsor.XLM,
			"FAILURES_PER_HOUR":           c.FailureLimit,
			"TIMEOUT_MIN_SECONDS":         c.MinTimeoutSeconds,
			"TIMEOUT_MAX_SECONDS":         c.MaxLifetimeSeconds,
			"EXPIRATION_MARGIN_LEDGERS":   c.ExpirationMargin,
			"EXPIRATION_SLACK_LEDGERS":    c.ExpirationSlack,
		} {
			defaults[setting.Name(network.Name(), name)] = fmt.Sprint(value)
		}
	}
	return defaults
}

func namesOf(schemes []scheme.Scheme) (names []string) {
	for _, s := range schemes {
		names = append(names, s.Name())
	}
	return names
}

func (s Settings) sponsorSettings(network stellar.Network) SponsorSettings {
	if network == stellar.Pubnet {
		return s.Pubnet
	}
	return s.Testnet
}

// DefaultTerms returns Defaults for a network that accepts these assets.
func DefaultTerms(network stellar.Network, assets []stellar.Asset, schemes []scheme.Scheme) NetworkConfig {
	c := Defaults(network, schemes...)
	if c.Assets = assets; network == stellar.Pubnet {
		c.Assets = withMinimums(assets)
	}
	return c
}

// Terms returns the part of a network's configuration that says which payments are accepted. It needs no secret, and validates nothing.
func (s Settings) Terms(network stellar.Network, assets []stellar.Asset, schemes []scheme.Scheme) NetworkConfig {
	own := s.sponsorSettings(network)
	c := DefaultTerms(network, assets, slices.DeleteFunc(slices.Clone(schemes), func(s scheme.Scheme) bool { return !slices.Contains(own.Schemes, s.Name()) }))
	c.MinTimeoutSeconds, c.MaxLifetimeSeconds = int(own.TimeoutMinSeconds), int(own.TimeoutMaxSeconds)
	c.ExpirationMargin, c.ExpirationSlack = uint32(own.ExpirationMarginLedgers), uint32(own.ExpirationSlackLedgers)
	c.RequireKey = own.RequireAPIKey != nil && *own.RequireAPIKey
	return c
}

// NetworkConfig returns all of a network's configuration but its pool, or a setting.Error if the
// settings are unsafe. It calls testnetKey only if the network is testnet and no sponsor is set.
func (s Settings) NetworkConfig(
	network stellar.Network, rpc *stellarrpc.Client, assets []stellar.Asset, schemes []scheme.Scheme, testnetKey func() (*keypair.Full, error),
) (c NetworkConfig, err error) {
	own, pubnet := s.sponsorSettings(network), network == stellar.Pubnet
	switch {
	case pubnet && own.SponsorSecret != "" && own.SponsorSecret == s.Testnet.SponsorSecret:
		return c, setting.Errorf("PUBNET_SPONSOR_SECRET", "it must differ from TESTNET_SPONSOR_SECRET")
	case s.SettleTimeoutSeconds < 20 || s.SettleTimeoutSeconds > 85:
		return c, setting.Errorf("SETTLE_TIMEOUT_SECONDS", "choose from 20 to 85")
	}
	c = s.Terms(network, assets, schemes)
	if len(c.Schemes) == 0 || len(c.Schemes) != len(own.Schemes) {
		return c, setting.Errorf(setting.Name(network.Name(), "SCHEMES"), "choose one or more of %s, each once", strings.Join(namesOf(schemes), ", "))
	}
	c.AnswerWithin(time.Duration(s.SettleTimeoutSeconds) * time.Second)
	c.RPC, c.FailureLimit = rpc, int(own.FailuresPerHour)
	c.Sponsor = sponsor.Config{
		Contracts: c.Sponsor.Contracts, ContractBudget: int64(own.ContractXLMPerDay),
		Channels: int(own.ChannelCount), AutoProvision: own.AutoProvisionChannels,
		Reserve: int64(own.SponsorReserveXLM), MinBalance: int64(own.MinSponsorBalanceXLM),
		Fees: sponsor.Fees{
			Floor: int64(own.InclusionFeeStroops), Cap: int64(own.InclusionFeeCapStroops),
			Ceiling: int64(own.MaxTxFeeStroops), Percentile: own.InclusionFeePercentile,
		},
		Budget: sponsor.Budget{
			Hourly: int64(own.HourlyBudget), CallerPercent: int64(own.CallerBudgetPercent), CostlyPercent: int64(own.CostlyBudgetPercent),
			SelfServicePercent: int64(own.SelfServiceBudgetPercent),
		},
	}

	for _, secret := range setting.List(string(own.SettlingSecret)) {
		key, err := setting.Secret(secret).Keypair(setting.Name(network.Name(), "SETTLING_SECRET"))
		if err != nil {
			return c, err
		}
		if !slices.ContainsFunc(c.Sponsor.SettlingKeys, key.Equal) {
			c.Sponsor.SettlingKeys = append(c.Sponsor.SettlingKeys, key)
		}
	}
	if own.SponsorSecret != "" {
		c.Sponsor.Key, err = own.SponsorSecret.Keypair(setting.Name(network.Name(), "SPONSOR_SECRET"))
	} else if !pubnet {
		c.Sponsor.Key, err = testnetKey()
	}
	if err = cmp.Or(err, c.Validate()); err != nil {
		return c, err
	}
	if pubnet && own.RequireAPIKey == nil {
		return c, setting.Errorf("PUBNET_REQUIRE_API_KEY", "set it to true, or to false to pay the fees of anyone who asks")
	}
	return c, nil
}

// An XLM is a setting written in XLM, such as 2.5, and held in stroops.
type XLM int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (x *XLM) UnmarshalText(text []byte) error {
	stroops, err := stellar.ParseUnits(string(text), stellar.ClassicDecimals)
	if err != nil {
		return err
	}
	if !stroops.IsInt64() {
		return fmt.Errorf("%s is more XLM than exists", text)
	}
	*x = XLM(stroops.Int64())
	return nil
}
