package soroban

import (
	"bytes"
	"slices"

	"github.com/stellar/go-stellar-sdk/keypair"
	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/strkey"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/scval"
)

// Transfer is the call that moves a token.
func Transfer(token, from, to xdr.ScAddress, amount xdr.ScVal) xdr.InvokeContractArgs {
	return xdr.InvokeContractArgs{
		ContractAddress: token, FunctionName: "transfer", Args: []xdr.ScVal{scval.Address(from), scval.Address(to), amount},
	}
}

// Deployment is the operation that creates an asset's contract.
func Deployment(asset xdr.Asset) xdr.Operation {
	return HostOperation(xdr.HostFunction{Type: xdr.HostFunctionTypeHostFunctionTypeCreateContract, CreateContract: &xdr.CreateContractArgs{
		ContractIdPreimage: xdr.ContractIdPreimage{Type: xdr.ContractIdPreimageTypeContractIdPreimageFromAsset, FromAsset: &asset},
		Executable:         xdr.ContractExecutable{Type: xdr.ContractExecutableTypeContractExecutableStellarAsset},
	}})
}

// Operation is the operation that makes a call.
func Operation(call xdr.InvokeContractArgs, auth ...xdr.SorobanAuthorizationEntry) xdr.Operation {
	return HostOperation(xdr.HostFunction{Type: xdr.HostFunctionTypeHostFunctionTypeInvokeContract, InvokeContract: &call}, auth...)
}

// HostOperation is the operation that runs a host function.
func HostOperation(function xdr.HostFunction, auth ...xdr.SorobanAuthorizationEntry) xdr.Operation {
	return xdr.Operation{Body: xdr.OperationBody{
		Type: xdr.OperationTypeInvokeHostFunction, InvokeHostFunctionOp: &xdr.InvokeHostFunctionOp{HostFunction: function, Auth: auth},
	}}
}

// An Authorization is an authorization entry for one call, before it is signed.
type Authorization struct {
	Address xdr.ScAddress
	Call    xdr.InvokeContractArgs
	Nonce   int64
	// Expiry is the last ledger in which it can be used.
	Expiry uint32
	// V2 chooses ADDRESS_V2 credentials over ADDRESS.
	V2 bool
}

// Sign returns the entry, signed by each key in the form that G accounts and SmartAccount expect.
func (a Authorization) Sign(passphrase string, keys ...*keypair.Full) xdr.SorobanAuthorizationEntry {
	entry := xdr.SorobanAuthorizationEntry{
		Credentials: newCredentials(xdr.SorobanAddressCredentials{
			Address: a.Address, Nonce: xdr.Int64(a.Nonce), SignatureExpirationLedger: xdr.Uint32(a.Expiry),
		}, a.V2),
		RootInvocation: xdr.SorobanAuthorizedInvocation{Function: contractFunction(a.Call)},
	}
	payload := signaturePayload(network.ID(passphrase), entry)
	public := func(key *keypair.Full) []byte { return strkey.MustDecode(strkey.VersionByteAccountID, key.Address()) }
	var signatures []xdr.ScVal
	for _, key := range slices.SortedFunc(slices.Values(keys), func(a, b *keypair.Full) int { return bytes.Compare(public(a), public(b)) }) {
		signature, _ := key.Sign(payload[:]) // A full key always signs.
		signatures = append(signatures, scval.Struct(
			scval.Field("public_key", scval.Bytes(public(key))), scval.Field("signature", scval.Bytes(signature))))
	}
	Credentials(entry.Credentials).Signature = scval.Vec(signatures...)
	return entry
}
