package standin

import (
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/scval"
	"github.com/souk402/souk/internal/sandbox/soroban"
)

const (
	uptoAmountOutOfRange = 101
	uptoNotYetValid      = 102
	uptoExpired          = 103
)

func upto(call *soroban.Call) xdr.ScVal {
	if call.Function != "settle" || len(call.Args) != 8 {
		panic("the contract has only settle, with eight arguments")
	}
	token, from, to, ceiling := call.Args[0], call.Args[1], call.Args[2], call.Args[3]
	validAfter, deadline, facilitator, amount := call.Args[4], call.Args[5], call.Args[6], call.Args[7]
	call.RequireAuthFor(from.MustAddress(), token, to, ceiling, validAfter, deadline, facilitator)
	call.RequireAuth(facilitator.MustAddress())

	switch charge := scval.BigInt(amount); {
	case charge.Sign() <= 0 || charge.Cmp(scval.BigInt(ceiling)) > 0:
		call.Fail(uptoAmountOutOfRange)
	case call.Ledger() < uint32(validAfter.MustU32()):
		call.Fail(uptoNotYetValid)
	case call.Ledger() > uint32(deadline.MustU32()):
		call.Fail(uptoExpired)
	}

	asset, self := token.MustAddress(), scval.Address(call.Self)
	call.Invoke(asset, "approve", from, self, ceiling, deadline)
	if to.MustAddress().MuxedAccount == nil {
		call.Invoke(asset, "transfer_from", self, from, to, amount)
	} else {
		call.Invoke(asset, "transfer_from", self, from, self, amount)
		call.Invoke(asset, "transfer", self, to, amount)
	}
	call.Invoke(asset, "approve", from, self, scval.Amount(0), scval.U32(0))
	return scval.Void()
}
