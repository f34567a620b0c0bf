// Package ledger holds the sandbox's ledger entries, and drafts of changes to them.
package ledger

import (
	"encoding"
	"encoding/base64"
	"slices"
	"time"

	"github.com/stellar/go-stellar-sdk/xdr"
)

// An Entry is a ledger entry. Once stored it is never changed, only replaced.
type Entry struct {
	xdr.LedgerEntry
	// LiveUntil is the last ledger of a contract entry's life. Classic entries have none.
	LiveUntil uint32
}

// NewEntry wraps an entry's data.
func NewEntry(data xdr.LedgerEntryData) *Entry {
	return &Entry{LedgerEntry: xdr.LedgerEntry{Data: data}}
}

// Key is the key that the entry is stored under.
func (e *Entry) Key() xdr.LedgerKey { return Must(e.LedgerKey()) }

// Expired reports whether a contract entry's life ended before the given ledger.
func (e *Entry) Expired(sequence uint32) bool { return e.LiveUntil != 0 && e.LiveUntil < sequence }

// WithLifetime returns an entry with the same data that lives until the given ledger.
func (e *Entry) WithLifetime(liveUntil uint32) *Entry { return &Entry{e.LedgerEntry, liveUntil} }

// Temporary reports whether the entry vanishes, rather than is archived, when it expires.
func (e *Entry) Temporary() bool {
	return e.Data.ContractData != nil && e.Data.ContractData.Durability == xdr.ContractDataDurabilityTemporary
}

// Size is the entry's length in XDR, which fees are charged on. An absent entry has none.
func (e *Entry) Size() uint32 {
	if e == nil {
		return 0
	}
	return uint32(len(Encode(&e.LedgerEntry)))
}

// Must panics on an error. It is for values that were decoded or built in the sandbox, and so are well formed.
func Must[Value any](value Value, err error) Value {
	if err != nil {
		panic(err)
	}
	return value
}

// Encode returns the XDR of a well-formed value.
func Encode(value encoding.BinaryMarshaler) []byte { return Must(value.MarshalBinary()) }

// Decode is the inverse of Encode.
func Decode[Value any](raw []byte) (value Value) {
	err := xdr.SafeUnmarshal(raw, &value)
	return Must(value, err)
}

// Base64 is Encode as the RPC writes it.
func Base64(value encoding.BinaryMarshaler) string {
	return base64.StdEncoding.EncodeToString(Encode(value))
}

// An ID is a ledger key's XDR, which unlike the key can index a map.
type ID string

// IDOf encodes a key.
func IDOf(key xdr.LedgerKey) ID { return ID(Encode(&key)) }

// A Reader is the ledger at one moment.
type Reader interface {
	// Get returns nil when there is no such entry.
	Get(id ID) *Entry
}

// State is a set of entries.
type State map[ID]*Entry

// Get implements Reader.
func (s State) Get(id ID) *Entry { return s[id] }

// A Change is an entry before and after a draft. Nil means absent.
type Change struct {
	ID            ID
	Before, After *Entry
}

// A Draft collects writes on top of a Reader, to be committed or thrown away.
type Draft struct {
	// Sequence is the ledger that the writes belong to.
	Sequence uint32
	// ClosedAt is that ledger's time, in a draft that contracts run on.
	ClosedAt time.Time
	// Changes is in order of first write.
	Changes []Change

	base  Reader
	index map[ID]int
}

// NewDraft starts an empty draft.
func NewDraft(base Reader, sequence uint32) *Draft {
	return &Draft{Sequence: sequence, base: base, index: map[ID]int{}}
}

// Get implements Reader.
func (d *Draft) Get(id ID) *Entry {
	if i, ok := d.index[id]; ok {
		return d.Changes[i].After
	}
	return d.base.Get(id)
}

// Set stores an entry as it is, or deletes it when given nil.
func (d *Draft) Set(id ID, entry *Entry) {
	if i, ok := d.index[id]; ok {
		d.Changes[i].After = entry
		return
	}
	d.index[id] = len(d.Changes)
	d.Changes = append(d.Changes, Change{ID: id, Before: d.base.Get(id), After: entry})
}

// Put stores an entry, marked as modified in this ledger.
func (d *Draft) Put(entry *Entry) {
	entry.LastModifiedLedgerSeq = xdr.Uint32(d.Sequence)
	d.Set(IDOf(entry.Key()), entry)
}

// Undo forgets a write, and returns what was written, or nil.
func (d *Draft) Undo(id ID) (written *Entry) {
	if i, ok := d.index[id]; ok {
		written = d.Changes[i].After
		d.Changes = slices.Delete(d.Changes, i, i+1)
		delete(d.index, id)
		for j, change := range d.Changes[i:] {
			d.index[change.ID] = i + j
		}
	}
	return written
}

// Edit returns a private copy of an entry, to change and Put, or nil.
func (d *Draft) Edit(key xdr.LedgerKey) *Entry { return d.Get(IDOf(key)).Clone() }

// Nested starts a draft on top of this one.
func (d *Draft) Nested() *Draft {
	nested := NewDraft(d, d.Sequence)
	nested.ClosedAt = d.ClosedAt
	return nested
}

// Merge takes over a nested draft's writes, and lists them as transaction metadata does.
func (d *Draft) Merge(nested *Draft) xdr.LedgerEntryChanges {
	var meta xdr.LedgerEntryChanges
	for _, change := range nested.Changes {
		d.Set(change.ID, change.After)
		if change.Before != nil {
			meta = append(meta, xdr.LedgerEntryChange{Type: xdr.LedgerEntryChangeTypeLedgerEntryState, State: &change.Before.LedgerEntry})
		}
		switch {
		case change.Before != nil && change.After != nil:
			meta = append(meta, xdr.LedgerEntryChange{Type: xdr.LedgerEntryChangeTypeLedgerEntryUpdated, Updated: &change.After.LedgerEntry})
		case change.Before != nil:
			meta = append(meta, xdr.LedgerEntryChange{Type: xdr.LedgerEntryChangeTypeLedgerEntryRemoved, Removed: new(change.Before.Key())})
		case change.After != nil:
			meta = append(meta, xdr.LedgerEntryChange{Type: xdr.LedgerEntryChangeTypeLedgerEntryCreated, Created: &change.After.LedgerEntry})
		}
	}
	return meta
}

// Clone returns a deep copy, or nil for nil.
func (e *Entry) Clone() *Entry {
	if e == nil {
		return nil
	}
	return &Entry{Decode[xdr.LedgerEntry](Encode(&e.LedgerEntry)), e.LiveUntil}
}
