package facilitator

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Stock sellers give up at 90 s, and common proxies at 60.
const defaultSettleTimeout = 55 * time.Second

// maxSettlingKeys is ample for a rotation, which needs two.
const maxSettlingKeys = 8

// NetworkConfig describes one network. Start from Defaults.
type NetworkConfig struct {
	scheme.Policy
	Pool    *pgxpool.Pool // for this network's payments alone
	RPC     *stellarrpc.Client
	Sponsor sponsor.Config

	RequireKey bool
	Blocked    *access.Blocklist
	OnSettled  SettledHook // may be nil
	// FailureLimit is how many transactions a payer, or a recipient, may cause to
	// fail in an hour before its payments are refused. 0 means any number.
	FailureLimit int

	// A payment that is not signed within QueueTimeout is refused and never sent.
	// One that is undecided after AnswerTimeout is answered as pending.
	QueueTimeout, AnswerTimeout time.Duration
	// HeadStart is how long a success is kept for the call that sent the payment.
	HeadStart time.Duration
	// IdlePoll is how often the RPC is asked for news while no payment needs it.
	IdlePoll time.Duration
}

// Defaults returns a network's settings, all but Pool, RPC, the sponsor's key
// and, on pubnet, the hourly budget.
func Defaults(network stellar.Network, schemes ...scheme.Scheme) NetworkConfig {
	config := NetworkConfig{
		Policy: scheme.Policy{
			Network: network, Assets: []stellar.Asset{network.DefaultAsset()},
			MinTimeoutSeconds: 10, MaxLifetimeSeconds: 3600, ExpirationMargin: 1, ExpirationSlack: 8,
		},
		Sponsor: sponsor.Config{
			Channels: 256, AutoProvision: true, Reserve: 5 * sponsor.XLM, MinBalance: 25 * sponsor.XLM, ContractBudget: 50 * sponsor.XLM,
			Fees:   sponsor.Fees{Floor: sponsor.MinBid, Cap: 10_000, Ceiling: 2_000_000, Percentile: "p90"},
			Budget: sponsor.Budget{CallerPercent: 50, CostlyPercent: 25, SelfServicePercent: 20},
		},
		FailureLimit: 3,
		HeadStart:    time.Second,
		// Each poll makes three calls, so no minute sees more.
		IdlePoll: 65 * time.Second,
	}
	config.AnswerWithin(defaultSettleTimeout)
	config.Serve(schemes...)
	if network == stellar.Pubnet {
		config.ExpirationMargin, config.Sponsor.Channels, config.Sponsor.Fees.Ceiling = 2, 100, 1_000_000
		config.Assets = withMinimums(config.Assets)
	}
	return config
}

// Serve adds schemes, and the contracts that they need.
func (c *NetworkConfig) Serve(schemes ...scheme.Scheme) {
	c.Schemes = append(c.Schemes, schemes...)
	for _, s := range schemes {
		if contracted, ok := s.(interface{ Wasm() []byte }); ok {
			c.Sponsor.Contracts = append(c.Sponsor.Contracts, sponsor.Contract{Name: s.Name(), Wasm: contracted.Wasm()})
		}
	}
}

// AnswerWithin sets the timeouts so that Settle takes no longer than this. A payment that is
// sent has at least two ledgers' time left, and the last 2 s are for cataloging and collecting.
func (c *NetworkConfig) AnswerWithin(timeout time.Duration) {
	c.QueueTimeout, c.AnswerTimeout = min(timeout-10*time.Second, 25*time.Second), timeout-2*time.Second
}

// withMinimums gives each asset that has no minimum one of 0.001, so that dust
// cannot spend a sponsor's real money.
func withMinimums(assets []stellar.Asset) []stellar.Asset {
	assets = slices.Clone(assets)
	for i, asset := range assets {
		if asset.Min == nil {
			assets[i].Min = asset.PubnetMin()
		}
	}
	return assets
}

