package channel

import (
	"errors"
	"time"
)

// A Tally is a buyer's own count of what it owes in one channel. It decides what each voucher is for, however many
// calls are in flight. Every voucher from Next must end in one call of Charge or Release. It is not safe for concurrent use.
type Tally struct {
	RefundNonce uint32 `json:"refundNonce"`
	// Charged is the most that finished calls have cost, and InFlight is the sum of the others' ceilings.
	Charged  Amount `json:"charged"`
	InFlight Amount `json:"inFlight"`
	// Alone is the call in flight, if it has been the only one since it began.
	Alone CallID `json:"alone,omitzero"`
}

// NewTally returns the tally of a buyer that knows only what the chain says.
func NewTally(onChain State) Tally {
	return Tally{RefundNonce: onChain.RefundNonce, Charged: onChain.TotalClaimed}
}

// Owed returns the most that the channel's calls can cost. A channel's balance must cover this and the next call's ceiling.
func (t *Tally) Owed() Amount { return t.Charged.Add(t.InFlight) }

// Next returns the unsigned voucher for a call, which is in flight from now on. With a ceiling of zero it closes the channel.
func (t *Tally) Next(channel ID, ceiling Amount, now time.Time) Voucher {
	v := Voucher{ChannelID: channel, RefundNonce: t.RefundNonce, MaxClaimable: t.Owed().Add(ceiling), CallID: NewCallID(now, ceiling)}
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

// Correct brings the tally in line with a corrective 402, given the channel's state as the buyer has just read it from
// the chain. It believes no more than the chain, or a voucher that the buyer itself signed, allows the seller to claim anyway.
func (t *Tally) Correct(c Channel, onChain State, correction Correction) error {
	if onChain.RefundNonce > t.RefundNonce {
		t.RefundNonce, t.Charged = onChain.RefundNonce, onChain.TotalClaimed
	}
	t.Charged, t.Alone = t.Charged.Max(onChain.TotalClaimed), CallID{}
	state, proof := correction.State, correction.Voucher
	if state == nil || state.RefundNonce != t.RefundNonce {
		return nil
	}
	total := state.Charged.Add(state.Reserved)
	if !total.Exceeds(t.Charged) {
		return nil
	}
	if proof == nil || total.Exceeds(proof.SignedMaxClaimable) || !c.Signed(proof.Voucher(c.ID, t.RefundNonce)) {
		return ErrUnproven
	}
	t.Charged = total
	return nil
}
