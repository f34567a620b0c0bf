// Package channel is the Stellar form of x402's batch-settlement scheme, in which a buyer deposits once
// into a payment channel and signs a voucher for each call. docs/batch-settlement.md specifies it.
//
// It builds and reads what buyers, facilitators and the contract exchange. Only [ReadStates] does I/O.
package channel

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
)

// Code is the hash of the contract. A deposit is safe only with a contract that runs it.
var Code = stellar.MustWasmHash("808c6e93d24cc038cd72469551471332eaccf2f779ffb3bd2ed8dafbb8de11a5")

// Address returns where an account deploys the contract.
func Address(on stellar.Network, deployer stellar.Address) stellar.Address {
	return stellar.Deployment{Deployer: deployer, Code: Code}.Address(on)
}

// MaxWithdrawDelay is the longest that the contract lets a receiver hold a payer's money.
const MaxWithdrawDelay = 30 * 24 * time.Hour

// An ID names a channel on one network and contract.
type ID [32]byte

// A Salt sets apart two channels on the same terms. It is written as an ID is.
type Salt = ID

func (id ID) String() string { return hex.EncodeToString(id[:]) }

// MarshalText writes the id in hexadecimal.
func (id ID) MarshalText() ([]byte, error) { return hex.AppendEncode(nil, id[:]), nil }

// UnmarshalText reads 64 hexadecimal digits.
func (id *ID) UnmarshalText(text []byte) error { return decodeHex(id[:], text) }

func decodeHex(into, text []byte) error {
	if len(text) == 2*len(into) {
		if _, err := hex.Decode(into, text); err == nil {
			return nil
		}
	}
	return fmt.Errorf("not %d hexadecimal digits", 2*len(into))
}

// A Config is a channel's terms. Changing any of them makes another channel.
type Config struct {
	Payer stellar.Address `json:"payer"`
	// PayerAuthorizer is the session key that signs vouchers, written as a G address. It needs no account.
	PayerAuthorizer stellar.Address `json:"payerAuthorizer"`
	Receiver        stellar.Address `json:"receiver"`
	// ReceiverAuthorizer is the facilitator's account, which may redeem and close on the receiver's behalf.
	ReceiverAuthorizer stellar.Address `json:"receiverAuthorizer"`
	Token              stellar.Address `json:"token"`
	WithdrawDelay      uint32          `json:"withdrawDelay"` // in seconds
	Salt               Salt            `json:"salt"`
}

// Validate refuses a config that the contract cannot hold.
func (c Config) Validate() error {
	holds := func(a stellar.Address) bool { return a.IsAccount() || a.IsContract() }
	switch {
	case !holds(c.Payer) || !holds(c.Receiver):
		return errors.New("a channel's payer and receiver must be G or C addresses")
	case !c.PayerAuthorizer.IsAccount() || !c.ReceiverAuthorizer.IsAccount() || !c.Token.IsContract():
		return errors.New("a channel's authorizers must be G addresses, and its token a C address")
	case c.Payer == c.Receiver:
		return errors.New("a channel's payer and receiver must differ")
	case c.Delay() > MaxWithdrawDelay:
		return errors.New("a channel's withdrawDelay may be 30 days at most")
	}
	return nil
}

// Delay returns the withdrawal delay.
func (c Config) Delay() time.Duration { return time.Duration(c.WithdrawDelay) * time.Second }

// ScVal returns the config as the contract takes it.
func (c Config) ScVal() xdr.ScVal {
	key := c.PayerAuthorizer.Key()
	return stellar.MapVal(
		field("payer", c.Payer.ScVal()),
		field("payer_authorizer", stellar.BytesVal(key[:])),
		field("receiver", c.Receiver.ScVal()),
		field("receiver_authorizer", c.ReceiverAuthorizer.ScVal()),
		field("salt", stellar.BytesVal(c.Salt[:])),
		field("token", c.Token.ScVal()),
		field("withdraw_delay", stellar.U32Val(c.WithdrawDelay)))
}

func field(name string, value xdr.ScVal) xdr.ScMapEntry {
	return xdr.ScMapEntry{Key: stellar.SymbolVal(name), Val: value}
}

func digest(value xdr.ScVal) [32]byte {
	encoded, _ := value.MarshalBinary() // The values of this package always encode.
	return sha256.Sum256(encoded)
}

// A Channel is a payment channel: some terms, in one contract on one network. Make it with [New].
type Channel struct {
	ID       ID
	Contract stellar.Address
	Config
}

// New works out a channel's id.
func New(on stellar.Network, contract stellar.Address, config Config) Channel {
	network := on.Hash()
	return Channel{digest(stellar.VecVal(stellar.BytesVal(network[:]), contract.ScVal(), config.ScVal())), contract, config}
}

// Key returns the ledger key of the channel's entry.
func (c Channel) Key() xdr.LedgerKey { return stellar.DataKey(c.Contract, stellar.BytesVal(c.ID[:])) }

// A State is what the contract holds of a channel. It is zero until the first deposit.
type State struct {
	// Balance is all deposits less all refunds, so it includes what has been claimed.
	Balance      Amount `json:"balance"`
	TotalClaimed Amount `json:"totalClaimed"`
	// RefundNonce counts the times that the channel has been closed. A voucher is good for one value of it.
	RefundNonce uint32 `json:"refundNonce,string"`
	// WithdrawRequestedAt is when the payer started a withdrawal, in Unix seconds, or 0.
	WithdrawRequestedAt int64 `json:"withdrawRequestedAt"`
}

// Escrow returns what the contract holds for the channel.
func (s State) Escrow() Amount { return s.Balance.Sub(s.TotalClaimed) }

// WithdrawAt returns when the payer can finish a withdrawal, or zero if it has begun none.
func (c Config) WithdrawAt(s State) time.Time {
	if s.WithdrawRequestedAt == 0 {
		return time.Time{}
	}
	return time.Unix(s.WithdrawRequestedAt, 0).Add(c.Delay())
}

// StateIn reads the value of a channel's entry.
func StateIn(value xdr.ScVal) (State, bool) {
	items, _ := value.GetVec()
	if items == nil || len(*items) != 4 {
		return State{}, false
	}
	balance, balanceOK := stellar.AmountIn((*items)[0])
	claimed, claimedOK := stellar.AmountIn((*items)[1])
	nonce, nonceOK := (*items)[2].GetU32()
	requested, requestedOK := (*items)[3].GetU64()
	return State{Amount{n: balance}, Amount{n: claimed}, uint32(nonce), int64(requested)}, balanceOK && claimedOK && nonceOK && requestedOK
}

// ReadStates reads up to [stellarrpc.MaxKeys] channels as of one ledger, which it also returns.
func ReadStates(ctx context.Context, rpc *stellarrpc.Client, channels ...Channel) ([]State, uint32, error) {
	keys := make([]xdr.LedgerKey, len(channels))
	for i, c := range channels {
		keys[i] = c.Key()
	}
	entries, ledger, err := rpc.Entries(ctx, keys...)
	if err != nil {
		return nil, 0, err
	}
	states := make([]State, len(channels))
	for i, entry := range entries {
		if entry == nil {
			continue
		}
		var ok bool
		if states[i], ok = StateIn(entry.Data.ContractData.Val); !ok {
			return nil, 0, fmt.Errorf("the entry of payment channel %s has an unknown form", channels[i].ID)
		}
	}
	return states, ledger, nil
}
