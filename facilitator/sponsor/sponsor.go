// Package sponsor is the account that pays a facilitator's fees: its funds, its
// bids, its hourly budget, the channel accounts that it sends through, and the contracts that it keeps.
//
// The network queues one transaction per source account, so each payment in
// flight leases a channel account as its source, and the sponsor wraps it in a fee bump.
package sponsor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/platform/jobs"
	"github.com/souk402/souk/internal/platform/ledgerwatch"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

const (
	// XLM is one lumen in stroops.
	XLM = 10_000_000
	// MaxChannels is four times what one ledger can hold.
	MaxChannels = 1000

	// refreshEvery is the ledgers between readings of the balance. It must stay under 30 s: fees are stored
	// by the minute, so ReadSpending's 90 s window counts a fee as recent for only 30 s at worst.
	refreshEvery = 4

	baseReserve    = XLM / 2
	countInterval  = 2 * time.Second
	auditInterval  = 5 * time.Minute
	friendbotPause = 10 * time.Second
)

// Config describes a sponsor. Amounts are in stroops.
type Config struct {
	Key *keypair.Full
	// Channels is the least number of channel accounts to keep. With AutoProvision the
	// missing ones are created; without, only those that exist are adopted.
	Channels      int
	AutoProvision bool
	Fees          Fees
	Budget        Budget
	Reserve       int64 // never spent on payments or channel accounts
	MinBalance    int64 // below this the sponsor is not ready, though it still pays

	Contracts []Contract
	// ContractBudget bounds the fees offered in any day to deploy them and keep them live. Payments' budget does not count those.
	ContractBudget int64
	// SettlingKeys are those whose consent the contracts ask for. Sellers are told the first, and the
	// rest serve payments that name an earlier one. With none, one derives from the sponsor's key.
	SettlingKeys []*keypair.Full
}

// A Sponsor is safe for concurrent use, and replicas can share one key.
type Sponsor struct {
	Config
	network stellar.Network
	pool    *pgxpool.Pool
	rpc     *stellarrpc.Client
	replica uuid.UUID

	account   signer
	settlers  []signer
	keys      atomic.Pointer[keyring]
	extending sync.Mutex

	contractAddresses map[string]stellar.Address
	contracts         atomic.Pointer[survey]

	funds       atomic.Pointer[funds]
	bid         atomic.Int64
	ledgerBytes atomic.Int64 // the network's room for contract calls; 0 if a node does not say
	counts      atomic.Pointer[ChannelCounts]
}

type funds struct {
	exists    bool
	spendable int64 // above the network's own reserve
}

// New returns a sponsor that knows nothing of the chain until Run is called.
func New(network stellar.Network, pool *pgxpool.Pool, rpc *stellarrpc.Client, config Config) *Sponsor {
	s := &Sponsor{Config: config, network: network, pool: pool, rpc: rpc, replica: uuid.New(), account: newSigner(config.Key)}
	s.settlers, s.contractAddresses = s.settlingSigners(), map[string]stellar.Address{}
	for _, c := range config.Contracts {
		s.contractAddresses[c.Name] = s.deployment(c).Address(network)
	}
	keys := &keyring{owned: map[stellar.Address]bool{s.account.address: true}, addresses: []string{config.Key.Address()}}
	for _, settler := range s.settlers {
		keys.owned[settler.address] = true
	}
	s.keys.Store(keys)
	s.derive(config.Channels)
	s.bid.Store(config.Fees.Floor)
	return s
}

// Address returns the sponsor's account.
func (s *Sponsor) Address() string { return s.Key.Address() }

// Spendable returns what the sponsor held when last seen, if it has been seen.
func (s *Sponsor) Spendable() (stroops int64, known bool) {
	if f := s.funds.Load(); f != nil && f.exists {
		return f.spendable, true
	}
	return 0, false
}

// upkeep is what Run remembers from one ledger to the next.
type upkeep struct {
	ledger, refreshed uint32
	funded            time.Time
	channels          channelUpkeep
	contracts         contractUpkeep
}

