package stellar

import (
	"encoding/hex"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// A WasmHash is the SHA-256 of a contract's code.
type WasmHash [32]byte

// MustWasmHash reads a hash in hexadecimal that is known to be good.
func MustWasmHash(text string) WasmHash {
	raw, err := hex.DecodeString(text)
	if err != nil {
		panic(err)
	}
	return WasmHash(raw)
}

func (h WasmHash) String() string { return hex.EncodeToString(h[:]) }

// CodeKey returns the ledger key of the code.
func (h WasmHash) CodeKey() xdr.LedgerKey {
	return xdr.LedgerKey{Type: xdr.LedgerEntryTypeContractCode, ContractCode: &xdr.LedgerKeyContractCode{Hash: xdr.Hash(h)}}
}

// DataKey returns the ledger key of an entry in a contract's persistent storage.
func DataKey(contract Address, key xdr.ScVal) xdr.LedgerKey {
	return xdr.LedgerKey{Type: xdr.LedgerEntryTypeContractData, ContractData: &xdr.LedgerKeyContractData{
		Contract: contract.ScAddress(), Key: key, Durability: xdr.ContractDataDurabilityPersistent,
	}}
}

// InstanceKey returns the ledger key of a contract's instance.
func InstanceKey(contract Address) xdr.LedgerKey {
	return DataKey(contract, xdr.ScVal{Type: xdr.ScValTypeScvLedgerKeyContractInstance})
}

// RunBy reports whether a ledger entry is an instance of this code. An address alone proves
// nothing of the kind: its deployer chooses the code.
func (h WasmHash) RunBy(instance xdr.LedgerEntryData) bool {
	if instance.ContractData == nil || instance.ContractData.Val.Instance == nil {
		return false
	}
	code := instance.ContractData.Val.Instance.Executable.WasmHash
	return code != nil && WasmHash(*code) == h
}

// A Deployment is one account's instance of some code. The code's hash is the salt,
// so the address is known beforehand, and new code gets a new one.
type Deployment struct {
	Deployer Address
	Code     WasmHash
}

func (d Deployment) preimage() xdr.ContractIdPreimage {
	return xdr.ContractIdPreimage{
		Type:        xdr.ContractIdPreimageTypeContractIdPreimageFromAddress,
		FromAddress: &xdr.ContractIdPreimageFromAddress{Address: d.Deployer.ScAddress(), Salt: xdr.Uint256(d.Code)},
	}
}

// Address returns where the instance is, or will be.
func (d Deployment) Address(on Network) Address {
	id, _ := hash(&xdr.HashIdPreimage{ // It always encodes.
		Type:       xdr.EnvelopeTypeEnvelopeTypeContractId,
		ContractId: &xdr.HashIdPreimageContractId{NetworkId: on.Hash(), ContractIdPreimage: d.preimage()},
	})
	return ContractAddress(id)
}

// Create returns the operation that makes the instance, once the code is uploaded. Its source must be the deployer.
func (d Deployment) Create() xdr.InvokeHostFunctionOp {
	args := &xdr.CreateContractArgsV2{
		ContractIdPreimage: d.preimage(),
		Executable:         xdr.ContractExecutable{Type: xdr.ContractExecutableTypeContractExecutableWasm, WasmHash: new(xdr.Hash(d.Code))},
	}
	return xdr.InvokeHostFunctionOp{
		HostFunction: xdr.HostFunction{Type: xdr.HostFunctionTypeHostFunctionTypeCreateContractV2, CreateContractV2: args},
		Auth: []xdr.SorobanAuthorizationEntry{{RootInvocation: xdr.SorobanAuthorizedInvocation{Function: xdr.SorobanAuthorizedFunction{
			Type: xdr.SorobanAuthorizedFunctionTypeSorobanAuthorizedFunctionTypeCreateContractV2HostFn, CreateContractV2HostFn: args,
		}}}},
	}
}
