package prepaid

import (
	"cmp"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/stellar/go-stellar-sdk/strkey"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/signin"
	"github.com/souk402/souk/sdk/stellar"
)

const minReceiptSecretBytes = 32

// Settings are the prepaid settings as an operator gives them.
type Settings struct {
	PrepaidEnabled         bool            `env:"PREPAID_ENABLED" help:"Keep prepaid balances. You then hold users' funds."`
	PrepaidNetwork         stellar.Network `env:"PREPAID_NETWORK" default:"stellar:testnet" help:"The network of deposits and withdrawals: one of NETWORKS."`
	PrepaidAsset           string          `env:"PREPAID_ASSET" default:"USDC" help:"The dollar stablecoin of all balances: the symbol or contract of one of that network's assets."`
	PrepaidPublicURL       string          `name:"prepaid-public-url" env:"PREPAID_PUBLIC_URL" help:"Where users reach prepaid balances, if that is not PUBLIC_URL. One of the two is required unless HOST is loopback."`
	PrepaidTreasurySecret  setting.Secret  `env:"PREPAID_TREASURY_SECRET" help:"Secret key of the account that holds the funds, and does nothing else. Not the sponsor's."`
	PrepaidTreasuryAddress string          `env:"PREPAID_TREASURY_ADDRESS" help:"The account that holds the funds, once its key has been rotated. By default, the secret key's own."`
	PrepaidBudgetPercent   uint8           `env:"PREPAID_BUDGET_PERCENT" default:"10" help:"Share of the sponsor's hourly budget for deposits, and as much again for withdrawals. They need no API key."`
	PrepaidDailyStorageMB  uint16          `name:"prepaid-daily-storage-mb" env:"PREPAID_DAILY_STORAGE_MB" default:"256" help:"What one account may add to the database in a day, through each replica. A call takes about 1 KB."`
	ReceiptSigningSecret   setting.Secret  `env:"RECEIPT_SIGNING_SECRET" help:"Signs MCP receipts: at least 32 random characters."`
}

// Config returns the part of the configuration that settings decide, or a setting.Error if they are unsafe.
// The networks are those that the facilitator serves, and the host and port are where it listens.
func (s Settings) Config(networks []facilitator.NetworkConfig, host string, port uint16, allowLoopback bool) (cfg Config, err error) {
	i := slices.IndexFunc(networks, func(n facilitator.NetworkConfig) bool { return n.Network == s.PrepaidNetwork })
	if i < 0 {
		return cfg, setting.Errorf("PREPAID_NETWORK", "%s is not one of NETWORKS", s.PrepaidNetwork)
	}
	cfg = Config{Network: s.PrepaidNetwork, RPC: networks[i].RPC, ReceiptSecret: string(s.ReceiptSigningSecret)}
	cfg.Outbound.AllowLoopback = allowLoopback && cfg.Network != stellar.Pubnet
	if cfg.Asset, err = s.asset(networks[i].Assets); err != nil {
		return cfg, err
	}
	if cfg.Treasury, err = s.PrepaidTreasurySecret.Keypair("PREPAID_TREASURY_SECRET"); err != nil {
		return cfg, err
	}
	cfg.TreasuryAddress = cmp.Or(s.PrepaidTreasuryAddress, cfg.Treasury.Address())
	if !strkey.IsValidEd25519PublicKey(cfg.TreasuryAddress) {
		return cfg, setting.Errorf("PREPAID_TREASURY_ADDRESS", "it is not an account's address, which is 56 characters that start with G")
	}
	if slices.ContainsFunc(networks, func(n facilitator.NetworkConfig) bool {
		return n.Sponsor.Key.Equal(cfg.Treasury) || n.Sponsor.Key.Address() == cfg.TreasuryAddress
	}) {
		return cfg, setting.Errorf("PREPAID_TREASURY_SECRET", "the treasury must not be a sponsor")
	}
	if s.PrepaidBudgetPercent < 1 || s.PrepaidBudgetPercent > 50 {
		return cfg, setting.Errorf("PREPAID_BUDGET_PERCENT", "it must be from 1 to 50")
	}
	cfg.HourlyFees = networks[i].Sponsor.Budget.Hourly * int64(s.PrepaidBudgetPercent) / 100
	if cfg.DailyStorageMB = int64(s.PrepaidDailyStorageMB); cfg.DailyStorageMB == 0 {
		return cfg, setting.Errorf("PREPAID_DAILY_STORAGE_MB", "it must be at least 1")
	}
	if len(cfg.ReceiptSecret) < minReceiptSecretBytes {
		return cfg, setting.Errorf("RECEIPT_SIGNING_SECRET", "set it to at least %d random characters, such as those of: openssl rand -hex 32", minReceiptSecretBytes)
	}
	cfg.PublicURL, err = PublicURL(s.PrepaidPublicURL, host, port)
	if err == nil {
		_, err = signin.Domain(cfg.PublicURL)
	}
	if err != nil {
		return cfg, setting.Errorf("PREPAID_PUBLIC_URL", "%w", err)
	}
	return cfg, nil
}

func (s Settings) asset(accepted []stellar.Asset) (stellar.Asset, error) {
	named := slices.DeleteFunc(slices.Clone(accepted), func(a stellar.Asset) bool {
		return a.Contract != s.PrepaidAsset && !strings.EqualFold(a.Symbol, s.PrepaidAsset)
	})
	switch {
	case len(named) != 1:
		return stellar.Asset{}, setting.Errorf("PREPAID_ASSET", "it must name exactly one of %s", setting.Name(s.PrepaidNetwork.Name(), "ASSETS"))
	case !strings.Contains(strings.ToUpper(named[0].Symbol), "USD"):
		return stellar.Asset{}, setting.Errorf("PREPAID_ASSET", "prices are in cents, so it must be a dollar stablecoin, with USD in its symbol")
	case named[0].Decimals < mcpbilling.MinDecimals || named[0].Decimals > mcpbilling.MaxDecimals:
		return stellar.Asset{}, setting.Errorf("PREPAID_ASSET", "it must have %d to %d decimals", mcpbilling.MinDecimals, mcpbilling.MaxDecimals)
	}
	return named[0], nil
}

// PublicURL returns the URL that was set, or else that of a listener on loopback.
func PublicURL(set, host string, port uint16) (string, error) {
	if set != "" {
		return strings.TrimRight(set, "/"), signin.CheckURL(set)
	}
	direct := "http://" + net.JoinHostPort(host, strconv.Itoa(int(port)))
	if signin.CheckURL(direct) != nil {
		return "", errors.New("set it to the https URL at which users reach this service")
	}
	return direct, nil
}
