// Package search ranks listings by their words and their meaning.
//
// An Index lives in memory and changes one document at a time. Its answers
// depend only on the documents it holds, never on their ids or on the order
// they came in, so every replica ranks alike.
package search

import (
	"sync"

	"github.com/souk402/souk/internal/platform/embedding"
)

// MaxID is the largest id that a document may have.
const MaxID = 1<<(32-impactBits) - 1

// An Index holds documents under small, dense ids that the caller chooses and
// may reuse. Any number of goroutines may read it at once, but a write needs exclusive
// access. A write takes microseconds, at any size.
type Index struct {
	lexicon   lexicon
	vectors   *embedding.Table
	documents []record
	statuses  []status // apart from documents, because every search reads them all
	count     int
	embedded  int // how many documents have a vector
	scratch   sync.Pool
}

type record struct {
	seller
	words  []uint32
	sketch sketch
}

type status struct {
	present, embedded bool
	stuffing          uint8 // in hundredths of a score
}

// New returns an empty index.
func New() *Index {
	return &Index{
		lexicon: lexicon{numbers: map[string]uint32{}},
		vectors: embedding.NewTable(),
		scratch: sync.Pool{New: func() any { return new(scratch) }},
	}
}

// Len is the number of documents.
func (ix *Index) Len() int { return ix.count }

// WithoutVector is the number of documents that have no vector.
func (ix *Index) WithoutVector() int { return ix.count - ix.embedded }

// HasVector reports whether a document has its vector.
func (ix *Index) HasVector(id uint32) bool { return ix.has(id) && ix.statuses[id].embedded }

// Put adds a document, or replaces the one with that id. It has no vector
// until SetVector, and is found by its words meanwhile.
func (ix *Index) Put(id uint32, document *Analysis) {
	if id > MaxID {
		panic("search: document id above MaxID")
	}
	ix.Remove(id)
	if missing := int(id) + 1 - len(ix.documents); missing > 0 {
		ix.documents = append(ix.documents, make([]record, missing)...)
		ix.statuses = append(ix.statuses, make([]status, missing)...)
	}
	record, stuffing := ix.lexicon.add(id, document)
	ix.documents[id], ix.statuses[id] = record, status{present: true, stuffing: uint8(100 * stuffing)}
	ix.count++
}

// SetVector gives a document the embedding of its Text. Nil takes it away.
func (ix *Index) SetVector(id uint32, vector embedding.Vector) {
	if !ix.has(id) {
		return
	}
	status := &ix.statuses[id]
	if status.embedded {
		ix.embedded--
	}
	if status.embedded = ix.vectors.Set(int(id), vector); status.embedded {
		ix.embedded++
	}
}

// Remove forgets a document, if there is one with that id.
func (ix *Index) Remove(id uint32) {
	if !ix.has(id) {
		return
	}
	ix.SetVector(id, nil)
	ix.lexicon.remove(id, ix.documents[id].words)
	ix.documents[id], ix.statuses[id] = record{}, status{}
	ix.count--
}

func (ix *Index) has(id uint32) bool {
	return int(id) < len(ix.statuses) && ix.statuses[id].present
}
