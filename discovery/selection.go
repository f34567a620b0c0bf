package discovery

import (
	"cmp"
	"fmt"
	"math"
	"math/big"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/souk402/souk/discovery/query"
	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/sdk/stellar"
)

// criteria are a valid Filter with its price parsed.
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

// ceiling returns the lowest amount that is too high for an offer with these terms. It is empty if the terms themselves do not match.
func (c criteria) ceiling(t terms, accepted Assets) amount {
	asset, known := accepted.Find(t.network, t.asset)
	lacks := func(key string) bool { return !strings.Contains(t.extensions, ","+key+",") }
	switch {
	case cmp.Or(c.Type, t.kind) != t.kind,
		cmp.Or(c.Scheme, t.scheme) != t.scheme,
		cmp.Or(c.Network, t.network) != t.network,
		c.Asset != "" && !isNamed(asset, c.Asset),
		c.price != nil && !known,
		slices.ContainsFunc(c.Extensions, lacks):
		return ""
	case c.price != nil:
		return ceiling(asset, c.price)
	default:
		return unlimited
	}
}

func (c criteria) key() string {
	key := fmt.Sprintf("%q %d", c.Filter, c.asOf.UnixMicro())
	if c.price != nil {
		key += c.price.Asset + "<=" + c.price.Amount.String()
	}
	return key
}

// cachedSelections is how many selections the index keeps until its offers change. Each takes up to four bytes a listing.
const cachedSelections = 16

// A selection is the offers that match some criteria. It is valid until the index's offers change.
type selection struct {
	ceilings map[unique.Handle[terms]]amount
	anyPayTo bool
	payTo    unique.Handle[stellar.Address]
	asOf     int64

	// firstOffers has, for each matching resource, the position in catalogIndex.offers of its first matching offer.
	// That offer's listing describes the item.
	firstOffers []uint32
	// entrySlots holds the slots of those listings.
	entrySlots search.Set
}

func (ix *catalogIndex) selection(c criteria) *selection {
	key := c.key()
	if s, ok := ix.selections.Get(key); ok {
		return s
	}
	s := &selection{ceilings: map[unique.Handle[terms]]amount{}, anyPayTo: c.PayTo == "", asOf: math.MaxInt64}
	if !s.anyPayTo {
		s.payTo = unique.Make(stellar.MustAddress(c.PayTo))
	}
	if !c.asOf.IsZero() {
		s.asOf = c.asOf.UnixMicro()
	}
	s.entrySlots = search.NewSet(len(ix.entries))
	var last *resource
	for i := range ix.offers {
		o := &ix.offers[i]
		if _, known := s.ceilings[o.terms]; !known {
			s.ceilings[o.terms] = c.ceiling(o.terms.Value(), ix.accepted)
		}
		if o.resource != last && s.matches(o) {
			last, s.firstOffers = o.resource, append(s.firstOffers, uint32(i))
			s.entrySlots.Add(o.entry)
		}
	}
	ix.selections.Add(key, s)
	return s
}

func (s *selection) matches(o *offer) bool {
	return (s.anyPayTo || o.payTo == s.payTo || o.payee == s.payTo) && o.published <= s.asOf && o.amount.less(s.ceilings[o.terms])
}
