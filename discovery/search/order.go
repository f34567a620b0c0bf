package search

import (
	"container/heap"
	"iter"
	"math/bits"
	"slices"
)

const bands, bandsPerUnit = 1024, 512

// bestFirst yields the allowed documents in order of score. A page needs few
// of them, so they are dealt into narrow bands, and ordered only as they are taken.
func (ix *Index) bestFirst(s *scratch, query Query, least float32) iter.Seq[Hit] {
	return func(yield func(Hit) bool) {
		b := &s.band
		b.compare = query.Compare
		for _, link := range slices.Backward(ix.deal(s, query.Among, least)) {
			for b.hits = b.hits[:0]; link != 0; link = s.next[link-1] {
				b.hits = append(b.hits, Hit{ID: link - 1, Score: s.scores[link-1]})
			}
			for heap.Init(b); len(b.hits) > 0; heap.Pop(b) {
				if !yield(b.hits[0]) {
					return
				}
			}
		}
	}
}

// deal scores the documents, and returns each band as a chain through s.next of ids plus one.
func (ix *Index) deal(s *scratch, among Set, least float32) []uint32 {
	heads := make([]uint32, bands)
	s.scores, s.next = resized(s.scores, len(ix.standings)), resized(s.next, len(ix.standings))
	for i, word := range among {
		for ; word != 0; word &= word - 1 {
			id := uint32(i*setWord + bits.TrailingZeros64(word))
			if int(id) >= len(ix.standings) {
				break
			}
			if score := s.score(id, ix.standings[id], least); score > 0 {
				head := &heads[min(int(score*bandsPerUnit), bands-1)]
				s.scores[id], s.next[id], *head = score, *head, id+1
			}
		}
	}
	return heads
}

// A band is a heap of hits with the best on top.
type band struct {
	hits    []Hit
	compare func(a, b uint32) int
}

func (b *band) Len() int      { return len(b.hits) }
func (b *band) Swap(i, j int) { b.hits[i], b.hits[j] = b.hits[j], b.hits[i] }
func (b *band) Push(any)      { panic("search: a band only shrinks") }

func (b *band) Pop() any {
	b.hits = b.hits[:len(b.hits)-1]
	return nil
}

func (b *band) Less(i, j int) bool {
	x, y := b.hits[i], b.hits[j]
	return x.Score > y.Score || x.Score == y.Score && b.compare(x.ID, y.ID) < 0
}
