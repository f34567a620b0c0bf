package soroban

import (
	"fmt"
	"slices"
	"strings"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
)

// A Contract answers every call to one address. It may run on several
// goroutines at once. A panic traps, as it would in Wasm.
type Contract func(call *Call) xdr.ScVal

// A Call is a contract's view of the host. Methods that fail do not return.
type Call struct {
	Function string
	Args     []xdr.ScVal
	// Self is the contract's own address.
	Self xdr.ScAddress

	run    *run
	caller *Call
	// hostFunction names the host function that Wasm would be in, for diagnostics.
	hostFunction string
	// matched is the node of each authorization entry that this call has used.
	matched map[*authEntry]*authNode
}

// Ledger is the sequence number of the ledger that the call runs in.
func (c *Call) Ledger() uint32 { return c.run.draft.Sequence }

// Timestamp is that ledger's close time, in Unix seconds.
func (c *Call) Timestamp() uint64 { return uint64(c.run.draft.ClosedAt.Unix()) }

// Simulated reports whether this is a simulation. No real contract can tell:
// tests use it to imitate state that changes between simulation and inclusion.
func (c *Call) Simulated() bool { return !c.run.declared }

// Burn uses up instructions, which makes the call cost more.
func (c *Call) Burn(instructions uint32) { c.run.charge(instructions) }

// Invoke calls another contract.
func (c *Call) Invoke(contract xdr.ScAddress, function string, args ...xdr.ScVal) xdr.ScVal {
	c.hostFunction = "call"
	var value xdr.ScVal
	if failure := c.run.catch(func() { value = c.run.call(contract, function, args) }); failure != nil {
		c.run.fail(failure.Cause, "contract call failed", scval.Symbol(function), scval.Vec(args...))
	}
	return value
}

// Emit publishes an event.
func (c *Call) Emit(data xdr.ScVal, topics ...xdr.ScVal) {
	c.run.log(xdr.ContractEventTypeContract, c.Self.ContractId, data, topics...)
}

// Get reads the contract's persistent storage.
func (c *Call) Get(key xdr.ScVal) (xdr.ScVal, bool) {
	c.hostFunction = "has_contract_data"
	if entry := c.run.get(ledger.DataKey(c.Self, key)); entry != nil {
		return entry.Data.ContractData.Val, true
	}
	return scval.Void(), false
}

// Set writes the contract's persistent storage.
func (c *Call) Set(key, value xdr.ScVal) {
	c.hostFunction = "put_contract_data"
	dataKey := ledger.DataKey(c.Self, key)
	liveUntil := c.Ledger() + c.run.host.minPersistent - 1
	if old := c.run.get(dataKey); old != nil {
		liveUntil = old.LiveUntil
	}
	c.run.put(ledger.NewData(dataKey, value, liveUntil))
}

// VerifySignature fails unless an ed25519 key has signed the message.
func (c *Call) VerifySignature(key xdr.Uint256, message, signature []byte) {
	c.hostFunction = "verify_sig_ed25519"
	c.run.verify(key, message, signature)
}

// First returns the first item of a vector, and fails if it is empty.
func (c *Call) First(items []xdr.ScVal) xdr.ScVal {
	if len(items) == 0 {
		c.hostFunction = "vec_front"
		panic(&Failure{Cause: errIndex})
	}
	return items[0]
}

// NetworkID is the hash of the network's passphrase.
func (c *Call) NetworkID() xdr.Hash { return c.run.host.networkID }

// Fail ends the call with the contract's own error number.
func (c *Call) Fail(code uint32) {
	c.hostFunction = "fail_with_error"
	c.run.fail(contractError(code), "failing with contract error", scval.U32(code))
}

// A Failure is why a call trapped.
type Failure struct {
	Cause xdr.ScError
	// log is the diagnostics as they stood when the failure was raised.
	log []xdr.DiagnosticEvent
}

// Headline is the first line of Text.
func (f *Failure) Headline() string { return "HostError: " + scval.Text(scval.Error(f.Cause)) }

// Text is the failure as simulateTransaction reports it.
func (f *Failure) Text() string {
	var text strings.Builder
	text.WriteString(f.Headline() + "\n\nEvent log (newest first):\n")
	for i := range f.log {
		fmt.Fprintf(&text, "   %d: %s\n", i, eventText(f.log[len(f.log)-1-i]))
	}
	return text.String()
}

