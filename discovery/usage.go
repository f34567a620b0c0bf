package discovery

import (
	"context"
	"time"

	"github.com/souk402/souk/sdk/x402"
)

// A Usage sums up the settlements that published listings show one by one.
type Usage struct {
	X402Version int       `json:"x402Version"`
	Network     string    `json:"network"`
	Listings    int       `json:"listings"`
	Settlements int64     `json:"settlements"`
	LastSettled time.Time `json:"lastSettled,omitzero"`
}

// usageFilter reads the required network parameter. Testnet's payments are free, so they are never added to pubnet's.
func usageFilter(rawQuery, payTo string) (Filter, error) {
	f := Filter{PayTo: payTo}
	if err := (Parameters{"network": &f.Network}).Read(rawQuery, "network"); err != nil {
		return f, err
	}
	return f, f.validate()
}

func (s *Service) listingUsage(ctx context.Context, id, rawQuery string) (Usage, error) {
	f, err := usageFilter(rawQuery, "")
	if err != nil {
		return Usage{}, err
	}
	l, err := s.readListing(ctx, id)
	if err != nil {
		return Usage{}, err
	}
	if l.Network != f.Network {
		return Usage{}, InvalidParameter("network", "must be the listing's own, "+l.Network)
	}
	return Usage{X402Version: x402.Version, Network: l.Network, Listings: 1, Settlements: l.Settlements, LastSettled: l.LastSettled}, nil
}

func (s *Service) sellerUsage(ctx context.Context, payTo, rawQuery string) (Usage, error) {
	if payTo == "" {
		return Usage{}, InvalidParameter("payTo", "is empty")
	}
	f, err := usageFilter(rawQuery, payTo)
	if err != nil {
		return Usage{}, err
	}
	if err := s.awaitCatalog(ctx); err != nil {
		return Usage{}, err
	}
	return s.index.usage(f), nil
}

func (ix *catalogIndex) usage(f Filter) Usage {
	ix.mu.RLock()
	defer ix.mu.RUnlock()
	usage := Usage{X402Version: x402.Version, Network: f.Network}
	for _, first := range ix.selection(criteriaOf(f)).firstOffers {
		listing := &ix.entries[ix.offers[first].entry].item.Souk.Listings[0]
		usage.Listings, usage.Settlements = usage.Listings+1, usage.Settlements+listing.Settlements
		if listing.LastSettled.After(usage.LastSettled) {
			usage.LastSettled = listing.LastSettled
		}
	}
	return usage
}
