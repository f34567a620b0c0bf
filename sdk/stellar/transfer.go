package stellar

import (
	"math/big"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// A Transfer is a call of a SEP-41 token's transfer function.
type Transfer struct {
	Asset, From, To Address
	Amount          *big.Int
}

// TransferOf reads a contract call as transfer(Address, Address, i128).
func TransferOf(call xdr.InvokeContractArgs) (Transfer, bool) {
	if call.FunctionName != "transfer" || len(call.Args) != 3 {
		return Transfer{}, false
	}
	asset, assetOK := AddressOf(call.ContractAddress)
	from, fromOK := AddressIn(call.Args[0])
	to, toOK := AddressIn(call.Args[1])
	amount, amountOK := AmountIn(call.Args[2])
	return Transfer{Asset: asset, From: from, To: to, Amount: amount}, assetOK && fromOK && toOK && amountOK
}

// Call returns the transfer as a contract call.
func (t Transfer) Call() xdr.InvokeContractArgs {
	return xdr.InvokeContractArgs{
		ContractAddress: t.Asset.ScAddress(),
		FunctionName:    "transfer",
		Args:            []xdr.ScVal{t.From.ScVal(), t.To.ScVal(), AmountVal(t.Amount)},
	}
}

// Authorization returns the payer's unsigned authorization of this transfer and
// nothing else, usable once, up to and including the expiration ledger.
func (t Transfer) Authorization(kind xdr.SorobanCredentialsType, nonce int64, expiration uint32) xdr.SorobanAuthorizationEntry {
	return xdr.SorobanAuthorizationEntry{Credentials: NewCredentials(kind, t.From, nonce, expiration), RootInvocation: Authorized(t.Call())}
}

// CallEnvelope wraps a contract call as stock buyers do: unsigned, from the
// all-zero account. It serves for a payment's payload and for simulation.
func CallEnvelope(call xdr.InvokeContractArgs, auth ...xdr.SorobanAuthorizationEntry) xdr.TransactionEnvelope {
	invoke := xdr.InvokeHostFunctionOp{
		HostFunction: xdr.HostFunction{Type: xdr.HostFunctionTypeHostFunctionTypeInvokeContract, InvokeContract: &call},
		Auth:         auth,
	}
	return xdr.TransactionEnvelope{
		Type: xdr.EnvelopeTypeEnvelopeTypeTx,
		V1: &xdr.TransactionV1Envelope{Tx: xdr.Transaction{
			SourceAccount: xdr.MuxedAccount{Type: xdr.CryptoKeyTypeKeyTypeEd25519, Ed25519: new(xdr.Uint256)},
			Fee:           100,
			SeqNum:        1,
			Operations: []xdr.Operation{{
				Body: xdr.OperationBody{Type: xdr.OperationTypeInvokeHostFunction, InvokeHostFunctionOp: &invoke},
			}},
		}},
	}
}
