package batch

import (
	"cmp"
	"slices"
	"time"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
)

// riskyFailures is how many payouts of a channel fail in a row before the operator is told.
const riskyFailures = 3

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

// isAtRisk reports whether a channel's charges could be lost unless the operator steps in.
func (a *account) isAtRisk(now time.Time) bool {
	withdrawing := a.WithdrawRequestedAt != 0
	return !a.owed().IsZero() && (a.failedPayouts >= riskyFailures || withdrawing && a.failedPayouts > 0 || now.After(a.safeUntil(quartersToAdmit)))
}

// A redemption is channels that one transaction can pay out.
type redemption []*account

func (r redemption) isUrgent() bool {
	return slices.ContainsFunc(r, func(a *account) bool { return a.WithdrawRequestedAt != 0 })
}

// plan returns the redemptions that are due, with those that race a withdrawal first.
// When one of a seller's channels is due, all are, since they share the transaction's fee.
func (p policy) plan(accounts []*account, now time.Time) (due []redemption) {
	type group struct {
		sellerKey
		contract, authorizer stellar.Address
	}
	groups := map[group]redemption{}
	for _, a := range accounts {
		if a.payout == nil && !a.owed().IsZero() {
			key := group{sellerOf(a.Config), a.Contract, a.ReceiverAuthorizer}
			groups[key] = append(groups[key], a)
		}
	}
	for key, channels := range groups {
		if p.isDue(channels, p.limits[key.token], now) {
			due = append(due, split(channels)...)
		}
	}
	slices.SortFunc(due, func(a, b redemption) int { return byUrgency(a[0], b[0]) })
	return due
}

func (p policy) isDue(channels redemption, limits limits, now time.Time) bool {
	var owed channel.Amount
	waited := false
	for _, a := range channels {
		owed, waited = owed.Add(a.owed()), waited || now.Sub(a.owedSince) >= p.redeemEvery
	}
	return channels.isUrgent() || !limits.redeemAt.Exceeds(owed) || waited && !limits.dust.Exceeds(owed)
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
