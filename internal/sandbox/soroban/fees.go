package soroban

import (
	"maps"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
)

// MaxInstructions is the most that one transaction may use.
const MaxInstructions = 400_000_000

// Instructions are not metered but estimated, from what the real host spends on a transfer.
const (
	callCost      = 190_000
	accessCost    = 8_000
	signatureCost = 450_000
	wasmCost      = 100_000
)

// Prices in stroops, the same on testnet and pubnet in July 2026.
const (
	feePer10kInstructions = 7
	feePerDiskRead        = 1563
	feePerWrite           = 2500
	feePerDiskReadKB      = 447
	feePerWriteKB         = 875
	feePerTransactionKB   = 406
	feePerHistoryKB       = 4059
	feePerEventsKB        = 5000
	minRentPerKB          = 1000

	// A KB's rent is paid once for this many ledgers.
	persistentRentPeriod = 1215
	temporaryRentPeriod  = 2430
)

// Sizes in bytes that the host assumes.
const (
	resultSize                        = 300
	ttlEntrySize                      = 48
	moduleMemory, moduleMemoryPerByte = 17_564, 30
	// envelopeOverhead is the largest envelope, signatures and all, less its call and footprint.
	envelopeOverhead = 1860
)

func (r *run) charge(instructions uint32) {
	r.instructions = min(r.instructions+min(instructions, MaxInstructions), MaxInstructions+1)
	if r.instructions > r.instructionLimit {
		r.fail(errBudget, "operation instructions exceeds amount specified")
	}
}

func ceilDiv(a, b int64) int64 { return (a + b - 1) / b }

func perKB[Size uint32 | xdr.Uint32 | int](size Size, price int64) int64 {
	return ceilDiv(int64(size)*price, 1024)
}

// DiskReads counts the entries that a transaction reads from disk.
func DiskReads(op xdr.OperationType, data *xdr.SorobanTransactionData) int {
	if op == xdr.OperationTypeRestoreFootprint {
		return len(data.Resources.Footprint.ReadWrite)
	}
	reads := len(restoredIndexes(data))
	for _, key := range slices.Concat(data.Resources.Footprint.ReadOnly, data.Resources.Footprint.ReadWrite) {
		if isClassic(key) {
			reads++
		}
	}
	return reads
}

// NonRefundableFee is the price of what a transaction of the given size declares.
func NonRefundableFee(op xdr.OperationType, data *xdr.SorobanTransactionData, size int) int64 {
	resources := &data.Resources
	return ceilDiv(int64(resources.Instructions)*feePer10kInstructions, 10_000) +
		int64(DiskReads(op, data))*feePerDiskRead +
		int64(len(resources.Footprint.ReadWrite))*feePerWrite +
		perKB(resources.DiskReadBytes, feePerDiskReadKB) +
		perKB(resources.WriteBytes, feePerWriteKB) +
		perKB(size+resultSize, feePerHistoryKB) +
		perKB(size, feePerTransactionKB)
}

func (r *run) eventsFee() int64 {
	if r.invocation.Operation.InvokeHostFunctionOp == nil {
		return 0
	}
	size := len(ledger.Encode(&r.Value))
	for _, event := range r.Events() {
		size += len(ledger.Encode(&event))
	}
	return perKB(size, feePerEventsKB)
}

// rentFee is the price of the lifetime and the bytes that the call added to contract entries.
func (r *run) rentFee() int64 {
	var fee, extended int64
	for _, change := range r.draft.Changes {
		after := change.After
		if after == nil || after.LiveUntil == 0 {
			continue
		}
		period := int64(persistentRentPeriod)
		if after.Temporary() {
			period = temporaryRentPeriod
		}
		rent := func(size, ledgers uint32) int64 {
			return ceilDiv(int64(size)*r.host.RentPerKB*int64(ledgers), 1024*period)
		}
		size, paidUntil := rentSize(after), r.draft.Sequence-1
		if before := r.footprint[change.ID].found; before != nil {
			paidUntil = before.LiveUntil
			fee += rent(size-min(size, rentSize(before)), paidUntil-r.draft.Sequence+1)
		}
		if after.LiveUntil > paidUntil {
			fee += rent(size, after.LiveUntil-paidUntil)
			extended++
		}
	}
	return fee + extended*feePerWrite + perKB(int(extended)*ttlEntrySize, feePerWriteKB)
}

// rentSize is what an entry pays rent on. Code pays a third of the rate, but also for the memory
// of its parsed module, which is estimated from its length.
func rentSize(entry *ledger.Entry) uint32 {
	if code := entry.Data.ContractCode; code != nil {
		return (entry.Size() + moduleMemory + moduleMemoryPerByte*uint32(len(code.Code))) / 3
	}
	return entry.Size()
}

func (r *run) bytesUsed() (read, written xdr.Uint32) {
	for id, a := range r.footprint {
		switch {
		case isClassic(a.key):
			read += xdr.Uint32(a.found.Size())
		case a.restored:
			read += xdr.Uint32(r.draft.Get(id).Size())
		}
		if a.writable {
			written += xdr.Uint32(r.draft.Get(id).Size())
		}
	}
	return read, written
}

// estimate declares what a simulated call used, with the margins that stellar-rpc adds.
func (r *run) estimate(auth []xdr.SorobanAuthorizationEntry) xdr.SorobanTransactionData {
	op := r.invocation.Operation
	if invoke := op.InvokeHostFunctionOp; invoke != nil {
		op = HostOperation(invoke.HostFunction, auth...).Body
	}
	var data xdr.SorobanTransactionData
	resources, footprint := &data.Resources, &data.Resources.Footprint
	var restored []xdr.Uint32
	for _, a := range slices.SortedFunc(maps.Values(r.footprint), func(a, b *access) int { return compareKeys(a.key, b.key) }) {
		if a.restored && op.InvokeHostFunctionOp != nil {
			restored = append(restored, xdr.Uint32(len(footprint.ReadWrite)))
		}
		if a.writable {
			footprint.ReadWrite = append(footprint.ReadWrite, a.key)
		} else {
			footprint.ReadOnly = append(footprint.ReadOnly, a.key)
		}
	}
	data.Ext = xdr.SorobanTransactionDataExt{V: 1, ResourceExt: &xdr.SorobanResourcesExtV0{ArchivedSorobanEntries: restored}}
	resources.Instructions = xdr.Uint32(pad(int64(r.instructions), 1.04, 50_000))
	resources.DiskReadBytes, resources.WriteBytes = r.bytesUsed()

	size := envelopeOverhead + len(ledger.Encode(&xdr.Operation{Body: op})) + len(ledger.Encode(&data))
	if restored == nil {
		data.Ext = xdr.SorobanTransactionDataExt{}
	}
	// A simulation prices every operation as a call, so only its margins pay for the reads that core charges a restoration.
	data.ResourceFee = xdr.Int64(NonRefundableFee(xdr.OperationTypeInvokeHostFunction, &data, int(pad(int64(size), 1.1, 500))) + pad(r.eventsFee()+r.rentFee(), 1.15, 0))
	return data
}

func pad(value int64, factor float64, atLeast int64) int64 {
	if value == 0 {
		return 0
	}
	return max(value+atLeast, int64(float64(value)*factor))
}
