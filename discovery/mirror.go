package discovery

import (
	"slices"
	"sync"

	"github.com/google/uuid"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/platform/embedding"
)

// A mirror is the published catalog as one replica holds it. What it answers
// depends only on the listings, never on the order in which they arrived.
type mirror struct {
	accepted Assets

	mu         sync.RWMutex
	entries    slots[*entry]
	byID       map[uuid.UUID]*entry
	resources  map[resourceKey]*resource
	offers     []offer
	terms      termsTable
	index      *search.Index
	selections *lru.Cache[string, *selection]

	revision int64 // the sum of the entries' versions
	newest   int64 // the latest publication, in Unix microseconds

	// epoch counts the times that the catalog started again from nothing.
	// swept is the last epoch whose leftovers are gone.
	epoch, swept uint32
	moved        []*resource

	embedded int
	// fresh holds the entries with new text that the vectors have not been told of.
	fresh map[*entry]struct{}
}

func newMirror(accepted Assets) *mirror {
	selections, _ := lru.New[string, *selection](rememberedSelections) // fails only for a size below one
	return &mirror{
		accepted: accepted, selections: selections, byID: map[uuid.UUID]*entry{}, resources: map[resourceKey]*resource{},
		terms: termsTable{slotOf: map[terms]uint32{}}, index: search.New(), fresh: map[*entry]struct{}{},
	}
}

// apply takes one page of changes. After a restart the catalog sends every
// listing again, and by its last page any that it has not sent are gone.
func (m *mirror) apply(changes []change, restarted, last bool) {
	if len(changes) == 0 && !restarted && m.swept == m.epoch {
		return // only this method writes the epochs, so reading them needs no lock
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if restarted {
		m.epoch++
	}
	for i := range changes {
		m.put(&changes[i])
	}
	if last && m.swept != m.epoch {
		for _, e := range m.byID {
			if e.epoch != m.epoch {
				m.forget(e)
			}
		}
		m.swept = m.epoch
	}
	m.reorder()
	listingsGauge.Set(float64(m.index.Len()))
	lackingGauge.Set(float64(m.index.Len() - m.embedded))
}

func (m *mirror) put(c *change) {
	e := m.byID[c.id]
	if e != nil && (e.resource.key != c.key || e.published != c.published) {
		m.forget(e) // a restore took the listing back to before its publication
		e = nil
	}
	if e == nil {
		e = m.admit(c)
	}
	m.revision += int64(c.version - e.version)
	m.newest = max(m.newest, c.published)
	e.summary, e.epoch, e.record = c.summary, m.epoch, c.record
	m.setOffers(e, c)
	m.setDocument(e, c)
}

func (m *mirror) admit(c *change) *entry {
	r := m.resources[c.key]
	if r == nil {
		r = &resource{position: position{key: c.key}}
		m.resources[c.key] = r
	}
	e := &entry{resource: r}
	e.slot = m.entries.add(e)
	m.byID[c.id], r.entries = e, append(r.entries, e)
	m.move(r)
	return e
}

func (m *mirror) forget(e *entry) {
	m.setOffers(e, &change{})
	m.setDocument(e, &change{})
	m.revision -= int64(e.version)
	m.entries.free(e.slot)
	delete(m.byID, e.id)

	r := e.resource
	m.move(r)
	if r.entries = slices.DeleteFunc(r.entries, func(other *entry) bool { return other == e }); len(r.entries) == 0 {
		delete(m.resources, r.key)
	}
}

func (m *mirror) setOffers(e *entry, c *change) {
	for i := range c.offers {
		o := &c.offers[i]
		o.resource, o.entry, o.terms = e.resource, e.slot, m.terms.hold(c.terms[i])
	}
	for _, o := range e.offers {
		m.terms.release(o.terms)
	}
	if !slices.Equal(e.offers, c.offers) {
		e.offers = c.offers
		m.move(e.resource)
	}
}

func (m *mirror) setDocument(e *entry, c *change) {
	if e.indexed == c.indexed {
		return
	}
	if e.embedded {
		m.embedded--
	}
	e.indexed, e.embedded = c.indexed, false
	if c.record == nil {
		m.index.Remove(e.slot)
		delete(m.fresh, e)
		return
	}
	m.index.Put(e.slot, c.document)
	m.fresh[e] = struct{}{}
}

// move notes that a resource's offers must be laid out again.
func (m *mirror) move(r *resource) {
	if !r.moving {
		r.moving, m.moved = true, append(m.moved, r)
	}
}

func (m *mirror) reorder() {
	if len(m.moved) == 0 {
		return
	}
	// A new resource has no position yet. The others' offers lie from the earliest of theirs on.
	from := len(m.offers)
	for _, r := range m.moved {
		if r.published != 0 {
			from = min(from, after(m.offers, position{published: r.published - 1}))
		}
	}
	kept := slices.DeleteFunc(m.offers[from:], func(o offer) bool { return o.resource.moving })
	for _, r := range m.moved {
		r.moving = false
		slices.SortFunc(r.entries, byPrecedence)
		for i, e := range r.entries {
			if i == 0 || e.published < r.published {
				r.published = e.published
			}
		}
	}
	m.offers, m.moved = merge(m.offers[:from+len(kept)], m.moved), nil
	m.selections.Purge()
}

func (m *mirror) takeFresh() []need {
	m.mu.Lock()
	defer m.mu.Unlock()
	needs := make([]need, 0, len(m.fresh))
	for e := range m.fresh {
		needs = append(needs, need{entry: e, id: e.id, text: e.indexed.text, record: e.record})
	}
	m.fresh = map[*entry]struct{}{}
	return needs
}

// attach gives entries their vectors, and returns the needs that are still real and unmet.
func (m *mirror) attach(needs []need, vectors map[digest]embedding.Vector) (unmet []need) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, n := range needs {
		switch e, vector := n.entry, vectors[n.text]; {
		case e.embedded || e.indexed.text != n.text:
		case vector == nil:
			unmet = append(unmet, n)
		default:
			m.index.SetVector(e.slot, vector)
			e.embedded = true
			m.embedded++
		}
	}
	lackingGauge.Set(float64(m.index.Len() - m.embedded))
	return unmet
}

func (m *mirror) lackingVectors() int {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.index.Len() - m.embedded
}
