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
	terms        unique.Handle[terms]
	amount       amount
	published    int64  // Unix microseconds
	entry        uint32 // slot in catalogIndex.entries
}

// terms are the fields that many offers have in common, so that a filter need test each distinct set only once.
type terms struct {
	kind, scheme, network, asset string
	extensions                   string // ",key,key,"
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