func eventText(diagnostic xdr.DiagnosticEvent) string {
	event := diagnostic.Event
	label := strings.TrimPrefix(event.Type.String(), "ContractEventType") + " Event"
	if !diagnostic.InSuccessfulContractCall {
		label = "Failed " + label + " (not emitted)"
	}
	text := "[" + label + "] "
	if event.ContractId != nil {
		text += "contract:" + scval.Text(scval.Address(scval.Contract(*event.ContractId))) + ", "
	}
	topics := slices.Clone(event.Body.V0.Topics)
	if event.Type == xdr.ContractEventTypeDiagnostic && topics[0].Equals(scval.Symbol("fn_call")) {
		topics[1] = scval.Address(scval.Contract(xdr.ContractId(*topics[1].Bytes)))
	}
	return text + "topics:" + scval.Text(scval.Vec(topics...)) + ", data:" + scval.Text(event.Body.V0.Data)
}

func contractError(code uint32) xdr.ScError {
	return xdr.ScError{Type: xdr.ScErrorTypeSceContract, ContractCode: new(xdr.Uint32(code))}
}

func hostError(kind xdr.ScErrorType, code xdr.ScErrorCode) xdr.ScError {
	return xdr.ScError{Type: kind, Code: &code}
}

// The host's errors.
var (
	errAuthAction    = hostError(xdr.ScErrorTypeSceAuth, xdr.ScErrorCodeScecInvalidAction)
	errAuthInput     = hostError(xdr.ScErrorTypeSceAuth, xdr.ScErrorCodeScecInvalidInput)
	errAuthReplay    = hostError(xdr.ScErrorTypeSceAuth, xdr.ScErrorCodeScecExistingValue)
	errBudget        = hostError(xdr.ScErrorTypeSceBudget, xdr.ScErrorCodeScecExceededLimit)
	errCrypto        = hostError(xdr.ScErrorTypeSceCrypto, xdr.ScErrorCodeScecInvalidInput)
	errEntryExists   = hostError(xdr.ScErrorTypeSceStorage, xdr.ScErrorCodeScecExistingValue)
	errFootprint     = hostError(xdr.ScErrorTypeSceStorage, xdr.ScErrorCodeScecExceededLimit)
	errMissingEntry  = hostError(xdr.ScErrorTypeSceStorage, xdr.ScErrorCodeScecMissingValue)
	errIndex         = hostError(xdr.ScErrorTypeSceObject, xdr.ScErrorCodeScecIndexBounds)
	errInvalidValue  = hostError(xdr.ScErrorTypeSceValue, xdr.ScErrorCodeScecInvalidInput)
	errNotAllowed    = hostError(xdr.ScErrorTypeSceContext, xdr.ScErrorCodeScecInvalidAction)
	errTrap          = hostError(xdr.ScErrorTypeSceWasmVm, xdr.ScErrorCodeScecInvalidAction)
	errUnexpectedVal = hostError(xdr.ScErrorTypeSceValue, xdr.ScErrorCodeScecUnexpectedType)
)

// fail logs an error and unwinds to the nearest catch, as a trap does.
func (r *run) fail(cause xdr.ScError, message string, details ...xdr.ScVal) {
	panic(r.failure(cause, message, details...))
}

func (r *run) failure(cause xdr.ScError, message string, details ...xdr.ScVal) *Failure {
	data := oneValue(append([]xdr.ScVal{scval.String(message)}, details...))
	r.log(xdr.ContractEventTypeDiagnostic, r.running(), data, scval.Symbol("error"), scval.Error(cause))
	return &Failure{Cause: cause, log: slices.Clone(r.Diagnostics)}
}

// catch runs f, and returns its failure if it traps.
func (r *run) catch(f func()) (failure *Failure) {
	frame := r.frame
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *Failure:
			failure = cause
		default:
			failure = r.failure(errTrap, "VM call trapped: UnreachableCodeReached", scval.String(fmt.Sprint(cause)))
		}
		r.frame = frame
	}()
	f()
	return nil
}

// try is catch, and marks the events that a failed f left as rolled back.
func (r *run) try(f func()) *Failure {
	logged := len(r.Diagnostics)
	failure := r.catch(f)
	for i := logged; failure != nil && i < len(r.Diagnostics); i++ {
		r.Diagnostics[i].InSuccessfulContractCall = false
	}
	return failure
}

