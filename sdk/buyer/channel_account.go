package buyer

import (
	"time"

	"github.com/souk402/souk/sdk/channel"
)

// resetAge is how old a reading must be before a lower ledger means that a test network was reset, and not that a node lags.
const resetAge = 2 * time.Minute

// A ChannelAccount is a buyer's count of what it has put into a payment channel, and of what it owes there.
type ChannelAccount struct {
	// OnChain is the channel as it was last read. Nothing that a seller says changes it.
	OnChain channel.State `json:"onChain"`
	Ledger  uint32        `json:"ledger"`
	ReadAt  time.Time     `json:"readAt"`

	Tally channel.Tally `json:"tally"`

	// Recovering is set from when a channel is found with no account until a call has shown what is owed there. Calls go one at
	// a time meanwhile: otherwise the seller's highest voucher would be a new one, and prove nothing of the earlier calls.
	Recovering bool `json:"recovering,omitzero"`

	// Deposit is the latest one, until its outcome is known. Only one call at a time carries a
	// deposit, and others that need money wait for it to end, or until DepositingUntil.
	Deposit         *Payment  `json:"deposit,omitzero"`
	DepositingUntil time.Time `json:"depositingUntil,omitzero"`
}

// Left returns how much of the deposits no call has used.
func (a *ChannelAccount) Left() channel.Amount {
	return a.OnChain.Balance.Sub(a.Tally.Owed().Max(a.OnChain.TotalClaimed)).Max(channel.Amount{})
}

// A reading is a channel's state as the chain showed it.
type reading struct {
	channel.State
	ledger uint32
	at     time.Time
	// onPubnet is set on the network that is never reset.
	onPubnet bool
}

func (a *ChannelAccount) observe(r reading) {
	if r.ledger < a.Ledger && (r.onPubnet || r.at.Sub(a.ReadAt) < resetAge) {
		return
	}
	if a.ReadAt.IsZero() {
		a.Recovering = !r.Escrow().IsZero()
	}
	tally := &a.Tally
	if a.ReadAt.IsZero() || r.RefundNonce != tally.RefundNonce || a.OnChain.Balance.Exceeds(r.Balance) {
		tally.Restart(r.State) // No earlier voucher is known to be good.
	}
	// A call whose answer was lost is counted, though its deposit may never have landed.
	tally.Charged = tally.Charged.Min(r.Balance)
	a.OnChain, a.Ledger, a.ReadAt = r.State, r.ledger, r.at
}

// covers reports whether the channel, with a deposit that may be zero, has room for a call.
func (a *ChannelAccount) covers(ceiling, deposit channel.Amount) bool {
	return !a.Tally.Owed().Add(ceiling).Exceeds(a.OnChain.Balance.Add(deposit))
}

// endDeadCalls counts, at their ceilings, calls that have been in flight for so long that their process must have died.
func (a *ChannelAccount) endDeadCalls(now time.Time) {
	if tally := &a.Tally; now.Sub(time.UnixMilli(tally.LastSigned)) > maxValidity {
		tally.Charged, tally.InFlight = tally.Owed(), channel.Amount{}
	}
}

// next returns the unsigned voucher for a call. A call that is refused may ask for another, which is not its first.
func (a *ChannelAccount) next(id channel.ID, ceiling channel.Amount, first bool, now time.Time) channel.Voucher {
	if first {
		return a.Tally.Next(id, ceiling, now)
	}
	return a.Tally.Again(id, ceiling, now)
}

// end takes a call out of flight. The receipt may be nil.
func (a *ChannelAccount) end(v channel.Voucher, refused bool, receipt *channel.Receipt) {
	switch {
	case v.CallID.Ceiling().Exceeds(a.Tally.InFlight): // It was given up for dead, or the account has been lost since.
	case refused:
		a.Tally.Release(v)
	default:
		a.Tally.Charge(v, receipt)
		a.Recovering = a.Recovering && receipt == nil
	}
}

// correct applies a corrective 402, after observe.
func (a *ChannelAccount) correct(c channel.Channel, correction channel.Correction) error {
	err := a.Tally.Correct(c, a.OnChain, correction)
	a.Recovering = a.Recovering && err != nil
	return err
}
