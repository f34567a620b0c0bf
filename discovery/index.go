package discovery

import (
	"slices"
	"sync"

	"github.com/google/uuid"
	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/internal/platform/embedding"
)

// A catalogIndex is the published catalog as one replica holds it. What it answers
// depends only on the listings, never on the order in which they arrived.
type catalogIndex struct {
	accepted Assets

	mu         sync.RWMutex
	entries    []*entry // by slot
	freeSlots  []uint32
	byID       map[uuid.UUID]*entry
	resources  map[resourceKey]*resource
	offers     []offer
	ranker     *search.Index
	selections *lru.Cache[string, *selection]

	revision int64 // the sum of the entries' versions
	newest   int64 // the latest publication, in Unix microseconds

	// generation counts the times that the catalog began to send every listing again.
	// purged is the latest generation for which the listings that were not sent have been removed.
	generation, purged uint32
	// moved holds the resources whose place in offers is out of date.
	moved []*resource

	// newTexts holds each entry's text from when it changes until the embedder takes it.
	newTexts map[*entry]string
}

func newCatalogIndex(accepted Assets) *catalogIndex {
	selections, _ := lru.New[string, *selection](cachedSelections) // fails only for a size below one
	return &catalogIndex{
		accepted: accepted, selections: selections, byID: map[uuid.UUID]*entry{}, resources: map[resourceKey]*resource{},
		ranker: search.New(), newTexts: map[*entry]string{},
	}
}

// apply takes one page of changes. After a restore or a failover the catalog sends every listing again:
// restarted marks the first such page. Listings that have not been sent again by the last page no longer exist, and are removed.
func (ix *catalogIndex) apply(changes []change, restarted, last bool) {
	if len(changes) == 0 && !restarted && ix.purged == ix.generation {
		return // only this method writes the generations, so reading them needs no lock
	}
	ix.mu.Lock()
	defer ix.mu.Unlock()
	if restarted {
		ix.generation++
	}
	for i := range changes {
		ix.put(&changes[i])
	}
	if last && ix.purged != ix.generation {
		for _, e := range ix.byID {
			if e.generation != ix.generation {
				ix.remove(e)
			}
		}
		ix.purged = ix.generation
	}
	ix.reorder()
	listingsGauge.Set(float64(ix.ranker.Len()))
	lackingGauge.Set(float64(ix.ranker.WithoutVector()))
}

func (ix *catalogIndex) put(c *change) {
	e := ix.byID[c.id]
	if e != nil && (e.resource.key != c.key || e.published != c.published) {
		ix.remove(e) // a restore took the listing back to before its publication
		e = nil
	}
	if e == nil {
		e = ix.insert(c)
	}
	if e.trust != c.trust {
		ix.move(e.resource) // trust decides which of its listings comes first
	}
	ix.revision += int64(c.version - e.version)
	ix.newest = max(ix.newest, c.published)
	e.summary, e.generation, e.item, e.itemBytes = c.summary, ix.generation, c.item, c.itemBytes
	ix.setOffers(e, c)
	ix.setDocument(e, c)
}

func (ix *catalogIndex) insert(c *change) *entry {
	r := ix.resources[c.key]
	if r == nil {
		r = &resource{position: position{key: c.key}}
		ix.resources[c.key] = r
	}
	e := &entry{resource: r, slot: uint32(len(ix.entries))}
	if last := len(ix.freeSlots) - 1; last >= 0 {
		e.slot, ix.freeSlots = ix.freeSlots[last], ix.freeSlots[:last]
		ix.entries[e.slot] = e
	} else {
		ix.entries = append(ix.entries, e)
	}
	ix.byID[c.id], r.entries = e, append(r.entries, e)
	ix.move(r)
	return e
}

func (ix *catalogIndex) remove(e *entry) {
	ix.setOffers(e, &change{})
	ix.setDocument(e, &change{})
	ix.revision -= int64(e.version)
	ix.entries[e.slot], ix.freeSlots = nil, append(ix.freeSlots, e.slot)
	delete(ix.byID, e.id)

	r := e.resource
	ix.move(r)
	if r.entries = slices.DeleteFunc(r.entries, func(other *entry) bool { return other == e }); len(r.entries) == 0 {
		delete(ix.resources, r.key)
	}
}

func (ix *catalogIndex) setOffers(e *entry, c *change) {
	for i := range c.offers {
		c.offers[i].resource, c.offers[i].entry = e.resource, e.slot
	}
	if !slices.Equal(e.offers, c.offers) {
		e.offers = c.offers
		ix.move(e.resource)
	}
}

func (ix *catalogIndex) setDocument(e *entry, c *change) {
	if e.indexed == c.indexed {
		return
	}
	e.indexed = c.indexed
	if c.item == nil {
		ix.ranker.Remove(e.slot)
		delete(ix.newTexts, e)
		return
	}
	ix.ranker.Put(e.slot, c.document)
	ix.newTexts[e] = c.text
}

// move notes that reorder must put a resource's offers in place again.
func (ix *catalogIndex) move(r *resource) {
	if !r.moving {
		r.moving, ix.moved = true, append(ix.moved, r)
	}
}

// reorder takes the offers of the moved resources out of ix.offers, and merges their current ones back in.
func (ix *catalogIndex) reorder() {
	if len(ix.moved) == 0 {
		return
	}
	// Offers before the earliest moved resource stay where they are. A new resource has no position yet, and no offers to take out.
	from := len(ix.offers)
	for _, r := range ix.moved {
		if r.published != 0 {
			from = min(from, after(ix.offers, position{published: r.published - 1}))
		}
	}
	kept := slices.DeleteFunc(ix.offers[from:], func(o offer) bool { return o.resource.moving })
	for _, r := range ix.moved {
		r.moving = false
		slices.SortFunc(r.entries, byPrecedence)
		for i, e := range r.entries {
			if i == 0 || e.published < r.published {
				r.published = e.published
			}
		}
	}
	ix.offers, ix.moved = merge(ix.offers[:from+len(kept)], ix.moved), nil
	ix.selections.Purge()
}

func (ix *catalogIndex) takeNewTexts() []embedTask {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	tasks := make([]embedTask, 0, len(ix.newTexts))
	for e, text := range ix.newTexts {
		tasks = append(tasks, embedTask{entry: e, id: e.id, text: text, digest: e.indexed.text})
	}
	ix.newTexts = map[*entry]string{}
	return tasks
}

// attach gives entries their vectors, and returns the tasks that still lack one. It drops a task whose entry has other text by now.
func (ix *catalogIndex) attach(tasks []embedTask, vectors map[digest]embedding.Vector) (remaining []embedTask) {
	ix.mu.Lock()
	defer ix.mu.Unlock()
	for _, task := range tasks {
		switch e, vector := task.entry, vectors[task.digest]; {
		case e.indexed.text != task.digest || ix.ranker.HasVector(e.slot):
		case vector == nil:
			remaining = append(remaining, task)
		default:
			ix.ranker.SetVector(e.slot, vector)
		}
	}
	lackingGauge.Set(float64(ix.ranker.WithoutVector()))
	return remaining
}

func (ix *catalogIndex) lackingVectors() int {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	return ix.ranker.WithoutVector()
}
