package batch

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

// The operator is told when so many payouts of a channel have failed in a row, or when one that owes has gone unread for so long.
const (
	riskyFailures = 3
	riskySilence  = 15 * time.Minute
)

// A channel is read three times in each quarter of the delay, so that two failures do not stop its calls.
// One that owes its seller is read each minute, to leave as much of the delay as can be for redeeming it.
func (p policy) idleReadEvery() time.Duration  { return p.delay / 12 }
func (p policy) owingReadEvery() time.Duration { return min(p.idleReadEvery(), time.Minute) }

func (p policy) needsReading(a *account, m moment) bool {
	every := p.idleReadEvery()
	if !a.owed().IsZero() {
		every = min(p.owingReadEvery(), a.Delay()/12)
	}
	return a.payout != nil || a.readAt.Before(m.lostAt) || m.now.Sub(a.readAt) >= every
}

// Why a channel's charges could be lost unless someone steps in.
const (
	riskWithdrawing = "withdrawing"
	riskUnread      = "unread"
	riskFailing     = "failing"
	riskAbandoned   = "abandoned" // its settling key has been dropped, or the scheme turned off
)

// risk returns one of those, or "".
func (a *account) risk(now time.Time) string {
	late := now.After(a.safeUntil(quartersToAdmit))
	switch {
	case a.owed().IsZero():
		return ""
	case a.WithdrawRequestedAt != 0 && (late || a.failedPayouts > 0):
		return riskWithdrawing
	case late || now.Sub(a.readAt) > riskySilence:
		return riskUnread
	case a.failedPayouts >= riskyFailures:
		return riskFailing
	}
	return ""
}

// A redemption is channels that one transaction can pay out.
type redemption []*account

// cannotWait holds after a failed payout too, since the channel cannot be closed until it has been redeemed.
func (a *account) cannotWait() bool { return a.WithdrawRequestedAt != 0 || a.failedPayouts > 0 }

// plan returns the redemptions that are due, with those that race a withdrawal first.
// When one of a seller's channels is due, all are, since they share the transaction's fee.
func (p policy) plan(accounts []*account, now time.Time) (due []redemption) {
	type group struct {
		sellerKey
		contract, authorizer stellar.Address
	}
	groups := map[group]redemption{}
	for _, a := range accounts {
		if a.payout == nil && !a.owed().IsZero() && !p.isResting(a, now) {
			key := group{sellerOf(a.Config), a.Contract, a.ReceiverAuthorizer}
			groups[key] = append(groups[key], a)
		}
	}
	for key, channels := range groups {
		if p.isDue(channels, p.limits[key.token], now) {
			due = append(due, split(channels)...)
		}
	}
	// Only so many run at once. Those that keep failing go last, or they could take every turn.
	setback := func(r redemption) int { return max(r[0].failedPayouts, riskyFailures) }
	slices.SortFunc(due, func(a, b redemption) int { return cmp.Or(cmp.Compare(setback(a), setback(b)), byUrgency(a[0], b[0])) })
	return due
}

// isResting spaces out a channel's redemptions.
func (p policy) isResting(a *account, now time.Time) bool {
	waited := now.Sub(a.owedSince)
	if a.WithdrawRequestedAt == 0 {
		// After a day of failures, tries are about 75 minutes apart.
		return waited < time.Duration(a.failedPayouts*a.failedPayouts)*p.payoutLife
	}
	// Calls may still be charged during a withdrawal, and each must not buy an urgent redemption of its own.
	return a.owedSince.Unix() > a.WithdrawRequestedAt && a.failedPayouts == 0 && waited < min(p.redeemEvery, a.Delay()/16)
}

func (p policy) isDue(channels redemption, limits limits, now time.Time) bool {
	var owed channel.Amount
	var waited time.Duration
	for _, a := range channels {
		owed, waited = owed.Add(a.owed()), max(waited, now.Sub(a.owedSince))
	}
	patience := p.redeemEvery
	if limits.dust.Exceeds(owed) {
		patience = max(patience, p.delay) // It is not worth its fee, but a channel is read each minute for as long as it owes.
	}
	return slices.ContainsFunc(channels, (*account).cannotWait) || !limits.redeemAt.Exceeds(owed) || waited >= patience
}

func byUrgency(a, b *account) int {
	if aLeaves, bLeaves := a.WithdrawRequestedAt != 0, b.WithdrawRequestedAt != 0; aLeaves != bLeaves {
		return cmp.Compare(b.WithdrawRequestedAt, a.WithdrawRequestedAt)
	}
	return cmp.Or(cmp.Compare(a.WithdrawRequestedAt, b.WithdrawRequestedAt), a.owedSince.Compare(b.owedSince))
}

// split divides a seller's channels among transactions. Each failure halves the company that a channel
// keeps, so one that cannot be paid, or costs too much to restore, soon holds up no other.
func split(channels redemption) (parts []redemption) {
	slices.SortFunc(channels, byUrgency)
	for len(channels) > 0 {
		size, room := 0, channel.MaxClaims
		for size < len(channels) {
			if room = min(room, channel.MaxClaims>>channels[size].failedPayouts); size > 0 && size >= room {
				break
			}
			size++
		}
		parts, channels = append(parts, channels[:size]), channels[size:]
	}
	return parts
}
