// Package soroban imitates the Soroban host: authorization, footprints, fees,
// diagnostics and the asset contract. Other contracts are Go functions.
//
// It shares no code with Souk's own signing and verification, so that a
// mistake there cannot hide behind the same mistake here. test/oracle compares
// it with the real host.
package soroban

import (
	"crypto/sha256"
	"slices"

	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
)

// Lifetimes, in ledgers.
const (
	day         = 17_280
	maxLifetime = 180 * day
)

// A Host runs one network's contracts. Deploying must not overlap any other use.
type Host struct {
	// RentPerKB is what a KB costs for one rent period.
	RentPerKB int64

	passphrase                  string
	networkID                   xdr.Hash
	minTemporary, minPersistent uint32
	contracts                   map[xdr.ContractId]Contract
	assets                      map[xdr.ContractId]*xdr.Asset
}

// NewHost returns a host with pubnet's settings for pubnet's passphrase, and testnet's for any other.
func NewHost(passphrase string) *Host {
	h := &Host{
		RentPerKB:     minRentPerKB,
		passphrase:    passphrase,
		networkID:     network.ID(passphrase),
		minTemporary:  720,
		minPersistent: 7 * day,
		contracts:     map[xdr.ContractId]Contract{},
		assets:        map[xdr.ContractId]*xdr.Asset{},
	}
	if passphrase == network.PublicNetworkPassphrase {
		h.minTemporary, h.minPersistent = day, 120*day
	}
	return h
}

// ArchivalSettings are the lifetimes and rents that the host applies.
func (h *Host) ArchivalSettings() *xdr.StateArchivalSettings {
	return &xdr.StateArchivalSettings{
		MaxEntryTtl: maxLifetime, MinTemporaryTtl: xdr.Uint32(h.minTemporary), MinPersistentTtl: xdr.Uint32(h.minPersistent),
		PersistentRentRateDenominator: persistentRentPeriod, TempRentRateDenominator: temporaryRentPeriod,
	}
}

// Deploy installs a Go function as a contract. On the ledger it looks like
// Wasm, with the given bytes as its code and storage in its instance.
func (h *Host) Deploy(draft *ledger.Draft, id xdr.ContractId, contract Contract, code []byte, storage ...xdr.ScMapEntry) {
	hash := xdr.Hash(sha256.Sum256(code))
	entry := ledger.NewEntry(xdr.LedgerEntryData{
		Type: xdr.LedgerEntryTypeContractCode, ContractCode: &xdr.ContractCodeEntry{Hash: hash, Code: code},
	})
	entry.LiveUntil = draft.Sequence + maxLifetime - 1
	draft.Put(entry)
	draft.Put(newInstance(id, xdr.ContractExecutable{Type: xdr.ContractExecutableTypeContractExecutableWasm, WasmHash: &hash}, storage, entry.LiveUntil))
	h.contracts[id] = contract
}

func newInstance(id xdr.ContractId, executable xdr.ContractExecutable, storage xdr.ScMap, liveUntil uint32) *ledger.Entry {
	instance := &xdr.ScContractInstance{Executable: executable}
	if len(storage) > 0 {
		instance.Storage = &storage
	}
	value := xdr.ScVal{Type: xdr.ScValTypeScvContractInstance, Instance: instance}
	return ledger.NewData(ledger.InstanceKey(scval.Contract(id)), value, liveUntil)
}

// AuthMode says what a simulation does when a contract requires authorization.
type AuthMode int

// The modes of simulateTransaction.
const (
	Enforce AuthMode = iota
	Record
	RecordNonRoot
)

// An Invocation is a contract call with its source account and authorization entries.
type Invocation struct {
	Call   xdr.InvokeContractArgs
	Auth   []xdr.SorobanAuthorizationEntry
	Source xdr.AccountId
	Mode   AuthMode
	// RecordV2 makes recording return ADDRESS_V2 credentials.
	RecordV2 bool
	// Deploy, in place of a call, creates this asset's contract.
	Deploy *xdr.Asset
}

