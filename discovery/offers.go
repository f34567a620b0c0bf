package discovery

import (
	"cmp"
	"slices"
	"unique"

	"github.com/souk402/souk/sdk/stellar"
)

// An offer is one payment option of a published listing, reduced to what
// filters ask about. All offers lie in one slice in listing order, so that any
// filter costs one pass over contiguous memory.
type offer struct {
	resource     *resource
	payTo, payee unique.Handle[stellar.Address] // payee is payTo's base account
	amount       amount
	published    int64  // Unix microseconds
	entry        uint32 // slot in catalogIndex.entries
	terms        uint32 // slot in catalogIndex.terms
}

// terms are the fields that many offers have in common, so that a filter need test each distinct set only once.
type terms struct {
	kind, scheme, network, asset string
	extensions                   string // ",key,key,"
	trust                        uint8
}

// slots gives values small dense numbers, and reuses the freed ones.
type slots[T any] struct {
	values []T
	freed  []uint32
}

func (s *slots[T]) add(value T) uint32 {
	if last := len(s.freed) - 1; last >= 0 {
		slot := s.freed[last]
		s.freed, s.values[slot] = s.freed[:last], value
		return slot
	}
	s.values = append(s.values, value)
	return uint32(len(s.values) - 1)
}

func (s *slots[T]) free(slot uint32) {
	var zero T
	s.freed, s.values[slot] = append(s.freed, slot), zero
}

// A termsTable holds each set of terms for as long as an offer has them.
type termsTable struct {
	slots[heldTerms]
	slotOf map[terms]uint32
}

type heldTerms struct {
	terms
	offers int
}

func (t *termsTable) hold(wanted terms) uint32 {
	slot, known := t.slotOf[wanted]
	if !known {
		slot = t.add(heldTerms{terms: wanted})
		t.slotOf[wanted] = slot
	}
	t.values[slot].offers++
	return slot
}

func (t *termsTable) release(slot uint32) {
	held := &t.values[slot]
	if held.offers--; held.offers == 0 {
		delete(t.slotOf, held.terms)
		t.free(slot)
	}
}

// after returns the index of the first offer whose resource lies after the position.
func after(offers []offer, p position) int {
	i, _ := slices.BinarySearchFunc(offers, p, func(o offer, p position) int {
		return cmp.Or(o.resource.compare(p), -1)
	})
	return i
}

// merge adds the offers of resources that have none in the slice, keeping it in order.
// It works from the end, where new listings go, and moves each offer at most once.
func merge(offers []offer, resources []*resource) []offer {
	slices.SortFunc(resources, func(a, b *resource) int { return a.compare(b.position) })
	added := 0
	for _, r := range resources {
		for _, e := range r.entries {
			added += len(e.offers)
		}
	}
	unmoved := len(offers)
	offers = slices.Grow(offers, added)[:unmoved+added]
	for _, r := range slices.Backward(resources) {
		at := after(offers[:unmoved], r.position)
		copy(offers[at+added:], offers[at:unmoved])
		unmoved = at
		for _, e := range slices.Backward(r.entries) {
			added -= len(e.offers)
			copy(offers[at+added:], e.offers)
		}
	}
	return offers
}
