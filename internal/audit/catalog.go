package audit

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/souk402/souk/bazaar/logformat"
	"github.com/souk402/souk/bazaar/rules"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/bazaar"
	"github.com/souk402/souk/sdk/x402"
)

const pollInterval = 100 * time.Millisecond

// An offer is what a buyer acts on. A valid log is no use if the catalog shows
// buyers something else, so the two are compared.
type offer struct {
	version             int
	state, owner, trust string
	// terms is a digest of the resource and its payment options, if they are shown.
	terms logformat.Hash
}

var offerSeed = maphash.MakeSeed()

// fingerprint is an eight-byte hash of an offer. The service does not know the seed, so it cannot make two collide.
func (o offer) fingerprint() uint64 { return maphash.Comparable(offerSeed, o) }

type terms struct {
	Resource     string              `json:"resource"`
	Accepts      []x402.Requirements `json:"accepts"`
	OtherOptions []rules.OtherOption `json:"otherOptions"`
}

// digest keeps the options' order, since stock buyers pay the first. It leaves out the options on
// the given networks, which belong to the resource's other listings.
func (t terms) digest(others ...string) logformat.Hash {
	text := fmt.Appendf(nil, "%q", t.Resource)
	add := func(place string, o x402.Requirements) {
		if !slices.Contains(others, o.Network) {
			text = fmt.Appendf(text, "%q", []string{place, o.Scheme, o.Network, o.Asset, o.PayTo, o.Amount})
		}
	}
	for _, o := range t.Accepts {
		add("accepts", o)
	}
	for _, o := range t.OtherOptions {
		add(strconv.Itoa(o.Position), o.Requirements)
	}
	return logformat.Digest(text)
}

func loggedOffer(record logformat.Record, content jsontext.Value) offer {
	o := offer{version: record.Version, state: record.State, owner: record.Owner, trust: record.Trust}
	var t terms
	if record.State == published && json.Unmarshal(content, &t) == nil {
		o.terms = t.digest()
	}
	return o
}

// An item is the part of a discovery item that an audit reads.
type item struct {
	terms
	State string `json:"state"`
	Souk  struct {
		OtherOptions []rules.OtherOption   `json:"otherOptions"`
		Listings     []bazaar.ListingFacts `json:"listings"`
	} `json:"souk"`
}

func (i item) offers(state string) map[string]offer {
	offers := map[string]offer{}
	i.OtherOptions = i.Souk.OtherOptions
	for _, l := range i.Souk.Listings {
		o := offer{version: l.Version, state: state, owner: l.Owner, trust: l.Trust}
		if state == published {
			var others []string
			for _, other := range i.Souk.Listings {
				if other.Network != l.Network {
					others = append(others, other.Network)
				}
			}
			o.terms = i.digest(others...)
		}
		offers[l.ID] = o
	}
	return offers
}

// A listingStatus is what the service says of a listing, before any of it is verified: its latest
// version, whether that is in the log yet, and what the catalog shows.
type listingStatus struct {
	latest int
	logged bool
	shown  offer
}

// latest asks for the number of a listing's latest version.
func (a *auditor) latest(ctx context.Context, id string) (int, error) {
	var page logformat.Versions
	err := a.get(ctx, &page, "/discovery/resources/%s/versions?limit=1", id)
	return page.Pagination.Latest, err
}

// awaitStatus reads a listing's status, giving its latest version time to reach the
// log and the catalog. An audit that has failed already waits no longer.
func (a *auditor) awaitStatus(ctx context.Context, id string) (listingStatus, error) {
	deadline := time.Now().Add(a.Timeout)
	latest, err := a.latest(ctx, id)
	if err != nil {
		return listingStatus{}, err
	}
	s := listingStatus{latest: latest}
	for {
		var page logformat.Versions
		if err := a.get(ctx, &page, "/discovery/resources/%s/versions?limit=1&after=%d", id, max(s.latest-1, 0)); err != nil {
			return s, err
		}
		if len(page.Versions) == 0 {
			return s, nil // the version was deleted, so waiting is no use
		}
		var shown item
		// A listing that is in the log and not in the catalog is no error here: compare reports it.
		if err := a.get(ctx, &shown, "/discovery/resources/%s", id); err != nil && !refusedAs(err, codeNoListing) {
			return s, err
		}
		s.logged, s.shown = page.Versions[0].Log != nil, shown.offers(shown.State)[id]
		if (s.logged && s.shown.version >= s.latest) || !time.Now().Before(deadline) || len(a.report.Findings) > 0 {
			return s, nil
		}
		if err := retry.Sleep(ctx, pollInterval); err != nil {
			return s, err
		}
	}
}

// compare checks that the catalog shows the last version of a verified history.
func (a *auditor) compare(ctx context.Context, c *chain, shown offer) error {
	logged := c.offer
	var difference string
	switch {
	case c.hash == logformat.Hash{}:
		return nil // the history has a finding already
	case shown.version > logged.version:
		// The listing may have moved on since the checkpoint, but then its history must have that version too.
		if latest, err := a.latest(ctx, c.id); err != nil || latest >= shown.version {
			return err
		}
		difference = fmt.Sprintf("version %d", shown.version)
	case shown.version == 0:
		difference = "nothing for this listing"
	case shown.version != logged.version:
		difference = fmt.Sprintf("version %d", shown.version)
	case shown.owner != logged.owner:
		difference = fmt.Sprintf("the owner %.69s", shown.owner)
	case shown.state != logged.state:
		difference = fmt.Sprintf("the state %.20s", shown.state)
	case shown.trust != logged.trust:
		difference = fmt.Sprintf("the trust %.20s", shown.trust)
	case shown.terms != logged.terms:
		difference = "another resource, price or payee"
	default:
		return nil
	}
	a.fail(CodeListingDiffers, c.id, "The catalog shows %s, which is not what the latest version, %d, says.", difference, logged.version)
	return nil
}
