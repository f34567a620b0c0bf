package stellarfacts

import (
	"context"
	"fmt"
	"slices"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

// An RPC reads one network, as stellarrpc.Client does.
type RPC interface {
	Entries(ctx context.Context, keys ...xdr.LedgerKey) ([]*stellarrpc.Entry, uint32, error)
	Simulate(ctx context.Context, envelope xdr.TransactionEnvelope, authMode string) (protocol.SimulateTransactionResponse, error)
}

// A Chain reads facts from one network.
type Chain struct {
	network stellar.Network
	rpc     RPC
	// known are the assets whose names no other token may use.
	known  []stellar.Asset
	tokens *lru.Cache[string, token]
	now    func() time.Time
}

// NewChain returns a reader of the network. Its USDC is always a known asset.
func NewChain(network stellar.Network, rpc RPC, known []stellar.Asset) *Chain {
	tokens, _ := lru.New[string, token](4096) // fails only for a size below 1
	return &Chain{network: network, rpc: rpc, known: append([]stellar.Asset{network.DefaultAsset()}, known...), tokens: tokens, now: time.Now}
}

// Options reads the facts of well-formed payment options, now.
func (c *Chain) Options(ctx context.Context, options []x402.Requirements) ([]bazaar.OptionFacts, error) {
	v, err := c.read(ctx, options, nil)
	if err != nil {
		return nil, err
	}
	return v.options(options, nil), nil
}

// A ledgerView is what one batch of listings needs to know of the ledger.
type ledgerView struct {
	// tokens leaves out those that could not be read.
	tokens map[string]token
	// entries has a key for everything that was requested, with nil where the ledger has nothing.
	entries map[holding]*stellarrpc.Entry
}

// A holding names an account's trustline to an asset, or with no asset the account itself.
type holding struct {
	account stellar.Address
	asset   string
}

// read asks once for each token, trustline and account, however many options share it.
func (c *Chain) read(ctx context.Context, options []x402.Requirements, owners []stellar.Address) (v ledgerView, err error) {
	if v.tokens, err = c.readTokens(ctx, options); err != nil {
		return ledgerView{}, err
	}
	var (
		wanted []holding
		keys   []xdr.LedgerKey
	)
	v.entries = map[holding]*stellarrpc.Entry{}
	want := func(h holding, asset xdr.Asset) {
		if _, asked := v.entries[h]; asked || !h.account.IsAccount() {
			return
		}
		key := stellarrpc.AccountKey(h.account)
		if h.asset != "" {
			key = stellarrpc.TrustlineKey(h.account, asset)
		}
		v.entries[h], wanted, keys = nil, append(wanted, h), append(keys, key)
	}
	for _, owner := range owners {
		want(holding{account: owner}, xdr.Asset{})
	}
	for _, option := range options {
		if t := v.tokens[option.Asset]; t.classic != nil {
			want(t.holdingOf(option), *t.classic)
		}
	}
	entries, err := c.entries(ctx, keys)
	for i, entry := range entries {
		v.entries[wanted[i]] = entry
	}
	return v, err
}

func (c *Chain) entries(ctx context.Context, keys []xdr.LedgerKey) (all []*stellarrpc.Entry, err error) {
	for batch := range slices.Chunk(keys, stellarrpc.MaxKeys) {
		entries, _, err := c.rpc.Entries(ctx, batch...)
		if err != nil {
			return nil, fmt.Errorf("read ledger entries: %w", err)
		}
		all = append(all, entries...)
	}
	return all, nil
}

func (t token) holdingOf(option x402.Requirements) holding {
	payTo, _ := stellar.ParseAddress(option.PayTo) // the catalog keeps only well-formed options
	if t.classic.Type == xdr.AssetTypeAssetTypeNative {
		return holding{account: payTo.Base()}
	}
	return holding{account: payTo.Base(), asset: option.Asset}
}

// options returns one fact for each distinct token and payee. Where a token
// could not be read, the earlier fact is kept.
func (v ledgerView) options(options []x402.Requirements, before *bazaar.Facts) (facts []bazaar.OptionFacts) {
	for _, option := range options {
		if slices.ContainsFunc(facts, func(f bazaar.OptionFacts) bool { return f.Asset == option.Asset && f.PayTo == option.PayTo }) {
			continue
		}
		fact := before.Option(option)
		if t, read := v.tokens[option.Asset]; read {
			fact.Token, fact.Receivable = t.Token, v.receivable(option, t)
		}
		facts = append(facts, fact)
	}
	return facts
}

func (v ledgerView) receivable(option x402.Requirements, t token) *bool {
	if payTo, _ := stellar.ParseAddress(option.PayTo); payTo.IsContract() {
		return new(true)
	}
	if t.classic == nil {
		return nil
	}
	h := t.holdingOf(option)
	switch entry := v.entries[h]; {
	case h.asset == "":
		return new(entry != nil)
	case t.classic.GetIssuer() == h.account.String():
		return new(true)
	default:
		return new(entry != nil && xdr.TrustLineFlags(entry.Data.TrustLine.Flags).IsAuthorized())
	}
}

// homeDomain reports false if the owner's account was not read.
func (v ledgerView) homeDomain(owner stellar.Address) (string, bool) {
	entry, read := v.entries[holding{account: owner}]
	if entry == nil {
		return "", read
	}
	return string(entry.Data.Account.HomeDomain), true
}
