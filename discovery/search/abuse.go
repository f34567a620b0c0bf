package search

import (
	"hash/crc32"
	"math"
	"math/bits"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unique"

	"golang.org/x/net/publicsuffix"
)

// Penalties are in the units of a score, where a good match is about 0.25
// above an unrelated listing.
const (
	// stuffingPenalty is what a field loses if it has none of the variety expected of it.
	stuffingPenalty = 0.7

	// A seller's listings past the first few each lose crowdingPenalty more than the last.
	uncrowded       = 3
	crowdingPenalty = 0.04
	// A listing also loses copyPenalty for each better one that it nearly copies.
	copyPenalty = 0.1
	// copyOverlap is the share of their stems that near-copies have in common.
	copyOverlap = 0.75

	// Past this many candidates, a search passes over each seller that has had its first
	// few. Those few, from this many sellers, also end the turn of their owner or site.
	patience = 1000
	// A listing is compared with this many of the best.
	maxCompared = 20
)

// stuffing returns what a document loses when a field has too few distinct
// stems for its length. Capping repeats is not enough: they also pull the
// embedding towards the repeated words.
func (f *field) stuffing(length, distinct int) float64 {
	expected := min(math.Floor(math.Pow(float64(length), f.variety)), float64(length))
	return stuffingPenalty * max(expected-float64(distinct), 0) / max(expected, 1)
}

// A sketch has one bit set for each of a document's first stems.
type sketch [4]uint64

// maxSketched is how many. More would fill the bits and make long texts look alike.
const maxSketched = 96

// A sketchBit is a stem's bit. One with digits has none, because numbering copies does not make them differ.
type sketchBit struct {
	exists bool
	place  uint8
}

func sketchBitOf(stem string) sketchBit {
	return sketchBit{exists: !strings.ContainsFunc(stem, unicode.IsDigit), place: uint8(crc32.ChecksumIEEE([]byte(stem)))}
}

func (s *sketch) add(bit sketchBit) {
	if bit.exists {
		s[bit.place/64] |= 1 << (bit.place % 64)
	}
}

func (s *sketch) copies(other *sketch) bool {
	shared, all := 0, 0
	for i := range s {
		shared += bits.OnesCount64(s[i] & other[i])
		all += bits.OnesCount64(s[i] | other[i])
	}
	return float32(shared) >= copyOverlap*float32(all)
}

// A seller is an owner on a site. With one of the two unset, it stands for all
// of an owner's listings, or all of a site's.
type seller struct {
	owner, site unique.Handle[string]
}

var unknown = unique.Make("")

func sellerOf(owner string, address *url.URL) seller {
	return seller{owner: unique.Make(owner), site: unique.Make(site(address))}
}

// site is the part of a URL that costs money to get. Subdomains and ports are
// free, and loopback or a scheme such as mcp:// is nobody's.
func site(address *url.URL) string {
	if address.Scheme != "http" && address.Scheme != "https" {
		return ""
	}
	host := strings.TrimSuffix(strings.ToLower(address.Hostname()), ".")
	if ip, err := netip.ParseAddr(host); err == nil {
		if ip.IsLoopback() {
			return ""
		}
		return host
	}
	domain, _ := publicsuffix.EffectiveTLDPlusOne(host) // blank for localhost
	return domain
}

// A crowd keeps one seller from filling a page. It sees candidates best first.
//
// A listing loses to better ones with its owner or on its site, and to no
// others, or a copy could bury its original. A stranger can name any owner and
// sites have tenants, so only a seller's first few count against its neighbours.
type crowd struct {
	queues   map[seller]*queue
	admitted int
	// full are the owners and sites whose turn has ended.
	full []seller
}

// A queue is the candidates seen so far of a seller, an owner or a site.
type queue struct {
	seen, distinct int
	originals      []original
}

type original struct {
	sketch sketch
	copies int
}

// admit returns what a candidate loses.
func (c *crowd) admit(candidate *record) float32 {
	c.admitted++
	groups := make([]seller, 0, 2)
	if candidate.owner != unknown {
		groups = append(groups, seller{owner: candidate.owner})
	}
	if candidate.site != unknown {
		groups = append(groups, seller{site: candidate.site})
	}
	if len(groups) == 0 {
		return 0
	}
	penalty, repeated := c.place(candidate.seller, &candidate.sketch, true)
	counts := repeated == nil && c.queues[candidate.seller].distinct <= uncrowded
	for _, group := range groups {
		shared, _ := c.place(group, &candidate.sketch, counts)
		penalty = max(penalty, shared)
	}
	return penalty
}

// shuts reports whether a candidate is to be passed over, which bounds the work that a flood can cause.
func (c *crowd) shuts(candidate *record) bool {
	if c.admitted < patience {
		return false
	}
	own := c.queues[candidate.seller]
	return own != nil && own.seen >= uncrowded || slices.ContainsFunc(c.full, func(full seller) bool {
		return full == seller{owner: candidate.owner} || full == seller{site: candidate.site}
	})
}

// place returns what a candidate loses to a queue, and the original that it
// nearly copies, if any. With join, it then counts against later candidates.
func (c *crowd) place(key seller, s *sketch, join bool) (penalty float32, repeated *original) {
	q := c.queues[key]
	if q == nil {
		q = new(queue)
		c.queues[key] = q
	}
	penalty = float32(crowdingPenalty * float32(max(q.distinct+1-uncrowded, 0)))
	if at := slices.IndexFunc(q.originals, func(o original) bool { return o.sketch.copies(s) }); at >= 0 {
		repeated = &q.originals[at]
		penalty += float32(copyPenalty * float32(repeated.copies+1))
	}
	if !join {
		return penalty, repeated
	}
	if q.seen++; q.seen == patience {
		c.full = append(c.full, key)
	}
	if repeated != nil {
		repeated.copies++
	} else if q.distinct++; q.distinct <= maxCompared {
		q.originals = append(q.originals, original{sketch: *s})
	}
	return penalty, repeated
}
