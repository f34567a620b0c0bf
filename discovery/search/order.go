package search

import (
	"container/heap"
	"iter"
	"slices"
)

// bestFirst yields, in order of rank, the documents that are worth showing and not skipped.
// A page needs few of them, so they are kept in a heap and never fully sorted.
func (s *scratch) bestFirst(query Query, bars bars, skipped func(Hit) bool) iter.Seq[Hit] {
	// Once one hit in this many has been popped only to be skipped, it is cheaper to filter the whole heap again.
	const refilterRatio = 16
	return func(yield func(Hit) bool) {
		h := &s.candidates
		h.hits, h.compare = h.hits[:0], query.Compare
		for id := range query.Among.below(len(s.scores)) {
			if shown, strong := bars.judge(s.scores[id], s.matches[id]); shown {
				h.hits = append(h.hits, Hit{ID: id, Score: s.scores[id], Strong: strong})
			}
		}
		for len(h.hits) > 0 {
			h.hits = slices.DeleteFunc(h.hits, skipped)
			heap.Init(h)
			for wasted := 0; refilterRatio*wasted < len(h.hits); heap.Pop(h) {
				if skipped(h.hits[0]) {
					wasted++
				} else if !yield(h.hits[0]) {
					return
				}
			}
		}
	}
}

// A hitHeap has the best hit on top.
type hitHeap struct {
	hits    []Hit
	compare func(a, b uint32) int
}

func (h *hitHeap) Len() int      { return len(h.hits) }
func (h *hitHeap) Swap(i, j int) { h.hits[i], h.hits[j] = h.hits[j], h.hits[i] }
func (h *hitHeap) Push(any)      { panic("search: a hitHeap only shrinks") }

func (h *hitHeap) Pop() any {
	h.hits = h.hits[:len(h.hits)-1]
	return nil
}

func (h *hitHeap) Less(i, j int) bool {
	x, y := h.hits[i], h.hits[j]
	return x.outranks(y) || !y.outranks(x) && h.compare(x.ID, y.ID) < 0
}