func (r *run) call(address xdr.ScAddress, function string, args []xdr.ScVal) xdr.ScVal {
	if address.ContractId == nil {
		r.fail(errUnexpectedVal, "invoked address doesn't belong to a contract")
	}
	if strings.HasPrefix(function, "__") {
		r.fail(errNotAllowed, "can't invoke a reserved function directly", scval.Symbol(function))
	}
	for frame := r.frame; frame != nil; frame = frame.caller {
		if frame.Self.Equals(address) {
			r.fail(errNotAllowed, "Contract re-entry is not allowed")
		}
	}
	r.logCall(address, function, args)
	return r.enter(address, function, args)
}

func (r *run) logCall(address xdr.ScAddress, function string, args []xdr.ScVal) {
	r.log(xdr.ContractEventTypeDiagnostic, r.running(), oneValue(args),
		scval.Symbol("fn_call"), scval.Bytes(address.ContractId[:]), scval.Symbol(function))
}

func (r *run) enter(address xdr.ScAddress, function string, args []xdr.ScVal) xdr.ScVal {
	contract := r.load(address)
	if contract == nil {
		r.fail(errMissingEntry, "trying to get non-existing value for contract instance")
	}
	r.charge(callCost)
	var value xdr.ScVal
	call := &Call{Function: function, Args: args, Self: address, run: r, caller: r.frame, matched: map[*authEntry]*authNode{}}
	failure := r.try(func() {
		r.frame = call
		if failure := r.catch(func() { value = contract(call) }); failure != nil {
			panic(call.escalate(failure))
		}
	})
	if failure != nil {
		panic(failure)
	}
	r.log(xdr.ContractEventTypeDiagnostic, address.ContractId, value, scval.Symbol("fn_return"), scval.Symbol(function))
	return value
}

// escalate adds what the host logs when a failure traps a Wasm contract.
func (c *Call) escalate(failure *Failure) *Failure {
	if c.run.host.Asset(*c.Self.ContractId) != nil {
		return failure
	}
	if c.hostFunction != "" && failure.Cause != errTrap {
		failure = c.run.failure(failure.Cause, "escalating error to VM trap from failed host function call: "+c.hostFunction)
	}
	c.run.log(xdr.ContractEventTypeDiagnostic, c.Self.ContractId,
		scval.Vec(scval.String("VM call trapped with HostError"), scval.Symbol(c.Function), scval.Error(failure.Cause)), scval.Symbol("log"))
	return failure
}

// load reads a contract's instance and code. It returns nil if there is none.
func (r *run) load(address xdr.ScAddress) Contract {
	instance := r.get(ledger.InstanceKey(address))
	if instance == nil {
		return nil
	}
	if hash := instance.Data.ContractData.Val.Instance.Executable.WasmHash; hash != nil {
		r.get(ledger.CodeKey(*hash))
		r.charge(wasmCost)
		if standIn := r.host.standIns[*hash]; standIn != nil {
			return standIn
		}
	}
	return r.host.contracts[*address.ContractId]
}

func (r *run) running() *xdr.ContractId {
	if r.frame == nil {
		return nil
	}
	return r.frame.Self.ContractId
}

func (r *run) log(kind xdr.ContractEventType, contract *xdr.ContractId, data xdr.ScVal, topics ...xdr.ScVal) {
	r.Diagnostics = append(r.Diagnostics, xdr.DiagnosticEvent{InSuccessfulContractCall: true, Event: NewEvent(kind, contract, data, topics...)})
}

// NewEvent assembles an event.
func NewEvent(kind xdr.ContractEventType, contract *xdr.ContractId, data xdr.ScVal, topics ...xdr.ScVal) xdr.ContractEvent {
	return xdr.ContractEvent{
		ContractId: contract, Type: kind, Body: xdr.ContractEventBody{V0: &xdr.ContractEventV0{Topics: topics, Data: data}},
	}
}

// oneValue packs values as diagnostics do: a lone one is not put in a list.
func oneValue(values []xdr.ScVal) xdr.ScVal {
	switch len(values) {
	case 0:
		return scval.Void()
	case 1:
		return values[0]
	default:
		return scval.Vec(values...)
	}
}
