package discovery

import (
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/bazaar"
)

// maxPageBytes keeps a page under the 4 MiB at which stock clients give up.
const maxPageBytes = 3<<20 + 512<<10

// A page is the JSON of a Listed or a Found, joined from records.
type page struct {
	body  []byte
	items int
	// tagged is how much of the body its ETag covers.
	tagged int

	// The arrays of the item being written, each element followed by a comma.
	accepts, listings, options, others []byte
}

var pages = sync.Pool{New: func() any { return new(page) }}

// newPage starts a body whose items go under the given name.
func newPage(name string) *page {
	p, _ := pages.Get().(*page)
	p.body, p.items = fmt.Appendf(p.body[:0], `{"x402Version":%d,%q:[`, x402Version, name), 0
	return p
}

func (p *page) release() { pages.Put(p) }

// add appends a resource's item, unless it would make the page too large.
func (p *page) add(r *resource, shown func(*offer) bool) bool {
	before := len(p.body)
	if p.items > 0 {
		p.body = append(p.body, ',')
	}
	p.writeItem(r.entries, shown)
	if p.items > 0 && len(p.body) > maxPageBytes {
		p.body = p.body[:before]
		return false
	}
	p.items++
	return true
}

// writeItem merges a resource's entries into one Item, with the offers for which shown is true, or all if it is nil.
// The description is that of the first entry that has such an offer.
func (p *page) writeItem(entries []*entry, shown func(*offer) bool) {
	var (
		first       = true
		call        []byte
		trust       uint8
		settlements int64
		updated     int64
	)
	p.accepts, p.listings, p.options, p.others = p.accepts[:0], p.listings[:0], p.options[:0], p.others[:0]
	for _, e := range entries {
		if shown != nil && !e.shows(shown) {
			continue
		}
		if first {
			p.body = append(append(p.body, '{'), members(e.record.about)...)
			first, call, trust, settlements = false, members(e.record.call), e.trust, e.settlements
		}
		trust, settlements, updated = min(trust, e.trust), min(settlements, e.settlements), max(updated, e.updated)
		p.listings = append(append(p.listings, e.record.facts...), ',')
		if others := members(e.record.otherOptions); len(others) > 0 {
			p.others = append(append(p.others, others...), ',')
		}
		for i := range e.offers {
			if shown == nil || shown(&e.offers[i]) {
				p.accepts = append(append(p.accepts, e.record.accepts[i]...), ',')
				p.options = append(append(p.options, e.record.options[i]...), ',')
			}
		}
	}
	b := time.UnixMicro(updated).UTC().AppendFormat(append(p.body, `,"lastUpdated":"`...), time.RFC3339Nano)
	b = appendArray(append(b, `","accepts":`...), p.accepts)
	b = append(append(b, `,"souk":{`...), call...)
	b = append(append(b, `,"trust":"`...), trusts[trust]...)
	b = strconv.AppendInt(append(b, `","settlements":`...), settlements, 10)
	if trusts[trust] == bazaar.Settled {
		b = append(b, `,"unconfirmed":true`...)
	}
	b = appendArray(append(b, `,"listings":`...), p.listings)
	b = appendArray(append(b, `,"options":`...), p.options)
	if len(p.others) > 0 {
		b = appendArray(append(b, `,"otherOptions":`...), p.others)
	}
	b = append(b, "}}"...)
	p.body = b
}

// finish closes the items and adds the members of rest.
func (p *page) finish(rest any) error {
	object, err := json.Marshal(rest)
	if err != nil {
		return fmt.Errorf("render pagination: %w", err)
	}
	p.body = append(append(p.body, "],"...), object[1:]...)
	p.tagged = len(p.body)
	return nil
}

// decodePage gives callers in this process exactly what a client would get.
func decodePage[T any](p *page, err error) (T, error) {
	var decoded T
	if err != nil {
		return decoded, err
	}
	defer p.release()
	return decoded, json.Unmarshal(p.body, &decoded)
}

// members returns what is between the brackets of a JSON object or array.
func members(object []byte) []byte { return object[1 : len(object)-1] }

func appendArray(b, elements []byte) []byte {
	return append(append(append(b, '['), elements[:max(0, len(elements)-1)]...), ']')
}
