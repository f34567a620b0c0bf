// Package sandbox is a Stellar network in memory, behind the real RPC protocol.
//
// It speaks real XDR and checks real signatures, so Souk has no code that
// knows it is there. This package imitates core and the RPC server; package
// soroban imitates the contract host.
//
// Methods that set the network up take addresses as text, act at once and
// outside any transaction, and panic on a malformed address or unknown token.
package sandbox

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/soroban"
	"github.com/souk402/souk/internal/sandbox/standin"
)

const (
	protocolVersion = 28
	// realLedgerTime is the network's target, and what a sandbox without a LedgerTime reports.
	realLedgerTime = 5 * time.Second
	// A new network has some empty history, so that the close interval can be measured at once.
	startLedgers = 120

	defaultStart       = 100_000
	defaultRetention   = 120_960
	defaultLedgerBytes = 266_240

	testnetUSDCIssuer = "GBBD47IF6LWK7P7MDEVSCWR7DPUWV3NY3DTQEVFL4NAT4AQH3ZLLFLA5"
	pubnetUSDCIssuer  = "GA5ZSEJYB37JRC5AVCIA5MOP4RHTM335X2KGX3IHOJAPP5RE34K4KZVN"
)

// Config describes a network. The zero value is testnet with ledgers closed by hand.
type Config struct {
	// Passphrase defaults to testnet's.
	Passphrase string
	// LedgerTime is how often Run closes a ledger. With zero only CloseLedger does.
	LedgerTime time.Duration
	// Latency is added to every RPC request, half on the way in and half on the way out.
	Latency time.Duration
	// Retention is how many ledgers of history are kept. It defaults to a week's.
	Retention uint32
	// LedgerBytes is the room for contract calls in one ledger. It defaults to the real limit.
	LedgerBytes int
	// Start is the latest ledger when the network begins. It defaults to number 100,000, closed now.
	Start Ledger
}

// A Network is the ledger and its queue. It serves HTTP as its first Node.
type Network struct {
	*Node

	config    Config
	usdc, xlm xdr.ContractId

	mu sync.RWMutex
	chain
	clockOffset    time.Duration
	friendbotDelay uint32
	closed         chan struct{}
}

// A chain is everything that a reset forgets.
type chain struct {
	host       *soroban.Host
	state      ledger.State
	history    []*closedLedger
	applied    map[xdr.Hash]*record
	queue      queue
	minimumBid int64
	traffic    *traffic
	// scheduledAccounts are the accounts that Friendbot has accepted, with the ledger that will create each.
	scheduledAccounts map[string]uint32
}

// New returns a network on which XLM and the network's real USDC contract exist.
func New(config Config) *Network {
	config.Passphrase = cmp.Or(config.Passphrase, network.TestNetworkPassphrase)
	config.Retention = cmp.Or(config.Retention, defaultRetention)
	config.LedgerBytes = cmp.Or(config.LedgerBytes, defaultLedgerBytes)
	n := &Network{config: config, closed: make(chan struct{})}
	n.Node = n.NewNode()
	now := cmp.Or(config.Start.ClosedAt, time.Now())
	n.clockOffset = time.Until(now)
	n.xlm, n.usdc = n.restart(Ledger{max(cmp.Or(config.Start.Sequence, defaultStart), startLedgers), now})
	return n
}

// Reset starts the network over behind the same URLs, as testnet does now and then.
// Only XLM and USDC remain, and ledger numbers fall back to 120.
func (n *Network) Reset() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.restart(Ledger{startLedgers, time.Now().Add(n.clockOffset)})
}

// restart replaces the whole chain with an empty one that ends at the given ledger.
func (n *Network) restart(latest Ledger) (xlm, usdc xdr.ContractId) {
	n.chain = chain{
		host: soroban.NewHost(n.config.Passphrase, standin.All), state: ledger.State{}, applied: map[xdr.Hash]*record{},
		queue: newQueue(), minimumBid: baseFee, scheduledAccounts: map[string]uint32{},
	}
	for i := range uint32(startLedgers) {
		back := startLedgers - 1 - i
		n.append(&closedLedger{Ledger: Ledger{latest.Sequence - back, latest.ClosedAt.Add(-time.Duration(back) * n.targetTime())}})
	}
	issuer := testnetUSDCIssuer
	if n.isPubnet() {
		issuer = pubnetUSDCIssuer
	}
	draft := ledger.NewDraft(n.state, latest.Sequence)
	xlm, usdc = n.host.DeployAsset(draft, xdr.MustNewNativeAsset()), n.deployAsset(draft, "USDC", issuer)
	for _, setting := range n.settings() {
		draft.Put(ledger.NewEntry(xdr.LedgerEntryData{Type: xdr.LedgerEntryTypeConfigSetting, ConfigSetting: &setting}))
	}
	n.commit(draft)
	return xlm, usdc
}

// settings returns the network's configuration entries that clients read.
func (n *Network) settings() []xdr.ConfigSettingEntry {
	return []xdr.ConfigSettingEntry{{
		ConfigSettingId:   xdr.ConfigSettingIdConfigSettingScpTiming,
		ContractScpTiming: &xdr.ConfigSettingScpTiming{LedgerTargetCloseTimeMilliseconds: xdr.Uint32(n.targetTime().Milliseconds())},
	}, {
		ConfigSettingId: xdr.ConfigSettingIdConfigSettingStateArchival, StateArchivalSettings: n.host.ArchivalSettings(),
	}, {
		ConfigSettingId:   xdr.ConfigSettingIdConfigSettingContractBandwidthV0,
		ContractBandwidth: &xdr.ConfigSettingContractBandwidthV0{LedgerMaxTxsSizeBytes: xdr.Uint32(n.config.LedgerBytes), TxMaxSizeBytes: maxTransactionBytes},
	}}
}

// Passphrase is what signatures on this network are bound to.
func (n *Network) Passphrase() string { return n.config.Passphrase }

func (n *Network) isPubnet() bool { return n.config.Passphrase == network.PublicNetworkPassphrase }

func (n *Network) targetTime() time.Duration { return cmp.Or(n.config.LedgerTime, realLedgerTime) }

// Run closes a ledger every LedgerTime, if there is one, until ctx ends.
func (n *Network) Run(ctx context.Context) {
	ticks := time.Tick(n.config.LedgerTime)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
			n.CloseLedger()
		}
	}
}

// A Ledger is a closed ledger.
type Ledger struct {
	Sequence uint32
	// ClosedAt is exact. The RPC gives whole seconds, so quick ledgers share one.
	ClosedAt time.Time
}

// Latest returns the last closed ledger.
func (n *Network) Latest() Ledger {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.latest().Ledger
}

// NextClose returns a channel that closes with the next ledger.
func (n *Network) NextClose() <-chan struct{} {
	n.mu.RLock()
	defer n.mu.RUnlock()
	return n.closed
}

// AdvanceTime moves forward the clock that ledgers take their close time from.
func (n *Network) AdvanceTime(by time.Duration) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.clockOffset += by
}

// setUp changes the ledger outside any transaction.
func (n *Network) setUp(change func(*ledger.Draft)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	draft := ledger.NewDraft(n.state, n.latest().Sequence)
	change(draft)
	n.commit(draft)
}

func (n *Network) commit(draft *ledger.Draft) {
	for _, change := range draft.Changes {
		if change.After == nil {
			delete(n.state, change.ID)
		} else {
			n.state[change.ID] = change.After
		}
	}
}
