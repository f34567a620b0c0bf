package bazaar

import (
	"context"
	"fmt"
	"time"

	"github.com/souk402/souk/sdk/x402"
)

// maxLightUse is how many listings a sender can make in an hour and still count as having used little.
const maxLightUse = 20

// A share is what one sender holds of the catalog's hourly quota.
type share struct {
	keyed bool
	// bySender counts its listings, and byPayee those of them that pay the owner in question.
	bySender, byPayee int
}

func (s share) plus(other share) share {
	return share{keyed: s.keyed, bySender: s.bySender + other.bySender, byPayee: s.byPayee + other.byPayee}
}

// ceiling returns the hour's total at which the holder of a share gets no more listings.
//
// The first half of the quota is open to anyone, and the rest is kept for those who
// have used little. Addresses are cheap, so the last tenth is for API keys. Payees are
// free, so a new one earns its address only a tenth more: enough for sellers behind one proxy.
func (q Quotas) ceiling(s share) int {
	tenth := q.Total / 10
	light, half := min(tenth, maxLightUse), q.Total-5*tenth
	switch {
	case s.keyed && s.bySender < light:
		return q.Total
	case s.keyed:
		// A key leaves as many places free as it holds.
		return max(half, q.Total-s.bySender)
	case s.bySender < light:
		return q.Total - tenth
	case s.byPayee < light:
		return half + tenth
	default:
		return half
	}
}

// The listings of network $1 that have taken a place since $2.
const (
	confirmedSince = `network = $1 AND confirmed_at > $2`
	toolsSince     = `network = $1 AND trust = 'settled' AND published_at > $2`
)

// shareOf counts what a sender holds of confirmedSince or toolsSince.
func (r *round) shareOf(ctx context.Context, places, network string, sender x402.Sender, owner string) (share, error) {
	s := share{keyed: sender.Keyed()}
	err := r.query(ctx, `SELECT count(*), count(*) FILTER (WHERE owner = $4) FROM listings WHERE sender = $3 AND `+places,
		[]any{network, r.now.Add(-time.Hour), sender, owner}, &s.bySender, &s.byPayee)
	if err != nil {
		return s, fmt.Errorf("count a sender's new listings: %w", err)
	}
	return s, nil
}

// contended reports whether an hour's total is high enough for shares to matter. Until then they are not counted.
func (q Quotas) contended(total int) bool { return total >= q.Total/2 }

// chargeLighterSender moves a listing that was never confirmed to this sale's sender, if that one has used less.
// Otherwise a sender with no share left could hold a seller's resource back by proposing it first.
func (r *recording) chargeLighterSender(ctx context.Context, round *round, e *entry) error {
	if e.check == nil || !e.confirmedAt.IsZero() || e.sender == r.sale.Sender {
		return nil
	}
	present, err := round.shareOf(ctx, confirmedSince, e.network, e.sender, e.owner)
	if err != nil {
		return err
	}
	next, err := round.shareOf(ctx, confirmedSince, e.network, r.sale.Sender, r.owner)
	if q := round.catalog.config.Quotas; q.ceiling(next) > q.ceiling(present) {
		e.sender = r.sale.Sender
	}
	return err
}
