package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/sdk/stellar"
)

// passphrasePatience keeps an RPC outage from delaying start-up. No node is used before it is checked.
const passphrasePatience = 3 * time.Second

type paymentSettings struct {
	SettleTimeoutSeconds uint8 `env:"SETTLE_TIMEOUT_SECONDS" default:"55" help:"How long /settle may take before it answers pending, from 20 to 85. Keep it under the timeouts of your proxy and your sellers."`

	Testnet sponsorSettings `kong:"embed,prefix='testnet-',envprefix='TESTNET_',set='channels=256',set='ceiling=2000000',set='margin=1',set='secret=Unset, one is made under DATA_DIR and funded by Friendbot.',set='budget=Unset, there is no limit.',set='key=Unset means false.'"`
	Pubnet  sponsorSettings `kong:"embed,prefix='pubnet-',envprefix='PUBNET_',set='channels=100',set='ceiling=1000000',set='margin=2',set='secret=Required.',set='budget=Required.',set='key=Required.'"`
}

// sponsorSettings are the terms on which one network's fees are paid.
type sponsorSettings struct {
	SponsorSecret secret `env:"SPONSOR_SECRET" help:"Secret key of the account that pays the fees. ${secret}"`
	RequireAPIKey *bool  `name:"require-api-key" env:"REQUIRE_API_KEY" help:"Whether /verify and /settle need an API key. ${key}"`

	ChannelCount          uint16 `env:"CHANNEL_COUNT" default:"${channels}" help:"Channel accounts to keep, from 1 to 1000. Each carries one payment a ledger and locks 1 XLM."`
	AutoProvisionChannels bool   `env:"AUTO_PROVISION_CHANNELS" default:"true" negatable:"" help:"Create missing channels in the background."`

	MaxTxFeeStroops        uint32 `env:"MAX_TX_FEE_STROOPS" default:"${ceiling}" help:"The most that one payment may cost."`
	InclusionFeeStroops    uint32 `env:"INCLUSION_FEE_STROOPS" default:"100" help:"The lowest inclusion bid."`
	InclusionFeeCapStroops uint32 `env:"INCLUSION_FEE_CAP_STROOPS" default:"10000" help:"The highest inclusion bid."`
	InclusionFeePercentile string `env:"INCLUSION_FEE_PERCENTILE" default:"p90" help:"A payment opens at twice this percentile of recent inclusion fees."`

	HourlyBudget         xlm   `name:"max-sponsor-spend-xlm-per-hour" env:"MAX_SPONSOR_SPEND_XLM_PER_HOUR" help:"Fees that all replicas may offer in any hour. ${budget}"`
	CallerBudgetPercent  uint8 `env:"CALLER_BUDGET_PERCENT" default:"50" help:"Share of that budget for all keyless callers together, and for each key with no budget of its own."`
	CostlyBudgetPercent  uint8 `env:"COSTLY_BUDGET_PERCENT" default:"25" help:"Share of that budget for payments whose resource fee is over 100,000 stroops."`
	SponsorReserveXLM    xlm   `name:"sponsor-reserve-xlm" env:"SPONSOR_RESERVE_XLM" default:"5" help:"Payments are refused rather than take the sponsor below this."`
	MinSponsorBalanceXLM xlm   `name:"min-sponsor-balance-xlm" env:"MIN_SPONSOR_BALANCE_XLM" default:"25" help:"Below this balance /ready fails."`
	FailuresPerHour      uint8 `env:"FAILURES_PER_HOUR" default:"3" help:"On-chain failures that one payer or recipient may cause in an hour before it is refused. 0 turns it off."`

	TimeoutMinSeconds       uint16 `env:"TIMEOUT_MIN_SECONDS" default:"10" help:"The least maxTimeoutSeconds accepted."`
	TimeoutMaxSeconds       uint16 `env:"TIMEOUT_MAX_SECONDS" default:"3600" help:"The longest that an authorization may live, whatever its maxTimeoutSeconds."`
	ExpirationMarginLedgers uint8  `env:"EXPIRATION_MARGIN_LEDGERS" default:"${margin}" help:"Ledgers that an authorization must have left."`
	ExpirationSlackLedgers  uint8  `env:"EXPIRATION_SLACK_LEDGERS" default:"8" help:"Ledgers by which an authorization may outlast maxTimeoutSeconds."`
}

