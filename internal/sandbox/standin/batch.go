package standin

import (
	"crypto/sha256"
	"encoding/binary"
	"math/big"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

const (
	batchAmountOutOfRange = 101 + iota
	batchDelayTooLong
	batchNotReceiver
	batchMixedClaims
	batchWrongTotal
	batchWithdrawing
	batchNotWithdrawable
)

const (
	maxWithdrawDelay = 30 * 24 * 60 * 60
	// loadCost is the instructions that the real host spends on decoding and hashing a channel's config.
	loadCost = 250_000
)

func batch(call *soroban.Call) xdr.ScVal {
	switch args := call.Args; {
	case call.Function == "deposit" && len(args) == 2:
		loadChannel(call, args[0]).deposit(args[1])
	case call.Function == "claim" && len(args) == 3:
		claimAll(call, args[0], args[1], args[2])
	case call.Function == "refund" && len(args) == 3:
		call.RequireAuth(args[0].MustAddress())
		c := loadChannel(call, member(args[1], "config"))
		c.require(c.apply(args[0], args[1], "x402 batch-settlement refund").Cmp(scval.BigInt(args[2])) == 0, batchWrongTotal)
		c.pay("receiver", scval.BigInt(args[2]))
		c.close()
	case call.Function == "initiate_withdraw" && len(args) == 1:
		loadChannel(call, args[0]).initiateWithdraw()
	case call.Function == "finalize_withdraw" && len(args) == 1:
		loadChannel(call, args[0]).finalizeWithdraw()
	default:
		panic("the contract has no such function")
	}
	return scval.Void()
}

func member(value xdr.ScVal, name string) xdr.ScVal {
	field, ok := scval.Member(value, name)
	if !ok {
		panic("a struct has no " + name)
	}
	return field
}

func hashOf(value xdr.ScVal) xdr.ScVal {
	digest := sha256.Sum256(ledger.Encode(&value))
	return scval.Bytes(digest[:])
}

type paymentChannel struct {
	*soroban.Call
	id, config       xdr.ScVal
	balance, claimed *big.Int
	refundNonce      uint32
	requestedAt      uint64
}

func loadChannel(call *soroban.Call, config xdr.ScVal) *paymentChannel {
	call.Burn(loadCost)
	network := call.NetworkID()
	id := hashOf(scval.Vec(scval.Bytes(network[:]), scval.Address(call.Self), config))
	c := &paymentChannel{Call: call, id: id, config: config, balance: new(big.Int), claimed: new(big.Int)}
	if stored, ok := call.Get(id); ok {
		items, _ := scval.Items(stored)
		c.balance, c.claimed, c.refundNonce, c.requestedAt = scval.BigInt(items[0]), scval.BigInt(items[1]), uint32(items[2].MustU32()), uint64(items[3].MustU64())
	}
	return c
}

func (c *paymentChannel) save() {
	c.Set(c.id, scval.Vec(scval.I128(c.balance), scval.I128(c.claimed), scval.U32(c.refundNonce), scval.U64(c.requestedAt)))
}

func (c *paymentChannel) term(name string) xdr.ScVal { return member(c.config, name) }

func (c *paymentChannel) require(holds bool, code uint32) {
	if !holds {
		c.Fail(code)
	}
}

func (c *paymentChannel) pay(party string, amount *big.Int) {
	if amount.Sign() > 0 {
		c.Invoke(c.term("token").MustAddress(), "transfer", scval.Address(c.Self), c.term(party), scval.I128(amount))
	}
}

func (c *paymentChannel) deposit(amount xdr.ScVal) {
	c.RequireAuth(c.term("payer").MustAddress())
	c.require(scval.BigInt(amount).Sign() > 0, batchAmountOutOfRange)
	c.require(c.term("withdraw_delay").MustU32() <= maxWithdrawDelay, batchDelayTooLong)
	c.require(c.requestedAt == 0, batchWithdrawing)
	if c.balance.Add(c.balance, scval.BigInt(amount)).BitLen() > 127 {
		panic("the balance overflows")
	}
	c.save()
	c.Invoke(c.term("token").MustAddress(), "transfer", c.term("payer"), scval.Address(c.Self), amount)
}

func (c *paymentChannel) apply(by, claim xdr.ScVal, purpose string) (added *big.Int) {
	c.require(by.Equals(c.term("receiver")) || by.Equals(c.term("receiver_authorizer")), batchNotReceiver)
	total, signed := scval.BigInt(member(claim, "total_claimed")), scval.BigInt(member(claim, "max_claimable"))
	c.require(c.claimed.Cmp(total) <= 0 && total.Cmp(signed) <= 0 && total.Cmp(c.balance) <= 0, batchAmountOutOfRange)
	message := slices.Concat([]byte(purpose), *c.id.Bytes, binary.BigEndian.AppendUint32(nil, c.refundNonce), signed.FillBytes(make([]byte, 16)), member(claim, "call_id").MustBytes())
	c.VerifySignature(xdr.Uint256(c.term("payer_authorizer").MustBytes()), message, member(claim, "signature").MustBytes())
	added, c.claimed = new(big.Int).Sub(total, c.claimed), total
	return added
}

func claimAll(call *soroban.Call, by, claims, amount xdr.ScVal) {
	call.RequireAuthFor(by.MustAddress(), hashOf(claims), amount)
	items, _ := scval.Items(claims)
	first, due := member(call.First(items), "config"), new(big.Int)
	var c *paymentChannel
	for _, claim := range items {
		config := member(claim, "config")
		if !member(config, "receiver").Equals(member(first, "receiver")) || !member(config, "token").Equals(member(first, "token")) {
			call.Fail(batchMixedClaims)
		}
		c = loadChannel(call, config)
		added := c.apply(by, claim, "x402 batch-settlement voucher")
		c.require(added.Sign() > 0, batchAmountOutOfRange)
		c.save()
		due.Add(due, added)
	}
	c.require(due.Cmp(scval.BigInt(amount)) == 0, batchWrongTotal)
	c.pay("receiver", due)
}

func (c *paymentChannel) close() {
	rest := new(big.Int).Sub(c.balance, c.claimed)
	c.balance, c.refundNonce, c.requestedAt = c.claimed, c.refundNonce+1, 0
	c.save()
	c.pay("payer", rest)
}

func (c *paymentChannel) initiateWithdraw() {
	c.RequireAuth(c.term("payer").MustAddress())
	c.require(c.requestedAt == 0, batchWithdrawing)
	c.require(c.balance.Cmp(c.claimed) > 0, batchNotWithdrawable)
	c.requestedAt = c.Timestamp()
	c.save()
}

func (c *paymentChannel) finalizeWithdraw() {
	c.RequireAuth(c.term("payer").MustAddress())
	c.require(c.requestedAt != 0 && c.Timestamp() >= c.requestedAt+uint64(c.term("withdraw_delay").MustU32()), batchNotWithdrawable)
	c.close()
}
