package soroban

import (
	"math/big"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/scval"
)

// Metadata is what a token says about itself.
type Metadata struct {
	Name, Symbol string
	Decimals     uint32
}

// Storage is the metadata as tokens keep it in their instance.
func (m Metadata) Storage() xdr.ScMapEntry {
	return scval.Field("METADATA", scval.Struct(
		scval.Field("decimal", scval.U32(m.Decimals)), scval.Field("name", scval.String(m.Name)), scval.Field("symbol", scval.String(m.Symbol))))
}

func (m Metadata) dispatch(call *Call) xdr.ScVal {
	switch call.Function {
	case "name":
		return scval.String(m.Name)
	case "symbol":
		return scval.String(m.Symbol)
	case "decimals":
		return scval.U32(m.Decimals)
	default:
		panic(call.run.failure(errInvalidValue, "function does not exist", scval.Symbol(call.Function)))
	}
}

// tokenInsufficientBalance is the error number of a Token whose sender holds too little.
// In an asset contract the same number means a missing trustline.
const tokenInsufficientBalance = 13

// Token is a SEP-41 token that is no classic asset: no trustlines, three
// topics in its events, and error numbers of its own.
func Token(metadata Metadata) Contract {
	return func(call *Call) xdr.ScVal {
		balance := func(holder xdr.ScAddress) *big.Int {
			if stored, ok := call.Get(BalanceKey(holder)); ok {
				return scval.BigInt(stored)
			}
			return new(big.Int)
		}
		switch call.Function {
		case "balance":
			return scval.I128(balance(call.Args[0].MustAddress()))
		case "transfer":
			from, amount := call.Args[0].MustAddress(), scval.BigInt(call.Args[2])
			to, muxedID := scval.Unmux(call.Args[1].MustAddress())
			call.RequireAuth(from)
			held := balance(from)
			if amount.Sign() < 0 || held.Cmp(amount) < 0 {
				call.Fail(tokenInsufficientBalance)
			}
			call.Set(BalanceKey(from), scval.I128(held.Sub(held, amount)))
			call.Set(BalanceKey(to), scval.I128(amount.Add(amount, balance(to))))
			call.Emit(transferData(call.Args[2], muxedID), scval.Symbol("transfer"), scval.Address(from), scval.Address(to))
			return scval.Void()
		default:
			return metadata.dispatch(call)
		}
	}
}

func transferData(amount xdr.ScVal, muxedID *xdr.Uint64) xdr.ScVal {
	if muxedID == nil {
		return amount
	}
	return scval.Struct(scval.Field("amount", amount), scval.Field("to_muxed_id", scval.U64(uint64(*muxedID))))
}

// SmartAccount is a contract account that one ed25519 key controls, signing
// as it would for a G account. Each policy runs after the signature is checked.
func SmartAccount(owner xdr.Uint256, policies ...func(*Call)) Contract {
	return func(call *Call) xdr.ScVal {
		if call.Function != checkAuth {
			panic("a smart account has only " + checkAuth)
		}
		signatures, ok := scval.Items(call.Args[1])
		if !ok {
			panic(&Failure{Cause: errInvalidValue})
		}
		if len(signatures) == 0 {
			call.hostFunction = "vec_get"
			call.run.fail(errIndex, "object index out of bounds", scval.U32(0))
		}
		_, signature := splitSignature(signatures[0])
		call.VerifySignature(owner, call.Args[0].MustBytes(), signature)
		for _, policy := range policies {
			policy(call)
		}
		return scval.Void()
	}
}
