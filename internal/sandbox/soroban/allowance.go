package soroban

import (
	"math/big"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
)

// AllowanceKey is where an asset contract keeps what a spender may take from a holder.
func AllowanceKey(token, from, spender xdr.ScAddress) xdr.LedgerKey {
	key := ledger.DataKey(token, scval.Vec(scval.Symbol("Allowance"),
		scval.Struct(scval.Field("from", scval.Address(from)), scval.Field("spender", scval.Address(spender)))))
	key.ContractData.Durability = xdr.ContractDataDurabilityTemporary
	return key
}

func (c assetCall) approve() {
	if c.Args[3].U32 == nil {
		c.run.fail(errUnexpectedVal, "argument is not a ledger", c.Args[3])
	}
	from, spender, amount, until := c.holder(c.Args[0]), c.holder(c.Args[1]), c.amount(c.Args[2]), uint32(*c.Args[3].U32)
	c.RequireAuth(from)
	c.run.extendLifetime(ledger.InstanceKey(c.Self), instanceLifetime)
	switch {
	case until > c.Ledger()+MaxLifetime-1:
		c.run.fail(errAllowance, "live_until is greater than max", c.Args[3], scval.U32(MaxLifetime))
	case amount.Sign() > 0 && until < c.Ledger():
		c.run.fail(errAllowance, "live_until must be >= ledger sequence", c.Args[3], scval.U32(c.Ledger()))
	}
	c.setAllowance(from, spender, amount, until)
	c.Emit(scval.Vec(c.Args[2], c.Args[3]), scval.Symbol("approve"), c.Args[0], c.Args[1], scval.String(c.metadata.Name))
}

func (c assetCall) transferFrom() {
	spender, from, to, amount := c.holder(c.Args[0]), c.holder(c.Args[1]), c.holder(c.Args[2]), c.amount(c.Args[3])
	c.RequireAuth(spender)
	c.run.extendLifetime(ledger.InstanceKey(c.Self), instanceLifetime)
	allowed, until := c.allowance(from, spender)
	if allowed.Cmp(amount) < 0 {
		c.run.fail(errAllowance, "not enough allowance to spend", scval.I128(allowed), c.Args[3])
	}
	if amount.Sign() > 0 {
		c.setAllowance(from, spender, allowed.Sub(allowed, amount), until)
	}
	c.move(from, to, nil, amount)
}

// allowance returns what the spender may take now, and the last ledger in which it may.
func (c assetCall) allowance(from, spender xdr.ScAddress) (*big.Int, uint32) {
	entry := c.run.get(AllowanceKey(c.Self, from, spender))
	if entry == nil {
		return new(big.Int), 0
	}
	amount, _ := scval.Member(entry.Data.ContractData.Val, "amount")
	until, _ := scval.Member(entry.Data.ContractData.Val, "live_until_ledger")
	if uint32(*until.U32) < c.Ledger() {
		amount = scval.Amount(0)
	}
	return scval.BigInt(amount), uint32(*until.U32)
}

func (c assetCall) setAllowance(from, spender xdr.ScAddress, amount *big.Int, until uint32) {
	key, liveUntil := AllowanceKey(c.Self, from, spender), c.Ledger()+c.run.host.minTemporary-1
	old := c.run.get(key)
	if old != nil {
		liveUntil = old.LiveUntil
	}
	if amount.Sign() > 0 {
		liveUntil = max(liveUntil, until)
	} else if old == nil {
		return
	}
	c.run.put(ledger.NewData(key, scval.Struct(scval.Field("amount", scval.I128(amount)), scval.Field("live_until_ledger", scval.U32(until))), liveUntil))
}
