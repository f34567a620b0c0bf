package soroban

import (
	"cmp"
	"slices"

	"github.com/stellar/go-stellar-sdk/xdr"

	"github.com/souk402/souk/internal/sandbox/ledger"
	"github.com/souk402/souk/internal/sandbox/scval"
)

// An access is one key of the footprint.
type access struct {
	key xdr.LedgerKey
	// found is the live entry that the call started from, if there was one.
	found              *ledger.Entry
	writable, restored bool
}

// isClassic reports whether a key's entry is read from disk. Contract entries are kept in memory.
func isClassic(key xdr.LedgerKey) bool { return key.ContractData == nil && key.ContractCode == nil }

// compareKeys orders keys as the host does. That is the order of their XDR, but for the names that
// tokens put first in a key: XDR has their length before their letters.
func compareKeys(a, b xdr.LedgerKey) int {
	if x, y := a.ContractData, b.ContractData; x != nil && y != nil && x.Contract.Equals(y.Contract) {
		first, _ := scval.Items(x.Key)
		second, _ := scval.Items(y.Key)
		if len(first) > 0 && len(second) > 0 && first[0].Sym != nil && second[0].Sym != nil && *first[0].Sym != *second[0].Sym {
			return cmp.Compare(*first[0].Sym, *second[0].Sym)
		}
	}
	return cmp.Compare(ledger.IDOf(a), ledger.IDOf(b))
}

// addToFootprint adds a key to the footprint, and brings its entry back from the archive if need be.
func (r *run) addToFootprint(id ledger.ID, key xdr.LedgerKey) *access {
	a := &access{key: key, found: r.draft.Get(id)}
	r.footprint[id] = a
	if entry := a.found; entry != nil && entry.Expired(r.draft.Sequence) {
		a.found = nil
		if !entry.Temporary() {
			a.writable, a.restored = true, true
			r.draft.Set(id, entry.WithLifetime(r.draft.Sequence+r.host.minPersistent-1))
		}
	}
	return a
}

// declare fixes the footprint. It reports false if an entry is archived and not marked for restoring.
func (r *run) declare(data *xdr.SorobanTransactionData) bool {
	r.declared, r.instructionLimit = true, uint32(data.Resources.Instructions)
	if r.invocation.Operation.InvokeHostFunctionOp == nil {
		return true
	}
	for _, key := range data.Resources.Footprint.ReadOnly {
		if r.addToFootprint(ledger.IDOf(key), key).restored {
			return false
		}
	}
	for i, key := range data.Resources.Footprint.ReadWrite {
		a := r.addToFootprint(ledger.IDOf(key), key)
		a.writable = true
		if a.restored && !slices.Contains(restoredIndexes(data), xdr.Uint32(i)) {
			return false
		}
	}
	return true
}

func restoredIndexes(data *xdr.SorobanTransactionData) []xdr.Uint32 {
	if data.Ext.ResourceExt == nil {
		return nil
	}
	return data.Ext.ResourceExt.ArchivedSorobanEntries
}

// touch records an access in a simulation, and checks it against the declared footprint on chain.
func (r *run) touch(key xdr.LedgerKey, write bool) ledger.ID {
	r.charge(accessCost)
	id := ledger.IDOf(key)
	a := r.footprint[id]
	if r.declared && (a == nil || write && !a.writable) {
		r.fail(errFootprint, "trying to access an entry outside of the footprint", scval.String(ledger.Base64(&key)))
	}
	if a == nil {
		a = r.addToFootprint(id, key)
	}
	a.writable = a.writable || write
	return id
}

func (r *run) get(key xdr.LedgerKey) *ledger.Entry {
	if entry := r.draft.Get(r.touch(key, false)); entry != nil && !entry.Expired(r.draft.Sequence) {
		return entry
	}
	return nil
}

func (r *run) put(entry *ledger.Entry) {
	r.touch(entry.Key(), true)
	r.draft.Put(entry)
}

// writeBack writes every live entry of a read-write footprint, changed or not, as core does.
func (r *run) writeBack(keys []xdr.LedgerKey) {
	for _, key := range keys {
		entry := r.draft.Get(ledger.IDOf(key))
		if entry != nil && !entry.Expired(r.draft.Sequence) {
			r.draft.Put(entry.WithLifetime(entry.LiveUntil))
		}
	}
}

// extendLifetime gives an entry the full lifetime again, once a day of it has been used.
func (r *run) extendLifetime(key xdr.LedgerKey, lifetime uint32) {
	if entry := r.get(key); entry.LiveUntil-r.draft.Sequence <= lifetime-day {
		r.draft.Set(ledger.IDOf(key), entry.WithLifetime(r.draft.Sequence+lifetime))
	}
}

// extendFootprint is the ExtendFootprintTTL operation. Core passes over an archived entry, which a simulation refuses.
func (r *run) extendFootprint(extendTo uint32) {
	liveUntil := r.draft.Sequence + extendTo
	for _, key := range r.invocation.Footprint.ReadOnly {
		id := ledger.IDOf(key)
		switch entry := r.draft.Get(id); {
		case entry == nil, entry.LiveUntil >= liveUntil, entry.Expired(r.draft.Sequence) && r.declared:
		case entry.LiveUntil == 0, entry.Expired(r.draft.Sequence):
			r.fail(errMissingEntry, "only a live contract entry can be extended")
		default:
			r.addToFootprint(id, key)
			r.draft.Set(id, entry.WithLifetime(liveUntil))
		}
	}
}

// restoreFootprint is the RestoreFootprint operation. Core passes over a missing entry, which a simulation refuses.
func (r *run) restoreFootprint() {
	for _, key := range r.invocation.Footprint.ReadWrite {
		id := ledger.IDOf(key)
		switch entry := r.draft.Get(id); {
		case entry == nil && r.declared:
		case entry == nil, entry.LiveUntil == 0, entry.Temporary():
			r.fail(errMissingEntry, "only a persistent contract entry can be restored")
		case entry.Expired(r.draft.Sequence):
			r.addToFootprint(id, key)
		}
	}
}

func (r *run) account(id xdr.AccountId) *xdr.AccountEntry {
	entry := r.get(ledger.AccountKey(id))
	if entry == nil {
		r.fail(errMissingEntry, "trying to get non-existing value for account")
	}
	return entry.Data.Account
}
