package bazaar

import (
	"context"
	"fmt"
	"time"

	"github.com/souk402/souk/sdk/x402"
)

// newcomerLimit is how many listings a sender can make in an hour before it stops counting as a newcomer.
const newcomerLimit = 20

// A share is what one sender holds of the catalog's hourly quota.
type share struct {
	keyed bool
	// bySender counts its listings, and byPayee those of them that pay the owner in question.
	bySender, byPayee int
}

func (s share) plus(other share) share {
	return share{keyed: s.keyed, bySender: s.bySender + other.bySender, byPayee: s.byPayee + other.byPayee}
}

// ceiling returns how many listings the whole catalog may have taken this hour before this sender is refused.
//
// The first half of the quota is open to anyone, and the rest is kept for newcomers.
// Client addresses are cheap to get, so the last tenth is only for API keys. A busy address with a new
// payee may be a proxy with several sellers behind it, so it gets one tenth more, and no more because payees cost nothing.
func (q Quotas) ceiling(s share) int {
	tenth := q.Total / 10
	few, half := min(tenth, newcomerLimit), q.openHalf()
	switch {
	case s.keyed && s.bySender < few:
		return q.Total
	case s.keyed:
		// A key that has N listings must leave room for N more from other senders.
		return max(half, q.Total-s.bySender)
	case s.bySender < few:
		return q.Total - tenth
	case s.byPayee < few:
		return half + tenth
	default:
		return half
	}
}

// openHalf is the part of the catalog's quota that is not kept for newcomers.
func (q Quotas) openHalf() int { return q.Total - 5*(q.Total/10) }

// The listings of network $1 that count against the catalog's quota since $2: confirmed ones, and published unconfirmed tools.
const (
	confirmedSince = `network = $1 AND confirmed_at > $2`
	toolsSince     = `network = $1 AND trust = 'settled' AND published_at > $2`
)

// shareOf counts what a sender holds of confirmedSince or toolsSince.
func (tx *catalogTx) shareOf(ctx context.Context, condition, network string, sender x402.Sender, owner string) (share, error) {
	s := share{keyed: sender.Keyed()}
	err := tx.queryRow(ctx, `SELECT count(*), count(*) FILTER (WHERE owner = $4) FROM listings WHERE sender = $3 AND `+condition,
		[]any{network, tx.now.Add(-time.Hour), sender, owner}, &s.bySender, &s.byPayee)
	if err != nil {
		return s, fmt.Errorf("count a sender's new listings: %w", err)
	}
	return s, nil
}

// contended reports whether an hour's total is high enough for shares to matter. Until then they are not counted.
func (q Quotas) contended(total int) bool { return total >= q.Total/2 }

// moveToSenderWithMoreRoom charges a listing that was never confirmed to this sale's sender, if that sender has more room
// in the quota. Otherwise a sender with no share left could hold a seller's resource back by proposing it first.
func (tx *catalogTx) moveToSenderWithMoreRoom(ctx context.Context, s proposedSale, e *entry) error {
	if e.check == nil || !e.confirmedAt.IsZero() || e.sender == s.Sender {
		return nil
	}
	present, err := tx.shareOf(ctx, confirmedSince, e.network, e.sender, e.owner)
	if err != nil {
		return err
	}
	next, err := tx.shareOf(ctx, confirmedSince, e.network, s.Sender, s.Owner)
	if q := tx.catalog.config.Quotas; q.ceiling(next) > q.ceiling(present) {
		e.sender = s.Sender
	}
	return err
}
