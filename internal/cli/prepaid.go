package cli

import (
	"context"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/platform/httpapi"
	"github.com/souk402/souk/internal/prepaid"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/prepaid/prepaidclient"
	"github.com/souk402/souk/internal/prepaid/treasury"
	"github.com/souk402/souk/sdk/stellar"
)

const minReceiptSecretBytes = 32

type prepaidSettings struct {
	PrepaidEnabled        bool            `env:"PREPAID_ENABLED" help:"Keep prepaid balances. You then hold users' funds."`
	PrepaidNetwork        stellar.Network `env:"PREPAID_NETWORK" default:"stellar:testnet" help:"The network of deposits and withdrawals: one of NETWORKS."`
	PrepaidAsset          string          `env:"PREPAID_ASSET" default:"USDC" help:"The dollar stablecoin of all balances: the symbol or contract of one of that network's assets."`
	PrepaidPublicURL      string          `name:"prepaid-public-url" env:"PREPAID_PUBLIC_URL" help:"Where users reach this service. Required unless HOST is loopback."`
	PrepaidTreasurySecret secret          `env:"PREPAID_TREASURY_SECRET" help:"Secret key of the account that holds the funds, and does nothing else. Not the sponsor's."`
	PrepaidBudgetPercent  uint8           `env:"PREPAID_BUDGET_PERCENT" default:"10" help:"Share of the sponsor's hourly budget for deposits, and as much again for withdrawals. They need no API key."`
	PrepaidDailyStorageMB uint16          `name:"prepaid-daily-storage-mb" env:"PREPAID_DAILY_STORAGE_MB" default:"256" help:"What one account may add to the database in a day, through each replica. A call takes about 1 KB."`
	ReceiptSigningSecret  secret          `env:"RECEIPT_SIGNING_SECRET" help:"Signs MCP receipts: at least 32 random characters."`
}

// checkPrepaid refuses unsafe settings before the database is touched.
func (s *service) checkPrepaid(context.Context) (err error) {
	if s.settings.PrepaidEnabled && s.has(roleFacilitator) {
		_, err = s.prepaidConfig()
	}
	return err
}

// prepaidConfig returns the part of the configuration that settings decide.
func (s *service) prepaidConfig() (cfg prepaid.Config, err error) {
	settings := s.settings
	i := slices.IndexFunc(s.paymentNetworks, func(n facilitator.NetworkConfig) bool { return n.Network == settings.PrepaidNetwork })
	if i < 0 {
		return cfg, badSetting("PREPAID_NETWORK", "%s is not one of NETWORKS", settings.PrepaidNetwork)
	}
	cfg = prepaid.Config{Network: settings.PrepaidNetwork, RPC: s.paymentNetworks[i].RPC, ReceiptSecret: string(settings.ReceiptSigningSecret)}
	cfg.Outbound.AllowLoopback = settings.AllowLoopback && cfg.Network != stellar.Pubnet
	if cfg.Asset, err = settings.prepaidAsset(s.paymentNetworks[i].Assets); err != nil {
		return cfg, err
	}
	if cfg.Treasury, err = keypair.ParseFull(string(settings.PrepaidTreasurySecret)); err != nil {
		return cfg, badSetting("PREPAID_TREASURY_SECRET", "set it to the treasury's secret key: 56 characters that start with S")
	}
	if slices.ContainsFunc(s.paymentNetworks, func(n facilitator.NetworkConfig) bool { return n.Sponsor.Key.Equal(cfg.Treasury) }) {
		return cfg, badSetting("PREPAID_TREASURY_SECRET", "the treasury must not be a sponsor")
	}
	if settings.PrepaidBudgetPercent < 1 || settings.PrepaidBudgetPercent > 50 {
		return cfg, badSetting("PREPAID_BUDGET_PERCENT", "it must be from 1 to 50")
	}
	cfg.HourlyFees = s.paymentNetworks[i].Sponsor.Budget.Hourly * int64(settings.PrepaidBudgetPercent) / 100
	if cfg.DailyStorageMB = int64(settings.PrepaidDailyStorageMB); cfg.DailyStorageMB == 0 {
		return cfg, badSetting("PREPAID_DAILY_STORAGE_MB", "it must be at least 1")
	}
	if len(cfg.ReceiptSecret) < minReceiptSecretBytes {
		return cfg, badSetting("RECEIPT_SIGNING_SECRET", "set it to at least %d random characters, such as those of: openssl rand -hex 32", minReceiptSecretBytes)
	}
	cfg.PublicURL, err = publicURL(settings.PrepaidPublicURL, settings.Host, settings.Port)
	if err == nil {
		_, err = prepaidapi.Domain(cfg.PublicURL)
	}
	if err != nil {
		return cfg, badSetting("PREPAID_PUBLIC_URL", "%w", err)
	}
	return cfg, nil
}