// Validate returns a setting.Error for settings that are unsafe or contradictory.
func (c *NetworkConfig) Validate() error {
	fees, budget, pubnet := c.Sponsor.Fees, c.Sponsor.Budget, c.Network == stellar.Pubnet
	settlers := c.Sponsor.SettlingKeys
	percent := func(n int64) bool { return n < 1 || n > 100 }
	for _, rule := range []struct {
		broken        bool
		name, problem string
	}{
		{c.Sponsor.Key == nil, "SPONSOR_SECRET", "set it to the secret key of a funded account that is used for nothing else"},
		{pubnet && len(c.Sponsor.Contracts) > 0 && len(settlers) == 0, "SETTLING_SECRET", "set it to a new secret key, which will choose the amount of each metered payment"},
		{c.Sponsor.Key != nil && slices.ContainsFunc(settlers, c.Sponsor.Key.Equal), "SETTLING_SECRET", "it must differ from the sponsor's key"},
		{len(settlers) > maxSettlingKeys, "SETTLING_SECRET", fmt.Sprintf("give %d keys at most", maxSettlingKeys)},
		{c.Sponsor.Channels < 1 || c.Sponsor.Channels > sponsor.MaxChannels, "CHANNEL_COUNT", fmt.Sprintf("choose from 1 to %d", sponsor.MaxChannels)},
		{fees.Floor < sponsor.MinBid, "INCLUSION_FEE_STROOPS", fmt.Sprintf("the network takes no bid under %d", sponsor.MinBid)},
		{fees.Cap < fees.Floor, "INCLUSION_FEE_CAP_STROOPS", "it may not be below INCLUSION_FEE_STROOPS"},
		{fees.Cap > sponsor.XLM, "INCLUSION_FEE_CAP_STROOPS", "it may not be above 1 XLM"},
		{fees.Ceiling < fees.Cap, "MAX_TX_FEE_STROOPS", "it may not be below INCLUSION_FEE_CAP_STROOPS"},
		{fees.Ceiling > math.MaxUint32, "MAX_TX_FEE_STROOPS", "a transaction's fee cannot be that high"},
		{sponsor.Percentiles[fees.Percentile] == nil, "INCLUSION_FEE_PERCENTILE", "choose p10, p20 and so on to p90, p95, p99 or max"},
		{c.ExpirationMargin < 1, "EXPIRATION_MARGIN_LEDGERS", "it must be at least 1, since a payment lands in the next ledger at best"},
		{c.MinTimeoutSeconds < 1, "TIMEOUT_MIN_SECONDS", "it must be at least 1"},
		{c.MaxLifetimeSeconds < c.MinTimeoutSeconds, "TIMEOUT_MAX_SECONDS", "it may not be below TIMEOUT_MIN_SECONDS"},
		{c.MaxLifetimeSeconds > 3600, "TIMEOUT_MAX_SECONDS", "it may not be above 3600, since a payment can stay pending that long"},
		{pubnet && budget.Hourly <= 0, "MAX_SPONSOR_SPEND_XLM_PER_HOUR", "set the most that fees may cost in an hour; 10 XLM covers about 2,300 payments"},
		{percent(budget.CallerPercent), "CALLER_BUDGET_PERCENT", "choose from 1 to 100"},
		{percent(budget.CostlyPercent), "COSTLY_BUDGET_PERCENT", "choose from 1 to 100"},
		{percent(budget.SelfServicePercent), "SELF_SERVICE_BUDGET_PERCENT", "choose from 1 to 100"},
		{pubnet && c.Sponsor.MinBalance <= 0, "MIN_SPONSOR_BALANCE_XLM", "it must be above 0, or an empty sponsor would raise no alarm"},
	} {
		if rule.broken {
			return setting.Errorf(setting.Name(c.Network.Name(), rule.name), "%s", rule.problem)
		}
	}
	return nil
}