// networkConfig returns all of a network's configuration but its pool. A testnet
// sponsor's key is read from DATA_DIR if no setting gives it, and made there if need be.
func (s paymentSettings) networkConfig(c chain, storage storageSettings) (facilitator.NetworkConfig, error) {
	own, config := s.Testnet, facilitator.Defaults(c.Network)
	config.RPC, config.Assets = c.rpc, c.assets
	if c.Network == stellar.Pubnet {
		own, config.Assets = s.Pubnet, facilitator.WithMinimums(c.assets)
		if own.SponsorSecret != "" && own.SponsorSecret == s.Testnet.SponsorSecret {
			return config, badSetting("PUBNET_SPONSOR_SECRET", "it must differ from TESTNET_SPONSOR_SECRET")
		}
	}
	own.fill(&config)
	if s.SettleTimeoutSeconds < 20 || s.SettleTimeoutSeconds > 85 {
		return config, badSetting("SETTLE_TIMEOUT_SECONDS", "choose from 20 to 85")
	}
	config.AnswerWithin(time.Duration(s.SettleTimeoutSeconds) * time.Second)

	var err error
	switch {
	case own.SponsorSecret != "":
		if config.Sponsor.Key, err = own.SponsorSecret.keypair(settingName(c.Network, "SPONSOR_SECRET")); err != nil {
			return config, err
		}
	case c.Network == stellar.Testnet:
		if config.Sponsor.Key, err = testnetSponsorKey(storage); err != nil {
			return config, fmt.Errorf("cannot keep a sponsor key under DATA_DIR (set TESTNET_SPONSOR_SECRET to use another): %w", err)
		}
	}
	if bad, ok := errors.AsType[*facilitator.SettingError](config.Validate()); ok {
		return config, badSetting(settingName(c.Network, bad.Name), "%s", bad.Problem)
	}
	if c.Network == stellar.Pubnet && own.RequireAPIKey == nil {
		return config, badSetting("PUBNET_REQUIRE_API_KEY", "set it to true, or to false to pay the fees of anyone who asks")
	}
	return config, nil
}

func (s sponsorSettings) fill(c *facilitator.NetworkConfig) {
	c.RequireKey = s.RequireAPIKey != nil && *s.RequireAPIKey
	c.FailureLimit = int(s.FailuresPerHour)
	c.MinTimeoutSeconds, c.MaxLifetimeSeconds = int(s.TimeoutMinSeconds), int(s.TimeoutMaxSeconds)
	c.ExpirationMargin, c.ExpirationSlack = uint32(s.ExpirationMarginLedgers), uint32(s.ExpirationSlackLedgers)
	c.Sponsor = sponsor.Config{
		Channels: int(s.ChannelCount), AutoProvision: s.AutoProvisionChannels,
		Reserve: int64(s.SponsorReserveXLM), MinBalance: int64(s.MinSponsorBalanceXLM),
		Fees: sponsor.Fees{
			Floor: int64(s.InclusionFeeStroops), Cap: int64(s.InclusionFeeCapStroops),
			Ceiling: int64(s.MaxTxFeeStroops), Percentile: s.InclusionFeePercentile,
		},
		Budget: sponsor.Budget{
			Hourly: int64(s.HourlyBudget), CallerPercent: int64(s.CallerBudgetPercent), CostlyPercent: int64(s.CostlyBudgetPercent),
		},
	}
}

func testnetSponsorKey(storage storageSettings) (*keypair.Full, error) {
	dir, err := storage.dataDir()
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, "testnet-sponsor.key")
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		if err := writeOnce(path, keypair.MustRandom().Seed()+"\n"); err != nil {
			return nil, err
		}
	}
	var seed secret
	if err := seed.UnmarshalText([]byte("@" + path)); err != nil {
		return nil, err
	}
	key, err := keypair.ParseFull(string(seed))
	if err != nil {
		return nil, fmt.Errorf("%s does not hold a secret key", path)
	}
	return key, nil
}

// writeOnce creates a private file whole, unless another process has just done so.
func writeOnce(path, content string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".key-*")
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	_, err = draft.WriteString(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return err
	}
	if err := os.Link(draft.Name(), path); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// The facilitator is nil on a replica without that role.
type paymentPart struct {
	paymentNetworks []facilitator.NetworkConfig
	facilitator     *facilitator.Facilitator
}

// checkPayments refuses unsafe settings before the database is touched.
func (s *service) checkPayments(ctx context.Context) error {
	if !s.has(roleFacilitator) {
		return nil
	}
	// Pubnet first: it is refused more often, and then no testnet key has been made.
	for _, c := range slices.Backward(s.chains) {
		config, err := s.settings.networkConfig(c, s.settings.storageSettings)
		if err != nil {
			return err
		}
		asking, cancel := context.WithTimeout(ctx, passphrasePatience)
		err = c.rpc.CheckNetwork(asking)
		if cancel(); err != nil {
			return badSetting(settingName(c.Network, "RPC_URL"), "%w", err)
		}
		s.paymentNetworks = slices.Insert(s.paymentNetworks, 0, config)
	}
	return nil
}

func (s *service) addPayments(ctx context.Context) (err error) {
	facilitator.Register(s.plan, s.db.Pool)
	if !s.has(roleFacilitator) {
		return nil
	}
	config := facilitator.Config{Networks: s.paymentNetworks, Meter: s.meter}
	if s.catalog != nil {
		config.Catalog = s.catalog
	}
	for i := range config.Networks {
		network := &config.Networks[i]
		if network.Pool, err = s.pool(ctx, network.Network.Name()+" payments"); err != nil {
			return err
		}
		slog.InfoContext(ctx, "sponsoring fees", "network", network.Network.ID, "sponsor", network.Sponsor.Key.Address())
	}
	if s.facilitator, err = facilitator.New(config); err != nil {
		return err
	}
	s.facilitator.Routes(s.paymentRoutes)
	facilitator.Lookups{Pool: s.db.Pool}.Routes(s.routes)
	s.facilitator.AddChecks(&s.ready)
	s.background(s.facilitator.Run)
	return nil
}