// NewInvocation reports false for an operation that needs Wasm.
func NewInvocation(op *xdr.InvokeHostFunctionOp, source xdr.AccountId) (Invocation, bool) {
	invocation := Invocation{Auth: op.Auth, Source: source}
	var preimage xdr.ContractIdPreimage
	switch function := op.HostFunction; {
	case function.InvokeContract != nil:
		invocation.Call = *function.InvokeContract
		return invocation, true
	case function.CreateContract != nil:
		preimage = function.CreateContract.ContractIdPreimage
	case function.CreateContractV2 != nil:
		preimage = function.CreateContractV2.ContractIdPreimage
	}
	invocation.Deploy = preimage.FromAsset
	return invocation, invocation.Deploy != nil
}

func (i Invocation) operation(auth []xdr.SorobanAuthorizationEntry) xdr.Operation {
	if i.Deploy != nil {
		return Deployment(*i.Deploy)
	}
	return Operation(i.Call, auth...)
}

// An Outcome is what a call did.
type Outcome struct {
	// Failure is nil when the call succeeded.
	Failure *Failure
	Value   xdr.ScVal
	// Diagnostics holds the contracts' events too, in order.
	Diagnostics []xdr.DiagnosticEvent
}

// Events returns the events that contracts emitted and that were not rolled back.
func (o *Outcome) Events() []xdr.ContractEvent {
	var events []xdr.ContractEvent
	for _, diagnostic := range o.Diagnostics {
		if diagnostic.InSuccessfulContractCall && diagnostic.Event.Type == xdr.ContractEventTypeContract {
			events = append(events, diagnostic.Event)
		}
	}
	return events
}

// A Simulation is an outcome with what a transaction needs to repeat it.
type Simulation struct {
	Outcome
	Auth    []xdr.SorobanAuthorizationEntry
	Data    xdr.SorobanTransactionData
	Changes []ledger.Change
}

// Simulate runs a call as of the given ledger, and records its footprint and cost.
func (h *Host) Simulate(state ledger.Reader, sequence uint32, invocation Invocation) *Simulation {
	r := h.newRun(ledger.NewDraft(extendedAccounts{state}, sequence), invocation)
	r.execute()
	simulation := &Simulation{Outcome: r.Outcome}
	if r.Failure != nil {
		return simulation
	}
	for _, entry := range r.auth {
		simulation.Auth = append(simulation.Auth, entry.SorobanAuthorizationEntry)
	}
	simulation.Data = r.estimate(simulation.Auth)
	simulation.Changes = slices.DeleteFunc(r.draft.Changes, func(c ledger.Change) bool { return !r.footprint[c.ID].writable })
	for i, change := range simulation.Changes {
		simulation.Changes[i].Before = r.footprint[change.ID].found
	}
	return simulation
}

// extendedAccounts simulates accounts at the size that they reach with their first transaction.
type extendedAccounts struct{ ledger.Reader }

func (r extendedAccounts) Get(id ledger.ID) *ledger.Entry {
	entry := r.Reader.Get(id)
	if entry != nil && entry.Data.Account != nil {
		entry = entry.Clone()
		entry.Extend()
	}
	return entry
}

// An Application is the outcome of applying a call on chain.
type Application struct {
	Outcome
	Code xdr.InvokeHostFunctionResultCode
	// RefundableFee includes RentFee. Both are zero after a failure.
	RefundableFee, RentFee int64
}

// Apply runs a call within what its transaction declared. After a failure the draft must be thrown away.
func (h *Host) Apply(draft *ledger.Draft, invocation Invocation, data *xdr.SorobanTransactionData, refundable int64) *Application {
	r := h.newRun(draft, invocation)
	code := r.apply(data, refundable)
	application := &Application{Outcome: r.Outcome, Code: code}
	if code == xdr.InvokeHostFunctionResultCodeInvokeHostFunctionSuccess {
		application.RentFee = r.rentFee()
		application.RefundableFee = application.RentFee + r.eventsFee()
		r.writeBack(data.Resources.Footprint.ReadWrite)
		if asset := invocation.Deploy; asset != nil {
			h.registerAsset(h.AssetContract(*asset), *asset)
		}
	}
	return application
}

