package discovery

import (
	"context"
	"time"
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
	if _, err := (parameters{"network": &f.Network}).read(rawQuery); err != nil {
		return f, err
	}
	if f.Network == "" {
		return f, InvalidParameter("network", "is required")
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
	return Usage{X402Version: x402Version, Network: l.Network, Listings: 1, Settlements: l.Settlements, LastSettled: l.LastSettled}, nil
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
	firstOffers, lastSettled := ix.selection(criteriaOf(f)).firstOffers, int64(0)
	usage := Usage{X402Version: x402Version, Network: f.Network, Listings: len(firstOffers)}
	for _, first := range firstOffers {
		e := ix.entries.values[ix.offers[first].entry]
		usage.Settlements, lastSettled = usage.Settlements+e.settlements, max(lastSettled, e.lastSettled)
	}
	if len(firstOffers) > 0 {
		usage.LastSettled = time.UnixMicro(lastSettled).UTC()
	}
	return usage
}
