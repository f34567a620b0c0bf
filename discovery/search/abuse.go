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
	freeListings    = 3
	crowdingPenalty = 0.04
	// A listing also loses copyPenalty for each better one that it nearly copies.
	copyPenalty = 0.1
	// copyOverlap is the share of their stems that near-copies have in common.
	copyOverlap = 0.75

	// floodThreshold bounds the work that a flood of listings can cause. Once a search has seen this many candidates,
	// it skips further ones from a seller that already has freeListings, and from an owner or a site whose group has this many.
	floodThreshold = 1000
	// maxCompared is how many of a group's best listings a candidate is compared with, to find what it copies.
	maxCompared = 20
)

// stuffing returns the penalty for keyword stuffing, which is when a field has too few distinct
// stems for its length. Capping repeats is not enough: they also pull the
// embedding towards the repeated words.
func (f *field) stuffing(length, distinct int) float64 {
	expected := min(math.Floor(math.Pow(float64(length), f.variety)), float64(length))
	return stuffingPenalty * max(expected-float64(distinct), 0) / max(expected, 1)
}

// A sketch is a fingerprint for finding near-copies. It has one bit set for each of a document's first stems.
type sketch [4]uint64

// maxSketched is how many stems a sketch takes. More would fill the bits and make long texts look alike.
const maxSketched = 96

// add leaves out a stem with digits, because numbering copies does not make them differ.
func (s *sketch) add(stem string) {
	if !strings.ContainsFunc(stem, unicode.IsDigit) {
		bit := uint8(crc32.ChecksumIEEE([]byte(stem)))
		s[bit/64] |= 1 << (bit % 64)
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
// free, and loopback or a scheme such as mcp:// has no site.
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

// A diversifier keeps one seller from filling a page. It is given candidates best first, and returns a penalty for each.
//
// Only better listings with the same owner or site cause a penalty. If any near-copy did, a stranger could bury a
// listing by copying it. A stranger can still name your account as the payee, or rent a subdomain of your site,
// so only the first freeListings of each seller count against other sellers with that owner or site.
type diversifier struct {
	groups   map[seller]*group
	admitted int
	// full holds the owners and sites that have reached floodThreshold.
	full []seller
}

// A group is the candidates seen so far of a seller, an owner or a site.
type group struct {
	seen, distinct int
	originals      []original
}

type original struct {
	sketch sketch
	copies int
}

// admit counts a candidate, and returns its penalty.
func (d *diversifier) admit(candidate *record) float32 {
	d.admitted++
	shared := make([]seller, 0, 2)
	if candidate.owner != unknown {
		shared = append(shared, seller{owner: candidate.owner})
	}
	if candidate.site != unknown {
		shared = append(shared, seller{site: candidate.site})
	}
	if len(shared) == 0 {
		return 0
	}
	penalty, repeated := d.penaltyIn(candidate.seller, &candidate.sketch, true)
	counts := repeated == nil && d.groups[candidate.seller].distinct <= freeListings
	for _, key := range shared {
		other, _ := d.penaltyIn(key, &candidate.sketch, counts)
		penalty = max(penalty, other)
	}
	return penalty
}

// skips reports whether a candidate is left out of the ranking; see floodThreshold.
func (d *diversifier) skips(candidate *record) bool {
	if d.admitted < floodThreshold {
		return false
	}
	own := d.groups[candidate.seller]
	return own != nil && own.seen >= freeListings || slices.ContainsFunc(d.full, func(full seller) bool {
		return full == seller{owner: candidate.owner} || full == seller{site: candidate.site}
	})
}

// penaltyIn returns a candidate's penalty within a group, and the original that it
// nearly copies, if any. With count, the candidate is added to the group.
func (d *diversifier) penaltyIn(key seller, s *sketch, count bool) (penalty float32, repeated *original) {
	g := d.groups[key]
	if g == nil {
		g = new(group)
		d.groups[key] = g
	}
	penalty = float32(crowdingPenalty * float32(max(g.distinct+1-freeListings, 0)))
	if at := slices.IndexFunc(g.originals, func(o original) bool { return o.sketch.copies(s) }); at >= 0 {
		repeated = &g.originals[at]
		penalty += float32(copyPenalty * float32(repeated.copies+1))
	}
	if !count {
		return penalty, repeated
	}
	if g.seen++; g.seen == floodThreshold {
		d.full = append(d.full, key)
	}
	if repeated != nil {
		repeated.copies++
	} else if g.distinct++; g.distinct <= maxCompared {
		g.originals = append(g.originals, original{sketch: *s})
	}
	return penalty, repeated
}
