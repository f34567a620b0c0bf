package discovery

// maxPageBytes keeps a page under the 4 MiB at which stock clients give up.
const maxPageBytes = 3<<20 + 512<<10

// A page collects the items of one answer. They share memory with the index, so callers must not modify them.
type page struct {
	items []Item
	bytes int
}

// add merges a resource's listings into one item, with only the selected offers. The description is that
// of the first listing that has such an offer. It reports false if the item would make the page too large.
func (p *page) add(r *resource, selected *selection) bool {
	var item Item
	facts := &item.Souk
	for _, e := range r.entries {
		own, before := e.item, len(item.Accepts)
		for i := range e.offers {
			if !selected.matches(&e.offers[i]) {
				continue
			}
			if len(item.Accepts) == 0 {
				item = *own
				item.Accepts, facts.Options, facts.Listings, facts.OtherOptions = nil, nil, nil, nil
			}
			item.Accepts, facts.Options = append(item.Accepts, own.Accepts[i]), append(facts.Options, own.Souk.Options[i])
		}
		if len(item.Accepts) > before {
			item.addListing(own)
			p.bytes += e.itemBytes
		}
	}
	if len(p.items) > 0 && p.bytes > maxPageBytes {
		return false
	}
	p.items = append(p.items, item)
	return true
}

// addListing adds the facts of a listing of the same resource.
func (item *Item) addListing(other *Item) {
	facts := &item.Souk
	facts.Listings, facts.OtherOptions = append(facts.Listings, other.Souk.Listings...), append(facts.OtherOptions, other.Souk.OtherOptions...)
	facts.Settlements = min(facts.Settlements, other.Souk.Settlements)
	if other.Souk.Trust.Rank() < facts.Trust.Rank() {
		facts.Trust, facts.Unconfirmed = other.Souk.Trust, other.Souk.Unconfirmed
	}
	if other.LastUpdated.After(item.LastUpdated) {
		item.LastUpdated = other.LastUpdated
	}
}