// Run keeps funds, bid, channel accounts and contracts up to date until ctx ends.
func (s *Sponsor) Run(ctx context.Context, follower *ledgerwatch.Follower) {
	var u upkeep
	for ctx.Err() == nil {
		ledger, next := follower.Next()
		turn, cancel := context.WithTimeout(ctx, 2*time.Minute)
		err := s.update(turn, follower, ledger, &u)
		if cancel(); err != nil {
			jobs.Failed(ctx, "sponsor", fmt.Errorf("%s: %w", s.network, err))
		}
		select {
		case <-ctx.Done():
		case <-next:
		case <-time.After(countInterval):
		}
	}
}

// update calls the RPC only for a ledger that it has not dealt with, so it is as idle as the follower.
func (s *Sponsor) update(ctx context.Context, follower *ledgerwatch.Follower, ledger uint32, u *upkeep) error {
	if ledger == 0 {
		return nil
	}
	if ledger == u.ledger {
		_, err := s.CountChannels(ctx) // An operator may have opened or closed some.
		return err
	}
	if ledger < u.ledger {
		*u = upkeep{channels: channelUpkeep{reset: true}}
	}
	if due := u.contracts.checkAt; follower.IsIdle() && !due.IsZero() && time.Now().After(due) {
		u.refreshed = ledger // The contracts are read in place of the funds, so that an idle replica makes no more calls.
	}
	err := errors.Join(s.watchFunds(ctx, ledger, u), s.maintainChannels(ctx, follower, ledger, &u.channels))
	err = errors.Join(err, s.maintainContracts(ctx, follower, ledger, ledger < u.channels.retryAt, &u.contracts))
	if err == nil {
		u.ledger = ledger
	}
	return err
}

// watchFunds reads the balance every few ledgers, or at each one while it is low. On testnet it has Friendbot create a missing sponsor.
func (s *Sponsor) watchFunds(ctx context.Context, ledger uint32, u *upkeep) error {
	if f := s.funds.Load(); f == nil || s.isLow(*f) || u.refreshed == 0 || ledger >= u.refreshed+refreshEvery {
		if err := s.refresh(ctx); err != nil {
			return err
		}
		u.refreshed = ledger
	}
	if s.funds.Load().exists || s.network != stellar.Testnet || time.Since(u.funded) < friendbotPause {
		return nil
	}
	slog.InfoContext(ctx, "asking Friendbot to fund the sponsor", "sponsor", s.Address())
	// No sponsor means a new or reset network, so what is known of the channel accounts is void.
	*u = upkeep{funded: time.Now(), channels: channelUpkeep{reset: true}}
	return errors.Join(s.rpc.Fund(ctx, s.Address()), s.refresh(ctx))
}

// refresh reads the fee market, the sponsor's balance and the size of a ledger.
func (s *Sponsor) refresh(ctx context.Context) error {
	stats, statsErr := s.rpc.FeeStats(ctx)
	if statsErr == nil {
		s.bid.Store(s.Fees.opening(stats.SorobanInclusionFee))
	}
	entries, _, err := s.rpc.Entries(ctx, stellarrpc.AccountKey(s.account.address), stellarrpc.SettingKey(xdr.ConfigSettingIdConfigSettingContractBandwidthV0))
	if err != nil {
		return err
	}
	if setting := entries[1]; setting != nil && setting.Data.ConfigSetting.ContractBandwidth != nil {
		s.ledgerBytes.Store(int64(setting.Data.ConfigSetting.ContractBandwidth.LedgerMaxTxsSizeBytes))
	}
	f := fundsOf(entries[0])
	s.funds.Store(&f)
	sponsorBalance.WithLabelValues(s.network.ID).Set(float64(f.spendable))
	return statsErr
}

func fundsOf(entry *stellarrpc.Entry) funds {
	if entry == nil {
		return funds{}
	}
	account := entry.Data.Account
	entries := 2 + int64(account.NumSubEntries) + int64(account.NumSponsoring()) - int64(account.NumSponsored())
	return funds{exists: true, spendable: int64(account.Balance-account.Liabilities().Selling) - entries*baseReserve}
}
