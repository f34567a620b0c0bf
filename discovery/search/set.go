package search

import (
	"iter"
	"math/bits"
)

// A Set holds ids, a bit for each.
type Set []uint64

const setWord = 64

// NewSet returns an empty set with room for the ids below limit.
func NewSet(limit int) Set { return make(Set, limit/setWord+1) }

// Add puts an id in the set.
func (s Set) Add(id uint32) { s[id/setWord] |= 1 << (id % setWord) }

func (s Set) below(limit int) iter.Seq[uint32] {
	return func(yield func(uint32) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if id := i*setWord + bits.TrailingZeros64(word); id >= limit || !yield(uint32(id)) {
					return
				}
			}
		}
	}
}
