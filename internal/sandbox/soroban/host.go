// Package soroban imitates the Soroban host: authorization, footprints, fees,
// diagnostics and the asset contract. Other contracts are Go functions.
//
// It shares no code with Souk's own signing and verification, so that a
// mistake there cannot hide behind the same mistake here. test/oracle compares
// it with the real host.
package soroban

import (
	"slices"
	"time"

	"github.com/stellar/go-stellar-sdk/network"
	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
)

// day is in ledgers, as all lifetimes are.
const day = 17_280

// MaxLifetime is the longest that an entry can live.
const MaxLifetime = 180 * day

// A Host runs one network's contracts. Deploying must not overlap any other use.
type Host struct {
	// RentPerKB is what a KB costs for one rent period.
	RentPerKB int64

	passphrase                  string
	networkID                   xdr.Hash
	minTemporary, minPersistent uint32
	contracts                   map[xdr.ContractId]Contract
	assets                      map[xdr.ContractId]*xdr.Asset
	standIns                    map[xdr.Hash]Contract
}

// NewHost returns a host with pubnet's settings for pubnet's passphrase, and testnet's for any other.
// It takes uploads only of Wasm that has a stand-in, by its hash.
func NewHost(passphrase string, standIns map[xdr.Hash]Contract) *Host {
	h := &Host{
		standIns:      standIns,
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
		MaxEntryTtl: MaxLifetime, MinTemporaryTtl: xdr.Uint32(h.minTemporary), MinPersistentTtl: xdr.Uint32(h.minPersistent),
		PersistentRentRateDenominator: persistentRentPeriod, TempRentRateDenominator: temporaryRentPeriod,
	}
}

// AuthMode says what a simulation does when a contract requires authorization.
type AuthMode int

// The modes of simulateTransaction.
const (
	Enforce AuthMode = iota
	Record
	RecordNonRoot
)

// An Invocation is a Soroban operation with its source account.
type Invocation struct {
	// Operation runs a host function, extends lifetimes or restores entries.
	Operation xdr.OperationBody
	Source    xdr.AccountId
	// Footprint names the entries to extend or restore.
	Footprint xdr.LedgerFootprint
	Mode      AuthMode
	// RecordV2 makes recording return ADDRESS_V2 credentials.
	RecordV2 bool
}

// Runs reports whether an operation is the host's to run.
func Runs(op xdr.Operation) bool {
	return op.Body.InvokeHostFunctionOp != nil || op.Body.ExtendFootprintTtlOp != nil || op.Body.RestoreFootprintOp != nil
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
	// Invoked is false after extending or restoring, which have no value, entries or changes to report.
	Invoked bool
	Auth    []xdr.SorobanAuthorizationEntry
	Data    xdr.SorobanTransactionData
	Changes []ledger.Change
}

// Simulate runs a call as of the given ledger, and records its footprint and cost.
func (h *Host) Simulate(state ledger.Reader, sequence uint32, closedAt time.Time, invocation Invocation) *Simulation {
	draft := ledger.NewDraft(extendedAccounts{state}, sequence)
	draft.ClosedAt = closedAt
	r := h.newRun(draft, invocation)
	r.execute()
	simulation := &Simulation{Outcome: r.Outcome, Invoked: invocation.Operation.InvokeHostFunctionOp != nil}
	if r.Failure != nil {
		return simulation
	}
	for _, entry := range r.auth {
		simulation.Auth = append(simulation.Auth, entry.SorobanAuthorizationEntry)
	}
	simulation.Data = r.estimate(simulation.Auth)
	if !simulation.Invoked {
		return simulation
	}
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
	invocation.Footprint = data.Resources.Footprint
	r := h.newRun(draft, invocation)
	code := r.apply(data, refundable)
	application := &Application{Outcome: r.Outcome, Code: code}
	if code == xdr.InvokeHostFunctionResultCodeInvokeHostFunctionSuccess {
		application.RentFee = r.rentFee()
		application.RefundableFee = application.RentFee + r.eventsFee()
		if invocation.Operation.InvokeHostFunctionOp != nil {
			r.writeBack(data.Resources.Footprint.ReadWrite)
		}
		if r.createdAsset != nil {
			h.registerAsset(h.AssetContract(*r.createdAsset), *r.createdAsset)
		}
	}
	return application
}

func (r *run) apply(data *xdr.SorobanTransactionData, refundable int64) xdr.InvokeHostFunctionResultCode {
	if !r.declare(data) {
		return xdr.InvokeHostFunctionResultCodeInvokeHostFunctionEntryArchived
	}
	if r.invocation.Operation.RestoreFootprintOp != nil {
		r.restoreFootprint() // What it reads is known only now.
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
	createdAsset                   *xdr.Asset
}

func (h *Host) newRun(draft *ledger.Draft, invocation Invocation) *run {
	r := &run{host: h, invocation: invocation, draft: draft, footprint: map[ledger.ID]*access{}, usedAuth: map[*authNode]bool{}, instructionLimit: MaxInstructions}
	if invoke := invocation.Operation.InvokeHostFunctionOp; invoke != nil {
		for _, entry := range invoke.Auth {
			r.auth = append(r.auth, newAuthEntry(entry, invocation.Source))
		}
	}
	return r
}

func (r *run) execute() {
	r.Value = scval.Void()
	r.Failure = r.try(func() {
		switch op := r.invocation.Operation; {
		case op.InvokeHostFunctionOp != nil:
			r.Value = r.invoke(op.InvokeHostFunctionOp.HostFunction)
		case op.ExtendFootprintTtlOp != nil:
			r.extendFootprint(uint32(op.ExtendFootprintTtlOp.ExtendTo))
		default:
			r.restoreFootprint()
		}
	})
}

func (r *run) invoke(function xdr.HostFunction) xdr.ScVal {
	switch {
	case function.InvokeContract != nil:
		call := function.InvokeContract
		return r.call(call.ContractAddress, string(call.FunctionName), call.Args)
	case function.Wasm != nil:
		return r.upload(*function.Wasm)
	case function.CreateContract != nil:
		return r.create(xdr.CreateContractArgsV2{ContractIdPreimage: function.CreateContract.ContractIdPreimage, Executable: function.CreateContract.Executable})
	default:
		return r.create(*function.CreateContractV2)
	}
}