func (r *run) apply(data *xdr.SorobanTransactionData, refundable int64) xdr.InvokeHostFunctionResultCode {
	if !r.declare(data) {
		return xdr.InvokeHostFunctionResultCodeInvokeHostFunctionEntryArchived
	}
	if read, _ := r.bytesUsed(); read > data.Resources.DiskReadBytes {
		r.logOverLimit("operation byte-read resources exceeds amount specified", uint64(read), uint64(data.Resources.DiskReadBytes))
		return xdr.InvokeHostFunctionResultCodeInvokeHostFunctionResourceLimitExceeded
	}
	r.execute()
	_, written := r.bytesUsed()
	switch {
	case r.instructions > r.instructionLimit:
		r.logOverLimit("operation instructions exceeds amount specified", uint64(r.instructions), uint64(r.instructionLimit))
		return xdr.InvokeHostFunctionResultCodeInvokeHostFunctionResourceLimitExceeded
	case r.Failure == nil && written > data.Resources.WriteBytes:
		r.logOverLimit("operation byte-write resources exceeds amount specified", uint64(written), uint64(data.Resources.WriteBytes))
		return xdr.InvokeHostFunctionResultCodeInvokeHostFunctionResourceLimitExceeded
	case r.Failure != nil:
		return xdr.InvokeHostFunctionResultCodeInvokeHostFunctionTrapped
	case r.rentFee()+r.eventsFee() > refundable:
		r.logShortfall(refundable)
		return xdr.InvokeHostFunctionResultCodeInvokeHostFunctionInsufficientRefundableFee
	default:
		return xdr.InvokeHostFunctionResultCodeInvokeHostFunctionSuccess
	}
}

// logShortfall adds core's own diagnostic for a refundable fee that is too small.
func (r *run) logShortfall(refundable int64) {
	what, needed := "ledger storage rent", r.rentFee()
	if needed <= refundable {
		what, needed, refundable = "events fee after paying for ledger storage rent", r.eventsFee(), refundable-needed
	}
	r.logOverLimit("refundable resource fee was not sufficient to cover the "+what+": {} > {}", uint64(needed), uint64(refundable))
}

// logOverLimit adds the diagnostic with which core, not the host, reports that a call needed more than it declared.
func (r *run) logOverLimit(message string, needed, limit uint64) {
	r.Diagnostics = append(r.Diagnostics, xdr.DiagnosticEvent{Event: NewEvent(xdr.ContractEventTypeDiagnostic, nil,
		scval.Vec(scval.String(message), scval.U64(needed), scval.U64(limit)), scval.Symbol("error"), scval.Error(errBudget))})
}

// A run is one invocation in progress.
type run struct {
	Outcome
	host       *Host
	invocation Invocation
	draft      *ledger.Draft
	footprint  map[ledger.ID]*access
	// declared is set on chain, where the footprint is fixed beforehand.
	declared                       bool
	instructions, instructionLimit uint32
	auth                           []*authEntry
	usedAuth                       map[*authNode]bool
	frame                          *Call
}

func (h *Host) newRun(draft *ledger.Draft, invocation Invocation) *run {
	r := &run{host: h, invocation: invocation, draft: draft, footprint: map[ledger.ID]*access{}, usedAuth: map[*authNode]bool{}, instructionLimit: MaxInstructions}
	for _, entry := range invocation.Auth {
		r.auth = append(r.auth, newAuthEntry(entry, invocation.Source))
	}
	return r
}

func (r *run) execute() {
	call := r.invocation.Call
	r.Failure = r.try(func() {
		if asset := r.invocation.Deploy; asset != nil {
			r.Value = r.createAsset(*asset)
		} else {
			r.Value = r.call(call.ContractAddress, string(call.FunctionName), call.Args)
		}
	})
}
