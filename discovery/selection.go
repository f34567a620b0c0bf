package discovery

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	"github.com/souk402/souk/discovery/query"
	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/sdk/stellar"
)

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
func (c criteria) ceiling(t terms, accepted Assets) amount {
	asset, known := accepted.Find(t.network, t.asset)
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

func (c criteria) key() string {
	key := fmt.Sprintf("%q %d", c.Filter, c.asOf.UnixMicro())
	if c.price != nil {
		key += c.price.Asset + "<=" + c.price.Amount.String()
	}
	return key
}

// rememberedSelections is how many the mirror keeps until its offers change. Each takes up to four bytes a listing.
const rememberedSelections = 16

// A selection is what some criteria admit, in one state of the mirror.
type selection struct {
	ceilings []amount // by slot of terms
	anyPayTo bool
	payTo    unique.Handle[stellar.Address]
	asOf     int64

	// leads are the places in mirror.offers of each resource's first admitted offer, whose listing describes the item.
	leads []uint32
	// leaders returns the slots of those listings.
	leaders func() search.Set
}

func (m *mirror) selection(c criteria) *selection {
	key := c.key()
	if s, ok := m.selections.Get(key); ok {
		return s
	}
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
	var last *resource
	for i := range m.offers {
		if o := &m.offers[i]; s.admits(o) && o.resource != last {
			last, s.leads = o.resource, append(s.leads, uint32(i))
		}
	}
	s.leaders = sync.OnceValue(func() search.Set {
		set := search.NewSet(len(m.entries.values))
		for _, lead := range s.leads {
			set.Add(m.offers[lead].entry)
		}
		return set
	})
	m.selections.Add(key, s)
	return s
}

func (s *selection) admits(o *offer) bool {
	return (s.anyPayTo || o.payTo == s.payTo || o.payee == s.payTo) && o.published <= s.asOf && o.amount.less(s.ceilings[o.terms])
}
