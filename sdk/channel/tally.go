package channel

import (
	"errors"
	"time"
)

// A Tally is a buyer's own count of what it owes in one channel. It decides what each voucher is for, however many calls
// are in flight. Every voucher from Next or Again must end in one call of Charge or Release. It is not safe for concurrent use.
type Tally struct {
	RefundNonce uint32 `json:"refundNonce"`
	// Charged is the most that finished calls have cost, and InFlight is the sum of the others' ceilings.
	Charged  Amount `json:"charged"`
	InFlight Amount `json:"inFlight"`
	// Alone is the call in flight, if it has been the only one since it began.
	Alone CallID `json:"alone,omitzero"`

	// Limit is what the calls so far would have cost at their ceilings, and no voucher is for more. Without it, a seller
	// could refuse a voucher, show it as proof of a debt, and be sent a higher one for the same call.
	Limit Amount `json:"limit"`
	// LastSigned is the time of the latest voucher. Pause is the latest stretch that had none and ended with no call
	// in flight: a voucher from within it shows that this tally has missed calls. All are in Unix milliseconds.
	LastSigned int64    `json:"lastSigned"`
	Pause      [2]int64 `json:"pause"`
	// Unserved is the ceilings of the calls since that pause that are in flight or were refused. A correction adds them to
	// a missed voucher's total only once, or a seller could play two tallies with one key against each other without end.
	Unserved Amount `json:"unserved"`
}

// NewTally returns the tally of a buyer that knows only what the chain says.
func NewTally(onChain State) Tally {
	return Tally{RefundNonce: onChain.RefundNonce, Charged: onChain.TotalClaimed, Limit: onChain.TotalClaimed}
}

// Restart counts afresh from the chain, as when the channel has closed. Calls that have not ended keep their room, unless the seller has claimed it.
func (t *Tally) Restart(onChain State) {
	room := t.Limit.Sub(t.Charged.Max(onChain.TotalClaimed))
	if onChain.TotalClaimed.Exceeds(t.Limit) { // It was claimed with a voucher that this tally missed.
		room = t.Unserved
	}
	t.Limit = onChain.TotalClaimed.Add(room.Max(Amount{}))
	t.RefundNonce, t.Charged = onChain.RefundNonce, onChain.TotalClaimed
}

// Owed returns the most that the channel's calls can cost. A channel's balance must cover this and the next call's ceiling.
func (t *Tally) Owed() Amount { return t.Charged.Add(t.InFlight) }

// Next returns the unsigned voucher for a call, which is in flight from now on. With a ceiling of zero it closes the channel.
func (t *Tally) Next(channel ID, ceiling Amount, now time.Time) Voucher {
	if t.Limit = t.Limit.Add(ceiling); t.InFlight.IsZero() {
		t.Pause, t.Unserved = [2]int64{t.LastSigned, now.UnixMilli()}, Amount{}
	}
	t.Unserved = t.Unserved.Add(ceiling)
	return t.Again(channel, ceiling, now)
}

// Again is Next for a call whose last voucher was released. It does not raise the limit.
func (t *Tally) Again(channel ID, ceiling Amount, now time.Time) Voucher {
	if now.UnixMilli() < t.Pause[1] { // The clock has been set back, so this voucher could pass for a missed one.
		t.Pause = [2]int64{}
	}
	t.LastSigned = max(t.LastSigned, now.UnixMilli())
	t.Charged = t.Charged.Min(t.Limit.Sub(t.InFlight).Sub(ceiling)).Max(Amount{})
	v := Voucher{ChannelID: channel, RefundNonce: t.RefundNonce, MaxClaimable: t.Owed().Add(ceiling).Min(t.Limit), CallID: NewCallID(now, ceiling)}
	if t.Alone = (CallID{}); t.InFlight.IsZero() {
		t.Alone = v.CallID
	}
	t.InFlight = t.InFlight.Add(ceiling)
	return v
}

// Release ends a call that was refused with a 402, or never sent.
func (t *Tally) Release(v Voucher) { t.InFlight = t.InFlight.Sub(v.CallID.Ceiling()) }

// Charge ends any other call, and returns what it cost. With no receipt, or one that makes no sense, that is its ceiling.
func (t *Tally) Charge(v Voucher, receipt *Receipt) Amount {
	t.Release(v)
	cost := v.CallID.Ceiling()
	t.Unserved = t.Unserved.Sub(cost).Max(Amount{})
	credible := receipt != nil && receipt.IsFor(v)
	if credible {
		cost = *receipt.Charged
	}
	if v.RefundNonce != t.RefundNonce {
		return cost
	}
	t.Charged = t.Charged.Add(cost)
	// Calls that were counted at their ceilings may have cost less. Owing less is safe to believe,
	// but the receipt's total is current only if no other call overlapped this one.
	if credible && t.Alone == v.CallID {
		if total := receipt.State.Charged.Add(receipt.State.Reserved); t.Charged.Exceeds(total) {
			t.Charged = total
		}
	}
	return cost
}

// ErrUnproven means that a corrective 402 says that the buyer owes more than it can be shown to have signed for.
var ErrUnproven = errors.New("the seller's account of the payment channel is not backed by a voucher of ours")

// Correct brings the tally in line with a corrective 402, given the channel's state as the buyer has just read it from the chain. It believes
// no more than the chain, or a voucher that the buyer itself signed, allows the seller to claim anyway. It raises the limit only for calls that it has missed.
func (t *Tally) Correct(c Channel, onChain State, correction Correction) (err error) {
	if onChain.RefundNonce > t.RefundNonce {
		t.Restart(onChain)
	}
	// missed is the total as of a voucher that this tally did not sign.
	var provable, missed Amount
	if onChain.TotalClaimed.Exceeds(t.Limit) {
		missed = onChain.TotalClaimed
	}
	var proofIsMissed bool
	if proof := correction.Voucher; proof != nil && c.Signed(proof.Voucher(c.ID, t.RefundNonce)) {
		signed := proof.CallID.Time().UnixMilli()
		provable = proof.SignedMaxClaimable
		proofIsMissed = provable.Exceeds(t.Limit) || t.Pause[0] < signed && signed < t.Pause[1]
	}
	owed := t.Charged.Max(onChain.TotalClaimed)
	if state := correction.State; state != nil && state.RefundNonce == t.RefundNonce {
		if total := state.Charged.Add(state.Reserved); total.Exceeds(owed.Max(provable)) {
			err = ErrUnproven
		} else {
			owed = owed.Max(total)
		}
	}
	if proofIsMissed {
		missed = missed.Max(owed.Min(provable))
	}
	// The new limit does not depend on Charged, which a seller can lower in order to have the same calls added again.
	if !missed.IsZero() {
		t.Limit, t.Unserved = t.Limit.Max(missed.Add(t.Unserved)), Amount{}
	}
	t.Charged, t.Alone = owed.Min(t.Limit.Sub(t.InFlight)).Max(t.Charged), CallID{}
	return err
}
