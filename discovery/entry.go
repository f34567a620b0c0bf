package discovery

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"errors"
	"hash/maphash"
	"strings"
	"unique"

	"github.com/go-json-experiment/json"
	"github.com/google/uuid"

	"github.com/souk402/souk/bazaar"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/discovery/search"
	"github.com/souk402/souk/sdk/stellar"
)

// A resource is what one item shows: the same thing for sale, on however many networks.
type resource struct {
	position
	// entries are sorted by byPrecedence. Withdrawn ones are kept, so that the resource keeps its position.
	entries []*entry
	moving  bool // its offers are being replaced
}

type resourceKey [16]byte

func keyOf(l *bazaar.Listing) resourceKey {
	identity := []string{string(l.Content.Kind), l.Content.Resource, l.Content.Method, l.Content.ToolName}
	if l.Content.Kind == bazaar.MCP {
		// Unrelated sellers share tool URLs such as mcp://tool/search.
		identity = append(identity, l.Owner)
	}
	sum := sha256.Sum256([]byte(strings.Join(identity, "\x00")))
	return resourceKey(sum[:len(resourceKey{})])
}

// A position is a resource's place in the listing order: its first publication
// on any network. Nothing that happens later moves it, which keeps cursors exact.
type position struct {
	published int64 // Unix microseconds
	key       resourceKey
}

func (p position) compare(q position) int {
	return cmp.Or(cmp.Compare(p.published, q.published), bytes.Compare(p.key[:], q.key[:]))
}

// An entry is a listing that has been published at some time.
type entry struct {
	summary
	resource   *resource
	slot       uint32 // in catalogIndex.entries, and its id in the search index
	generation uint32 // the index's generation when the catalog last sent this listing

	// The rest is zero while the listing is withdrawn.
	item      *Item
	itemBytes int // its length as JSON
	offers    []offer
	indexed   indexed
}

// A summary is what ordering needs of a listing.
type summary struct {
	id        uuid.UUID
	published int64 // Unix microseconds
	version   int
	trust     int // bazaar.Trust.Rank
	pubnet    bool
}

// indexed identifies what the search index holds for an entry.
type indexed struct {
	text digest
	// fields is a hash that also covers the owner and which field holds which words, since text covers neither.
	fields uint64
}

var fieldsSeed = maphash.MakeSeed()

func indexedOf(d search.Document, text string) indexed {
	fields := [...]string{d.Name, d.Tool, d.Description, strings.Join(d.Tags, " "), d.Resource, d.Schema, d.Owner}
	return indexed{text: sha256.Sum256([]byte(text)), fields: maphash.Comparable(fieldsSeed, fields)}
}

type digest = [sha256.Size]byte

// byTrustThenAge breaks ties in search: trust, then age, then id. A seller cannot improve any of these by paying itself.
func byTrustThenAge(a, b *entry) int {
	switch {
	case a.trust != b.trust:
		return cmp.Compare(b.trust, a.trust)
	case a.published != b.published:
		return cmp.Compare(a.published, b.published)
	}
	return bytes.Compare(a.id[:], b.id[:])
}

// byPrecedence orders the listings of a resource: the most trusted first, and then pubnet before testnet.
func byPrecedence(a, b *entry) int {
	if a.trust == b.trust && a.pubnet != b.pubnet {
		if a.pubnet {
			return -1
		}
		return 1
	}
	return byTrustThenAge(a, b)
}

// A change is a listing made ready for the index, so that little is left to do under its lock.
type change struct {
	summary
	key resourceKey

	// The rest is zero for a listing that is not to be shown.
	item      *Item
	itemBytes int
	offers    []offer
	document  *search.Analysis
	text      string // what the model embeds
	indexed   indexed
}

// newChange returns, along with any error, a change that hides the listing.
func newChange(l *bazaar.Listing, accepted Assets) (change, error) {
	hidden := change{key: keyOf(l), summary: summary{
		id: l.ID, published: l.PublishedAt.UnixMicro(), version: l.Version, trust: l.Trust.Rank(), pubnet: l.Network == stellar.Pubnet.ID,
	}}
	if l.State != bazaar.Published || l.ContentWithheld {
		return hidden, nil
	}
	c, extensions := hidden, ","+rules.ExtensionKey+","+strings.Join(l.Content.Extensions, ",")+","
	c.offers = make([]offer, len(l.Content.Accepts))
	for i, accept := range l.Content.Accepts {
		payTo, badPayTo := stellar.ParseAddress(accept.PayTo)
		units, badAmount := stellar.ParseAmount(accept.Amount)
		if err := errors.Join(badPayTo, badAmount); err != nil {
			return hidden, err
		}
		c.offers[i] = offer{
			payTo: unique.Make(payTo), payee: unique.Make(payTo.Base()), amount: amount(units.String()), published: c.published,
			terms: unique.Make(terms{kind: string(l.Content.Kind), scheme: accept.Scheme, network: accept.Network, asset: accept.Asset, extensions: extensions}),
		}
	}
	c.item = newItem(l, accepted)
	encoded, err := json.Marshal(c.item)
	if err != nil {
		return hidden, err
	}
	c.itemBytes = len(encoded)
	document := Document(&l.Content, l.Owner)
	c.document, c.text = document.Analyze(), document.Text()
	c.indexed = indexedOf(document, c.text)
	return c, nil
}

// Document returns what search knows of a listing.
func Document(content *bazaar.Content, owner string) search.Document {
	return search.Document{
		Name: content.ServiceName, Tool: content.ToolName, Description: content.Description, Tags: content.Tags,
		Resource: content.Resource, Schema: search.SchemaText(content.Bazaar.Info, content.Bazaar.Schema), Owner: owner,
	}
}
