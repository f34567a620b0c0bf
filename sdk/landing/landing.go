// Package landing proves what became of a signed transfer.
//
// Once an authorization is public, anyone can land it until it expires, in any
// transaction. So the fate of one transaction proves nothing, and neither does
// a timeout. The proof of landing is a successful transaction that spends this
// authorization and emits its transfer. The proof of the opposite is a nonce
// still unspent at expiry, or spent on something else.
package landing

import (
	"context"
	"errors"
	"fmt"
	"math/big"

	lru "github.com/hashicorp/golang-lru/v2"
	protocol "github.com/stellar/go-stellar-sdk/protocols/rpc"
	"github.com/stellar/go-stellar-sdk/xdr"
	"golang.org/x/sync/singleflight"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// An Authorization is a payer's consent to one transfer.
type Authorization struct {
	stellar.Transfer
	Nonce      int64
	Expiration uint32 // the last ledger in which it can land
	Since      uint32 // a ledger at whose close it was still unspent
	// UpTo makes the amount a ceiling, as the buyer of an upto payment knows it.
	UpTo bool
	// Deposit marks a transfer that is made by a deposit into a payment channel.
	Deposit bool
}

// NonceKey returns the ledger entry that spending a creates.
func (a Authorization) NonceKey() xdr.LedgerKey {
	return xdr.LedgerKey{Type: xdr.LedgerEntryTypeContractData, ContractData: &xdr.LedgerKeyContractData{
		Contract:   a.From.ScAddress(),
		Key:        xdr.ScVal{Type: xdr.ScValTypeScvLedgerKeyNonce, NonceKey: &xdr.ScNonceKey{Nonce: xdr.Int64(a.Nonce)}},
		Durability: xdr.ContractDataDurabilityTemporary,
	}}
}

// A Status is what is proven of an authorization.
type Status int

// All but Pending are final.
const (
	Pending    Status = iota // it may yet land
	Landed                   // the transfer was made
	Expired                  // it lapsed unspent
	Superseded               // its nonce was spent without making the transfer
)

// An Outcome is a fate with its evidence.
type Outcome struct {
	Status Status
	Hash   string // of the transaction that spent the nonce, if one is known
	Ledger uint32 // of that transaction, else the ledger that decided
	// Transfers are the places, among that transaction's events, of those that
	// match. Each can prove one payment only.
	Transfers []int
	// Amount is what landed of a ceiling. It is nil for any other authorization.
	Amount *big.Int
}

// A Finder looks for authorizations on one network. It is safe for concurrent use.
type Finder struct {
	rpc      *stellarrpc.Client
	network  stellar.Network
	ledgers  *lru.Cache[uint32, []*Transaction]
	scanning singleflight.Group
}

// NewFinder returns a finder that reads the network through rpc.
func NewFinder(rpc *stellarrpc.Client, network stellar.Network) *Finder {
	ledgers, _ := lru.New[uint32, []*Transaction](cachedLedgers)
	return &Finder{rpc: rpc, network: network, ledgers: ledgers}
}

// Find returns what can be proven of a now. The hints are hashes of
// transactions that may have landed it; they only save work. After an error
// the outcome is Pending.
func (f *Finder) Find(ctx context.Context, a Authorization, hints ...string) (Outcome, error) {
	nonces, _, err := f.ReadNonces(ctx, a.Since, []Authorization{a})
	if err != nil {
		return Outcome{}, err
	}
	judge := (*Transaction).Judge
	if a.UpTo {
		judge = (*Transaction).JudgeCeiling
	} else if a.Deposit {
		judge = (*Transaction).JudgeChannel
	}
	return f.Resolve(ctx, a, nonces[0], judge, hints...)
}

// A Nonce is the state of an authorization's nonce at the close of one ledger.
type Nonce struct {
	Ledger  uint32
	Spent   bool
	spentIn uint32 // or a later ledger, if the entry has been written again
	// remembered is whether a spend would still show: nonces are temporary entries.
	remembered bool
}

// shortestLifetime is the least that the protocol lets a temporary entry live, in ledgers.
const shortestLifetime = 16

// ReadNonces reads nonces, and any other keys, as of a single ledger no older
// than atLeast. Together they must number less than stellarrpc.MaxKeys.
func (f *Finder) ReadNonces(ctx context.Context, atLeast uint32, all []Authorization, others ...xdr.LedgerKey) ([]Nonce, []*stellarrpc.Entry, error) {
	keys := []xdr.LedgerKey{stellarrpc.SettingKey(xdr.ConfigSettingIdConfigSettingStateArchival)}
	for _, a := range all {
		keys = append(keys, a.NonceKey())
	}
	entries, ledger, err := f.rpc.AtLeast(atLeast).Entries(ctx, append(keys, others...)...)
	if err != nil {
		return nil, nil, err
	}
	lifetime := uint32(shortestLifetime)
	if setting := entries[0]; setting != nil && setting.Data.ConfigSetting.StateArchivalSettings != nil {
		lifetime = uint32(setting.Data.ConfigSetting.StateArchivalSettings.MinTemporaryTtl)
	}
	nonces := make([]Nonce, len(all))
	for i, a := range all {
		nonces[i] = Nonce{Ledger: ledger, remembered: ledger <= max(a.Expiration, a.Since+lifetime)}
		if entry := entries[1+i]; entry != nil && (entry.LiveUntil == nil || *entry.LiveUntil >= ledger) {
			nonces[i].Spent, nonces[i].spentIn = true, entry.Modified
		}
	}
	return nonces, entries[len(keys):], nil
}

// A Judge says whether the transaction that spent an authorization's nonce made its payment.
// Each scheme has its own. That of exact is [Transaction.Judge].
type Judge func(*Transaction, Authorization) (Outcome, error)

// Resolve is Find for a nonce that has been read already.
func (f *Finder) Resolve(ctx context.Context, a Authorization, nonce Nonce, judge Judge, hints ...string) (Outcome, error) {
	if !nonce.Spent && nonce.Ledger < a.Expiration {
		return Outcome{}, nil
	}
	for _, hash := range hints {
		if !stellar.IsHash(hash) {
			continue // A seller may claim anything, and an RPC would refuse to look it up.
		}
		tx, _, err := f.Lookup(ctx, min(nonce.Ledger, a.Expiration), hash)
		if err != nil {
			return Outcome{}, err
		}
		if tx != nil && tx.Spends(a) {
			return f.apply(judge, tx, a)
		}
	}
	if !nonce.Spent && nonce.remembered {
		return Outcome{Status: Expired, Ledger: nonce.Ledger}, nil
	}

	tx, err := f.search(ctx, a, nonce)
	switch {
	case err != nil:
		return Outcome{}, err
	case tx != nil:
		return f.apply(judge, tx, a)
	case !nonce.Spent:
		return Outcome{Status: Expired, Ledger: nonce.Ledger}, nil
	case nonce.spentIn <= a.Since || nonce.spentIn > a.Expiration:
		return Outcome{Status: Superseded, Ledger: nonce.Ledger}, nil
	}
	f.ledgers.Purge()
	f.rpc.Rotate()
	return Outcome{}, errors.New("the node shows a spent nonce, but no transaction that spent it")
}

func (f *Finder) apply(judge Judge, tx *Transaction, a Authorization) (Outcome, error) {
	outcome, err := judge(tx, a)
	if err != nil {
		f.ledgers.Remove(tx.Ledger)
		f.rpc.Rotate()
	}
	return outcome, err
}

// A History is the range of ledgers that a node holds. Its "not found" speaks of no others.
type History struct{ Oldest, Latest uint32 }

// Lookup fetches a transaction by outer or inner hash from a node that has
// reached atLeast. It returns nil if that node has none in its history.
func (f *Finder) Lookup(ctx context.Context, atLeast uint32, hash string) (*Transaction, History, error) {
	answer, err := f.rpc.Transaction(ctx, hash)
	if err == nil && answer.Status == protocol.TransactionStatusNotFound && answer.LatestLedger < atLeast {
		answer, err = f.rpc.AtLeast(atLeast).Transaction(ctx, hash)
	}
	history := History{answer.OldestLedger, answer.LatestLedger}
	if err != nil || answer.Status == protocol.TransactionStatusNotFound {
		return nil, history, err
	}
	tx, err := Decode(f.network, answer.TransactionDetails)
	if err == nil && tx.Hash != hash && tx.InnerHash != hash {
		err = fmt.Errorf("asked for transaction %s, the node gave %s", hash, tx.Hash)
	}
	if err != nil {
		f.rpc.Rotate()
		return nil, History{}, err
	}
	return tx, history, nil
}
