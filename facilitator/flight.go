package facilitator

import (
	"context"
	"fmt"
	"math/big"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/souk402/souk/facilitator/sponsor"
	"github.com/souk402/souk/internal/platform/fair"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

// A flight is a settlement that is still pending or still holds a channel, as
// read at the start of a pass.
type flight struct {
	landing.Authorization
	id            uuid.UUID
	pending       bool
	abandoned     bool       // our own transaction has failed, or has been refused for good
	decidedIn     uint32     // once it is not pending
	share         fair.Share // of its subject, and more exact while it holds a channel
	subjectBudget int64

	submission sponsor.Submission // the latest, without its envelope
	signedIn   uint32
	lastLedger uint32           // in which our transaction is valid
	repriced   bool             // one has failed for want of rent, and was sent again
	channel    *sponsor.Channel // nil once released

	watch *watch
	sweep landing.Sweep
}

// isLive reports whether our own transaction may still land the payment.
func (f *flight) isLive() bool { return f.pending && !f.abandoned && f.channel != nil }

// resetDistance is more ledgers than any two healthy nodes differ by.
const resetDistance = 20

// predatesReset reports whether f is from before a test network was reset.
func (f *flight) predatesReset(ledger uint32) bool { return ledger+resetDistance < f.signedIn }

// needsWatching is false for a payment from before a reset that has given up its channel. It
// stays pending, since its authorization is good on the new network, perhaps for months.
func (f *flight) needsWatching(ledger uint32) bool {
	return f.channel != nil || !f.predatesReset(ledger)
}

// loadFlights orders by id, so that replicas lock rows in the same order. The
// first LIMIT keeps a plan made for an empty table from scanning a full one.
func (n *network) loadFlights(ctx context.Context) ([]*flight, error) {
	ctx, cancel := context.WithTimeout(ctx, databasePatience)
	defer cancel()
	rows, _ := n.pool.Query(ctx, `
		SELECT s.id, s.asset, s.payer, s.pay_to, s.amount::text, s.nonce, s.expiration_ledger, s.simulated_ledger,
		       s.state = 'pending', s.failure_code IS NOT NULL, coalesce(s.ledger, 0), coalesce(c.share, ARRAY[s.subject, '', '']), s.subject_budget,
		       u.attempt, u.hash, u.inner_hash, u.resource_fee, u.bid, u.signed_ledger, attempts.first_signed, attempts.repriced,
		       coalesce(c.address, ''), coalesce(c.number, 0), coalesce(c.sequence, 0)
		FROM (SELECT id FROM settlements WHERE network = $1 AND state = 'pending'
		      UNION SELECT settlement_id FROM channels WHERE network = $1 AND settlement_id IS NOT NULL) AS open
		JOIN LATERAL (SELECT * FROM settlements WHERE id = open.id LIMIT 1) s ON true
		JOIN LATERAL (SELECT * FROM submissions WHERE settlement_id = s.id ORDER BY attempt DESC LIMIT 1) u ON true
		JOIN LATERAL (SELECT min(signed_ledger) AS first_signed, bool_or(repriced) AS repriced
		              FROM submissions WHERE settlement_id = s.id) attempts ON true
		LEFT JOIN channels c ON c.settlement_id = s.id
		ORDER BY s.id`, n.id)
	flights, err := pgx.CollectRows(rows, scanFlight)
	if err != nil {
		return nil, fmt.Errorf("load open settlements: %w", err)
	}
	return flights, nil
}

func scanFlight(row pgx.CollectableRow) (*flight, error) {
	f := new(flight)
	var asset, payer, payTo, amount string
	var channel sponsor.Channel
	var firstSigned uint32
	u := &f.submission
	err := row.Scan((*[16]byte)(&f.id), &asset, &payer, &payTo, &amount, &f.Nonce, &f.Expiration, &f.Since,
		&f.pending, &f.abandoned, &f.decidedIn, &f.share, &f.subjectBudget,
		&u.Attempt, &u.Hash, &u.InnerHash, &u.ResourceFee, &u.Bid, &f.signedIn, &firstSigned, &f.repriced,
		&channel.Address, &channel.Number, &channel.Sequence)
	if err != nil {
		return nil, err
	}
	f.Asset, f.From, f.To = stellar.MustAddress(asset), stellar.MustAddress(payer), stellar.MustAddress(payTo)
	f.Amount, _ = new(big.Int).SetString(amount, 10)
	f.lastLedger = lastLedger(f.Expiration, firstSigned)
	if channel.Address != "" {
		f.channel = &channel
	}
	return f, nil
}
