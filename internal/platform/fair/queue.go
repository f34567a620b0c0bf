// Package fair shares a scarce resource among callers, so that none can crowd out another.
package fair

import (
	"math/rand/v2"
	"slices"
	"sort"
)

// A Share names whose turn a request takes, from the widest group to the narrowest.
// A group's members divide that group's turns, so inventing members wins it no more.
// Unused levels are empty.
type Share [3]string

// A Queue serves its groups in turn, and likewise the members of each. The zero
// value is empty. It is not safe for concurrent use.
type Queue[T comparable] struct{ root group[T] }

type group[T comparable] struct {
	members map[string]*group[T]
	items   []item[T] // only at the narrowest level
	waiting int       // items here and in all members

	turns int    // had so far
	lot   uint32 // decides between equal turns
	round int    // the turns of the member served last, which a new member starts with
}

type item[T comparable] struct {
	value T
	rank  int64
	turns int
}

// Len returns how many items wait.
func (q *Queue[T]) Len() int { return q.root.waiting }

// Push adds an item that takes one turn. Within one share, the lowest rank goes first, and then the oldest.
func (q *Queue[T]) Push(share Share, rank int64, value T) { q.PushWeighted(share, rank, 1, value) }

// PushWeighted adds an item that takes several turns, because it uses more of the resource.
func (q *Queue[T]) PushWeighted(share Share, rank int64, turns int, value T) {
	g := &q.root
	for _, name := range share {
		g.waiting++
		g = g.member(name)
	}
	g.waiting++
	place := sort.Search(len(g.items), func(i int) bool { return g.items[i].rank > rank })
	g.items = slices.Insert(g.items, place, item[T]{value, rank, turns})
}

// Charge counts what a share holds already as turns that it has had.
func (q *Queue[T]) Charge(share Share, turns int) {
	g := &q.root
	for _, name := range share {
		g = g.member(name)
		g.turns += turns
	}
}

func (g *group[T]) member(name string) *group[T] {
	if g.members == nil {
		g.members = map[string]*group[T]{}
	}
	if g.members[name] == nil {
		g.members[name] = &group[T]{turns: g.round, lot: rand.Uint32()}
	}
	return g.members[name]
}

// Pop removes the item whose turn it is. The queue must not be empty.
func (q *Queue[T]) Pop() T {
	var share Share
	path := [len(share) + 1]*group[T]{&q.root}
	for level := range share {
		var next *group[T]
		for name, m := range path[level].members {
			if m.waiting > 0 && (next == nil || m.turns < next.turns || m.turns == next.turns && m.lot < next.lot) {
				share[level], next = name, m
			}
		}
		path[level+1] = next
	}
	served := path[len(share)].items[0]
	for level, g := range path[1:] {
		g.turns, g.lot = g.turns+served.turns, rand.Uint32()
		path[level].round = g.turns
	}
	q.Remove(share, served.value)
	return served.value
}

// Remove takes an item out, and reports whether it was still there.
func (q *Queue[T]) Remove(share Share, value T) bool { return q.root.remove(share[:], value) }

func (g *group[T]) remove(path []string, value T) bool {
	if len(path) == 0 {
		i := slices.IndexFunc(g.items, func(it item[T]) bool { return it.value == value })
		if i < 0 {
			return false
		}
		g.items = slices.Delete(g.items, i, i+1)
	} else {
		m := g.members[path[0]]
		if m == nil || !m.remove(path[1:], value) {
			return false
		}
		if m.waiting == 0 {
			delete(g.members, path[0])
		}
	}
	g.waiting--
	return true
}
