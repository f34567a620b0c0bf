package fair_test

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/internal/platform/seeded"
)

type request struct {
	share fair.Share
	rank  int64
}

func TestNoMemberIsServedTwiceWhileAnotherWaits(t *testing.T) {
	seeded.Check(t, func(t *rapid.T) {
		var queue fair.Queue[*request]
		waiting := map[*request]bool{}
		for range rapid.IntRange(1, 60).Draw(t, "requests") {
			r := &request{rank: rapid.Int64Range(0, 9).Draw(t, "rank")}
			for level := range r.share {
				r.share[level] = rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name")
			}
			queue.Push(r.share, r.rank, r)
			waiting[r] = true
		}
		turns := map[string]int{}
		group := func(r *request, depth int) string { return fmt.Sprint(r.share[:depth]) }
		for queue.Len() > 0 {
			served := queue.Pop()
			delete(waiting, served)
			for depth := 1; depth <= len(served.share); depth++ {
				for other := range waiting {
					if group(other, depth-1) == group(served, depth-1) && turns[group(other, depth)] < turns[group(served, depth)] {
						t.Fatalf("%v went before %v, with turns %v", served, other, turns)
					}
					if other.share == served.share && other.rank < served.rank {
						t.Fatalf("%v went before %v", served, other)
					}
				}
				turns[group(served, depth)]++
			}
		}
		if len(waiting) > 0 {
			t.Fatalf("%d requests were lost", len(waiting))
		}
	})
}

func TestWhoeverHoldsLeastGoesFirst(t *testing.T) {
	var queue fair.Queue[string]
	queue.Charge(fair.Share{"public", "gone"}, 3)
	for range 4 {
		queue.Push(fair.Share{"public", "new"}, 0, "public")
		queue.Push(fair.Share{"key"}, 0, "key")
	}
	for range 3 {
		if next := queue.Pop(); next != "key" {
			t.Fatalf("%s went first, though it holds more", next)
		}
	}
}

func TestEndlessNewcomersStarveNobody(t *testing.T) {
	var queue fair.Queue[int]
	for range 10 {
		queue.Push(fair.Share{"steady"}, 0, -1)
	}
	served := 0
	for i := range 60 {
		queue.Push(fair.Share{fmt.Sprint(i)}, 0, i)
		if queue.Pop() == -1 {
			served++
		}
	}
	if served < 8 {
		t.Errorf("it was served %d times in 60", served)
	}
}

func TestRemovedItemIsNeverServed(t *testing.T) {
	var queue fair.Queue[int]
	queue.Push(fair.Share{"a"}, 0, 1)
	queue.Push(fair.Share{"a"}, 0, 2)
	if !queue.Remove(fair.Share{"a"}, 1) || queue.Remove(fair.Share{"a"}, 1) || queue.Remove(fair.Share{"b"}, 2) || queue.Len() != 1 || queue.Pop() != 2 {
		t.Error("the queue lost track of its items")
	}
}
