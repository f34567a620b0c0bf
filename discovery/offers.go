package discovery

import (
	"cmp"
	"iter"
	"math"
	"math/big"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	"github.com/souk402/souk/discovery/query"
	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/stellar"
)

// An offer is one payment option of a published listing, reduced to what
// filters ask about. All offers lie in one slice in listing order, so that any
// filter at any depth costs one pass over contiguous memory.
type offer struct {
	resource     *resource
	payTo, payee unique.Handle[stellar.Address] // payee is payTo's base account
	amount       amount
	published    int64  // Unix microseconds
	entry        uint32 // slot in mirror.entries
	terms        uint32 // slot in mirror.terms
}

// terms are what many offers have in common. A filter judges each set of terms once.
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

// criteria are a valid Filter, with the price's currency made plain.
type criteria struct {
	Filter
	price *query.Price
	asOf  time.Time
}

func criteriaOf(f Filter) criteria {
	c := criteria{Filter: f}
	if maxPrice, ok := new(big.Rat).SetString(f.MaxPrice); ok {
		c.price = &query.Price{Amount: maxPrice, Asset: f.Asset}
	}
	return c
}

// ceiling returns the least amount that the criteria refuse on these terms.
func (c criteria) ceiling(t terms, accepted assets) amount {
	asset, known := accepted.find(t.network, t.asset)
	lacks := func(key string) bool { return !strings.Contains(t.extensions, ","+key+",") }
	switch {
	case cmp.Or(c.Type, t.kind) != t.kind,
		cmp.Or(c.Scheme, t.scheme) != t.scheme,
		cmp.Or(c.Network, t.network) != t.network,
		c.Asset != "" && !goesBy(asset, c.Asset),
		c.price != nil && !known,
		slices.ContainsFunc(c.Extensions, lacks):
		return amount{}
	case c.price != nil:
		return ceiling(asset, c.price)
	default:
		return beyondAnyAmount
	}
}

// A selection is criteria made ready for one state of the mirror.
type selection struct {
	ceilings []amount // by slot of terms
	anyPayTo bool
	payTo    unique.Handle[stellar.Address]
	asOf     int64
	// leaders returns the entries that describe the admitted resources.
	leaders func() search.Set
}

func (m *mirror) selection(c criteria) *selection {
	s := &selection{ceilings: make([]amount, len(m.terms.values)), anyPayTo: c.PayTo == "", asOf: math.MaxInt64}
	for slot, held := range m.terms.values {
		s.ceilings[slot] = c.ceiling(held.terms, m.accepted)
	}
	if !s.anyPayTo {
		s.payTo = unique.Make(stellar.MustAddress(c.PayTo))
	}
	if !c.asOf.IsZero() {
		s.asOf = c.asOf.UnixMicro()
	}
	s.leaders = sync.OnceValue(func() search.Set {
		set := search.NewSet(len(m.entries.values))
		for lead := range s.leads(m.offers) {
			set.Add(lead.entry)
		}
		return set
	})
	return s
}

func (s *selection) admits(o *offer) bool {
	return (s.anyPayTo || o.payTo == s.payTo || o.payee == s.payTo) && o.published <= s.asOf && o.amount.less(s.ceilings[o.terms])
}

// leads yields the first admitted offer of each resource. Its listing describes the item.
func (s *selection) leads(offers []offer) iter.Seq[*offer] {
	return func(yield func(*offer) bool) {
		var last *resource
		for i := range offers {
			if o := &offers[i]; s.admits(o) && o.resource != last {
				if last = o.resource; !yield(o) {
					return
				}
			}
		}
	}
}

func (s *selection) count(offers []offer) int {
	n := 0
	for range s.leads(offers) {
		n++
	}
	return n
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