func (p prepaidSettings) prepaidAsset(accepted []stellar.Asset) (stellar.Asset, error) {
	named := slices.DeleteFunc(slices.Clone(accepted), func(a stellar.Asset) bool {
		return a.Contract != p.PrepaidAsset && !strings.EqualFold(a.Symbol, p.PrepaidAsset)
	})
	switch {
	case len(named) != 1:
		return stellar.Asset{}, badSetting("PREPAID_ASSET", "it must name exactly one of %s", settingName(p.PrepaidNetwork, "ASSETS"))
	case !strings.Contains(strings.ToUpper(named[0].Symbol), "USD"):
		return stellar.Asset{}, badSetting("PREPAID_ASSET", "prices are in cents, so it must be a dollar stablecoin, with USD in its symbol")
	case named[0].Decimals < mcpbilling.MinDecimals || named[0].Decimals > mcpbilling.MaxDecimals:
		return stellar.Asset{}, badSetting("PREPAID_ASSET", "it must have %d to %d decimals", mcpbilling.MinDecimals, mcpbilling.MaxDecimals)
	}
	return named[0], nil
}

// publicURL returns the URL that was set, or else that of a listener on loopback.
func publicURL(set, host string, port uint16) (string, error) {
	if set != "" {
		return strings.TrimRight(set, "/"), prepaidclient.CheckURL(set)
	}
	direct := "http://" + net.JoinHostPort(host, strconv.Itoa(int(port)))
	if prepaidclient.CheckURL(direct) != nil {
		return "", errors.New("set it to the https URL at which users reach this service")
	}
	return direct, nil
}

func (s *service) addPrepaid(ctx context.Context) error {
	prepaid.Register(s.plan, s.db.Pool)
	if !s.has(roleFacilitator) && !s.has(roleWorker) {
		return nil
	}
	if s.has(roleFacilitator) && s.settings.PrepaidEnabled {
		if err := s.servePrepaid(ctx); err != nil {
			return err
		}
	}
	// A replica with prepaid off can still settle a payment to the treasury.
	deposits, err := treasury.NewDepositFollower(ctx, s.db.Pool)
	if s.has(roleFacilitator) {
		s.facilitator.Screen(deposits.Screen)
	}
	s.background(deposits.Run)
	return err
}

func (s *service) servePrepaid(ctx context.Context) error {
	cfg, err := s.prepaidConfig()
	if err != nil {
		return err
	}
	if cfg.Pool, err = s.pool(ctx, "prepaid"); err != nil {
		return err
	}
	cfg.Limiter, cfg.Facilitator = s.gate, s.facilitator
	balances, err := prepaid.New(ctx, cfg)
	if errors.Is(err, treasury.ErrOtherBook) {
		return badSetting("PREPAID_NETWORK, PREPAID_ASSET or PREPAID_TREASURY_SECRET", "%w", err)
	}
	if err != nil {
		return err
	}
	balances.Routes(s.router.Group("", httpapi.LimitBody(int64(s.settings.BodyLimitBytes))))
	s.background(balances.Run)
	return nil
}
