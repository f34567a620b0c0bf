// Package prepaid lets an agent pay on chain once and then spend in milliseconds.
//
// The operator holds the money, in a treasury account, and a ledger says whose it is. Two
// protocols spend from that ledger: A2A payment tokens and MCP billing. This package joins the parts.
package prepaid

import (
	"context"
	"errors"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stellar/go-stellar-sdk/keypair"

	"github.com/souk402/souk/facilitator"
	"github.com/souk402/souk/facilitator/access"
	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/outbound"
	"github.com/souk402/souk/internal/platform/setting"
	"github.com/souk402/souk/internal/prepaid/account"
	"github.com/souk402/souk/internal/prepaid/balances"
	"github.com/souk402/souk/internal/prepaid/mcpbilling"
	"github.com/souk402/souk/internal/prepaid/prepaidapi"
	"github.com/souk402/souk/internal/prepaid/registry"
	"github.com/souk402/souk/internal/prepaid/treasury"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Config is what the service needs.
type Config struct {
	Network stellar.Network
	// Asset is a dollar stablecoin with decimals that mcpbilling allows.
	Asset stellar.Asset
	// Treasury is the key that signs withdrawals. The keys for JWTs, challenges and stored secrets derive from it.
	Treasury *keypair.Full
	// TreasuryAddress is the account that holds the money. It is the key's own until that is rotated.
	TreasuryAddress string
	ReceiptSecret   string
	PublicURL       string // with no trailing slash
	Outbound        outbound.Config
	HourlyFees      int64 // stroops, for deposits, and as many again for withdrawals
	DailyStorageMB  int64 // for each account

	Pool        *pgxpool.Pool
	RPC         *stellarrpc.Client
	Limiter     *access.Gate
	Facilitator *facilitator.Facilitator
	Blocked     *access.Blocklist
}

// A Service serves prepaid balances beside a facilitator.
type Service struct {
	accounts *account.Accounts
	treasury *treasury.Treasury
	registry registry.Registry
	billing  *mcpbilling.Billing
}

// New returns the service. Deposits are credited by a treasury.DepositFollower, which the caller runs.
func New(ctx context.Context, cfg Config) (*Service, error) {
	book := prepaidapi.Book{Network: cfg.Network, Asset: cfg.Asset, Treasury: stellar.MustAddress(cfg.TreasuryAddress)}
	accounts, err := account.New(account.Config{
		Pool: cfg.Pool, Book: book, RPC: cfg.RPC, Keys: account.Keyring(cfg.Treasury.Seed()), Limiter: cfg.Limiter, PublicURL: cfg.PublicURL,
		Blocked: cfg.Blocked, DailyStorageMB: cfg.DailyStorageMB,
	})
	if err != nil {
		return nil, err
	}
	if cfg.TreasuryAddress != cfg.Treasury.Address() {
		// A mistyped address must not take deposits. An RPC that is down does not stop the service.
		err := treasury.Auditor{RPC: cfg.RPC, Book: book}.CheckSigner(ctx, cfg.Treasury)
		if errors.Is(err, treasury.ErrNotSigner) {
			return nil, setting.Errorf("PREPAID_TREASURY_ADDRESS or PREPAID_TREASURY_SECRET", "%w", err)
		}
	}
	if err := treasury.OpenBook(ctx, cfg.Pool, book); err != nil {
		return nil, err
	}
	vault, err := treasury.New(ctx, accounts, treasury.Config{Key: cfg.Treasury, Facilitator: cfg.Facilitator, HourlyFees: cfg.HourlyFees})
	if err != nil {
		return nil, err
	}
	return &Service{
		accounts: accounts,
		treasury: vault,
		registry: registry.Registry{Accounts: accounts},
		billing:  mcpbilling.New(accounts, cfg.ReceiptSecret, cfg.Outbound),
	}, nil
}

// Routes adds every route. They do their own authentication and rate limiting.
func (s *Service) Routes(r gin.IRouter) {
	s.accounts.Routes(r)
	s.treasury.Routes(r)
	s.registry.Routes(r)
	s.billing.Routes(r)
}

// Run sends withdrawals until ctx ends.
func (s *Service) Run(ctx context.Context) error {
	defer s.billing.Close()
	return s.treasury.Run(ctx)
}

// Register adds the periodic clean-up to a worker's plan. It needs no secret and no setting.
func Register(plan *jobs.Plan, pool *pgxpool.Pool) {
	plan.Every(balances.HoldLifetime/2, "prepaid_release_holds", func(ctx context.Context) error { return balances.ReleaseExpired(ctx, pool) })
	plan.Every(10*time.Minute, "prepaid_prune", func(ctx context.Context) error {
		return errors.Join(account.Prune(ctx, pool), registry.Prune(ctx, pool), mcpbilling.Prune(ctx, pool))
	})
}

// FreezeAndRevoke freezes the balances until they are reconciled, and revokes every API key and allowance. It is for
// a ledger that cannot be trusted: a backup may have forgotten a withdrawal or a revocation, and whoever had the
// treasury's key could sign in as any user. It reports false if prepaid balances were never enabled.
func FreezeAndRevoke(ctx context.Context, pool *pgxpool.Pool) (bool, error) {
	frozen, err := treasury.Freeze(ctx, pool)
	return frozen, errors.Join(err, account.RevokeKeys(ctx, pool), mcpbilling.EndAllowances(ctx, pool))
}
