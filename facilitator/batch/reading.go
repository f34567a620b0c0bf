package batch

import (
	"context"
	"fmt"
	"time"

	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

const (
	// resetAge is how old a reading must be before a lower ledger means that a test network was reset, and not that a node lags.
	resetAge = 2 * time.Minute
	// proofLedgers is how long after it expires a payout may stay pending before its channel moves on without it.
	proofLedgers = 12
)

// A reading is a channel's state as the chain showed it.
type reading struct {
	channel.State
	ledger uint32
	at     time.Time // when it was asked for
	// mayReset is set on a test network.
	mayReset bool
	// ended is the channel's payout, if it could no longer land after this ledger. Its record is nil unless it did land.
	ended  *payout
	record *store.Payment
}

// A movement is what a reading means for a channel's rows of channel_sales.
type movement struct {
	// forfeit is set if the channel has closed, so that what is unclaimed never will be.
	forfeit bool
	// paid is set if rows may have been paid, and no payout of ours is left that could be what paid them.
	paid bool
	by   *store.Payment // nil if it was not ours
}

// observe brings an account up to date with the chain.
func (a *account) observe(r reading) (moved movement) {
	// Nothing but a lagging or faulty node, or a reset, shows a channel going backwards. Believing it would throw vouchers away.
	backwards := r.ledger < a.readLedger || r.RefundNonce < a.RefundNonce || a.TotalClaimed.Exceeds(r.TotalClaimed) ||
		r.RefundNonce == a.RefundNonce && a.Balance.Exceeds(r.Balance)
	reset := backwards && r.mayReset && r.at.Sub(a.readAt) > resetAge
	if !backwards || reset {
		moved.forfeit = reset || r.RefundNonce != a.RefundNonce
		moved.paid = moved.forfeit || r.TotalClaimed.Exceeds(a.TotalClaimed)
		a.State, a.readLedger, a.readAt = r.State, r.ledger, r.at
	}
	if moved.forfeit {
		a.voucher = channel.VoucherState{}
	}
	// The chain is ahead of the charges if the database has lost some, or if the seller has claimed a whole voucher.
	if moved.forfeit || a.TotalClaimed.Exceeds(a.charged) {
		a.charged, a.period = a.TotalClaimed, period{start: a.TotalClaimed}
	}
	if a.payout != nil && (reset || r.ended != nil && *r.ended == *a.payout) {
		a.payout, moved.paid, moved.by = nil, true, r.record
		if a.failedPayouts++; r.record != nil {
			a.failedPayouts, a.owedSince = 0, r.at
		}
	}
	if a.owed().IsZero() {
		a.failedPayouts, a.owedSince = 0, time.Time{}
	}
	// A seller that redeems by itself ends the period too.
	if moved.paid = moved.paid && a.payout == nil; moved.paid && a.TotalClaimed.Exceeds(a.period.start) {
		a.period = period{start: a.charged}
	}
	return moved
}

// read asks the chain for up to stellarrpc.MaxKeys channels, and the engine what became of their payouts.
func (d *Desk) read(ctx context.Context, atLeast uint32, accounts ...*account) ([]reading, error) {
	channels, records := make([]channel.Channel, len(accounts)), map[payout]*store.Payment{}
	for i, a := range accounts {
		if channels[i] = a.Channel; a.payout == nil {
			continue
		}
		if _, known := records[*a.payout]; !known {
			record, err := d.engine.Find(ctx, a.ReceiverAuthorizer, a.payout.nonce)
			if err != nil {
				return nil, err
			}
			if records[*a.payout] = record; record != nil && !d.mayPredateReset(record) {
				atLeast = max(atLeast, record.Ledger)
			}
		}
	}

	asked := d.now()
	rpc, err := d.engine.CurrentRPC(atLeast)
	if err != nil {
		return nil, err
	}
	states, ledger, err := channel.ReadStates(ctx, rpc, channels...)
	if err != nil {
		return nil, fmt.Errorf("read payment channels: %w", err)
	}
	readings := make([]reading, len(accounts))
	for i, a := range accounts {
		readings[i] = reading{State: states[i], ledger: ledger, at: asked, mayReset: d.network == stellar.Testnet}
		if a.payout == nil {
			continue
		}
		// Even after our transaction has failed, anyone who saw its authorization can land it until it expires.
		switch record := records[*a.payout]; {
		case record != nil && record.State == store.Settled:
			readings[i].ended, readings[i].record = a.payout, record
		case (record == nil || record.State == store.Failed) && ledger > a.payout.expiration, ledger > a.payout.expiration+proofLedgers:
			readings[i].ended = a.payout
		}
	}
	return readings, nil
}

// mayPredateReset reports whether a payout's ledger may be of a test network that is gone, which no node will ever reach.
func (d *Desk) mayPredateReset(payout *store.Payment) bool {
	return d.network == stellar.Testnet && payout.FinishedAt != nil && d.now().Sub(*payout.FinishedAt) > resetAge
}

// readFor gives an attempt a reading of its channel, whose payout may be nil.
func (d *Desk) readFor(ctx context.Context, t *attempt, atLeast uint32, pending *payout) error {
	ctx, cancel := context.WithTimeout(d.engine.OnBehalfOf(ctx, t.caller, t.payment), readTimeout)
	defer cancel()
	readings, err := d.read(ctx, atLeast, &account{Channel: t.channel, payout: pending})
	if err != nil {
		d.engine.Report(ctx, "payment_channels", err)
		return errUnread
	}
	t.reading = &readings[0]
	return nil
}
