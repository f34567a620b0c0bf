package search

import (
	"container/heap"
	"iter"
	"slices"
)

const bands, bandsPerUnit = 1024, 512

// bestFirst yields the documents that are worth showing and not skipped, in order of score. A page needs few
// of them, so it is a lazy bucket sort: documents go into narrow bands of score, and a band is ordered only when it is reached.
func (s *scratch) bestFirst(query Query, least float32, skipped func(Hit) bool) iter.Seq[Hit] {
	return func(yield func(Hit) bool) {
		b := &s.band
		b.compare = query.Compare
		for _, link := range slices.Backward(s.fillBands(query.Among, least)) {
			for b.hits = b.hits[:0]; link != 0; link = s.next[link-1] {
				b.hits = append(b.hits, Hit{ID: link - 1, Score: s.scores[link-1]})
			}
			slices.Reverse(b.hits) // ids mostly follow age, which breaks ties, so this leaves less to order
			if !b.drain(skipped, yield) {
				return
			}
		}
	}
}

// fillBands returns the head of a linked list for each band. A link is an id plus one, so that zero ends a list, and s.next holds the links.
func (s *scratch) fillBands(among Set, least float32) []uint32 {
	heads := make([]uint32, bands)
	s.next = resized(s.next, len(s.scores))
	for id := range among.below(len(s.scores)) {
		if score := s.scores[id]; score >= least || s.matches[id].complete() {
			head := &heads[min(int(score*bandsPerUnit), bands-1)]
			s.next[id], *head = *head, id+1
		}
	}
	return heads
}

// A band is a heap of hits with the best on top.
type band struct {
	hits    []Hit
	compare func(a, b uint32) int
}

// drain yields the hits that are not skipped, in order. It reports whether more are wanted.
func (b *band) drain(skipped, yield func(Hit) bool) bool {
	// Once one hit in this many has been popped only to be skipped, it is cheaper to filter the whole band again.
	const sweepCost = 16
	for len(b.hits) > 0 {
		b.hits = slices.DeleteFunc(b.hits, skipped)
		heap.Init(b)
		for passed := 0; sweepCost*passed < len(b.hits); heap.Pop(b) {
			if skipped(b.hits[0]) {
				passed++
			} else if !yield(b.hits[0]) {
				return false
			}
		}
	}
	return true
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
