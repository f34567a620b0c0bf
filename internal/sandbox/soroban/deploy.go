package soroban

import (
	"cmp"
	"crypto/sha256"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
)

const constructor = "__constructor"

// The instructions that the host spends to check code, and to make its first instance.
const (
	parseCostPerByte  = 1_200
	createCost        = 260_000
	createCostPerByte = 45
)

// Deploy installs a Go function as a contract. On the ledger it looks like
// Wasm, with the given bytes as its code and storage in its instance.
func (h *Host) Deploy(draft *ledger.Draft, id xdr.ContractId, contract Contract, code []byte, storage ...xdr.ScMapEntry) {
	liveUntil := draft.Sequence + MaxLifetime - 1
	draft.Put(newCode(code, liveUntil))
	draft.Put(newInstance(id, wasmExecutable(sha256.Sum256(code)), storage, liveUntil))
	h.contracts[id] = contract
}

// Install is Deploy for Wasm that has a stand-in, at the address that a deployer gets with the Wasm's hash as the salt.
func (h *Host) Install(draft *ledger.Draft, deployer xdr.ScAddress, wasm []byte) xdr.ContractId {
	hash := sha256.Sum256(wasm)
	if h.standIns[hash] == nil {
		panic("sandbox: this Wasm has no stand-in")
	}
	id := h.contractID(xdr.ContractIdPreimage{FromAddress: &xdr.ContractIdPreimageFromAddress{Address: deployer, Salt: hash}})
	h.Deploy(draft, id, h.standIns[hash], wasm)
	return id
}

func (h *Host) contractID(preimage xdr.ContractIdPreimage) xdr.ContractId {
	return sha256.Sum256(ledger.Encode(&xdr.HashIdPreimage{
		Type:       xdr.EnvelopeTypeEnvelopeTypeContractId,
		ContractId: &xdr.HashIdPreimageContractId{NetworkId: h.networkID, ContractIdPreimage: preimage},
	}))
}

func wasmExecutable(hash xdr.Hash) xdr.ContractExecutable {
	return xdr.ContractExecutable{Type: xdr.ContractExecutableTypeContractExecutableWasm, WasmHash: &hash}
}

func newCode(code []byte, liveUntil uint32) *ledger.Entry {
	// The host would count the module's parts into this extension. Here it only takes up their room.
	parts := xdr.ContractCodeEntryExt{V: 1, V1: &xdr.ContractCodeEntryV1{}}
	entry := ledger.NewEntry(xdr.LedgerEntryData{
		Type: xdr.LedgerEntryTypeContractCode, ContractCode: &xdr.ContractCodeEntry{Ext: parts, Hash: sha256.Sum256(code), Code: code},
	})
	entry.LiveUntil = liveUntil
	return entry
}

func newInstance(id xdr.ContractId, executable xdr.ContractExecutable, storage xdr.ScMap, liveUntil uint32) *ledger.Entry {
	instance := &xdr.ScContractInstance{Executable: executable}
	if len(storage) > 0 {
		instance.Storage = &storage
	}
	value := xdr.ScVal{Type: xdr.ScValTypeScvContractInstance, Instance: instance}
	return ledger.NewData(ledger.InstanceKey(scval.Contract(id)), value, liveUntil)
}

func (r *run) upload(wasm []byte) xdr.ScVal {
	hash := xdr.Hash(sha256.Sum256(wasm))
	if r.host.standIns[hash] == nil {
		r.fail(errTrap, "the sandbox runs no Wasm, and has no stand-in for this code", scval.Bytes(hash[:]))
	}
	r.charge(parseCostPerByte * uint32(len(wasm)))
	if r.get(ledger.CodeKey(hash)) == nil {
		r.put(newCode(wasm, r.draft.Sequence+r.host.minPersistent-1))
	}
	return scval.Bytes(hash[:])
}

// create makes an instance. No stand-in has a constructor.
func (r *run) create(args xdr.CreateContractArgsV2) xdr.ScVal {
	preimage, hash := args.ContractIdPreimage, args.Executable.WasmHash
	if preimage.FromAsset != nil {
		return r.createAsset(*preimage.FromAsset)
	}
	frame := &Call{run: r, matched: map[*authEntry]*authNode{}}
	frame.requireAuth(preimage.FromAddress.Address, xdr.SorobanAuthorizedFunction{
		Type: xdr.SorobanAuthorizedFunctionTypeSorobanAuthorizedFunctionTypeCreateContractV2HostFn, CreateContractV2HostFn: &args,
	})
	id := r.host.contractID(preimage)
	r.requireUnused(id)
	if hash == nil || r.get(ledger.CodeKey(*hash)) == nil || r.host.standIns[*hash] == nil {
		r.fail(errMissingEntry, "Wasm does not exist", scval.Bytes(cmp.Or(hash, &xdr.Hash{})[:]))
	}
	r.put(newInstance(id, args.Executable, nil, r.draft.Sequence+r.host.minPersistent-1))
	r.charge(callCost + wasmCost + createCost + createCostPerByte*uint32(len(r.get(ledger.CodeKey(*hash)).Data.ContractCode.Code)))
	r.logCall(scval.Contract(id), constructor, nil)
	r.log(xdr.ContractEventTypeDiagnostic, &id, scval.Void(), scval.Symbol("fn_return"), scval.Symbol(constructor))
	return scval.Address(scval.Contract(id))
}

func (r *run) requireUnused(id xdr.ContractId) {
	if r.get(ledger.InstanceKey(scval.Contract(id))) != nil {
		r.fail(errEntryExists, "contract already exists", scval.Bytes(id[:]))
	}
}
