package batch

import (
	"time"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/x402"
)

// maxInFlight bounds the work of adding up one channel's reservations.
const maxInFlight = 1024

// An account is the facilitator's record of a payment channel: a row of payment_channels.
type account struct {
	channel.Channel
	channel.State
	readLedger uint32
	readAt     time.Time

	charged   channel.Amount
	owedSince time.Time // zero while nothing is owed
	voucher   channel.VoucherState

	period        period
	payout        *payout
	payoutTotal   channel.Amount // what the last payout claimed
	failedPayouts int

	// These are added up from its calls.
	reserved channel.Amount
	inFlight int
}

// A period is the calls since the last redemption began.
type period struct {
	start     channel.Amount // what had been charged before them
	calls     int64
	resources []int64 // the keys of their rows of channel_sales
}

// A payout is a redemption or a refund that may still land. A channel is in one at a time.
type payout struct {
	nonce      int64
	expiration uint32
	closing    bool
}

// A moment is what the rules know besides the account.
type moment struct {
	now time.Time
	// lostAt is when the database last may have lost commits.
	lostAt time.Time
}

func (m moment) mayHaveLost(id channel.CallID) bool { return id.Time().Before(m.lostAt) }

// owed returns what has been charged and not yet redeemed.
func (a *account) owed() channel.Amount { return a.charged.Sub(a.TotalClaimed) }

// safeUntil returns the earliest that the payer could withdraw, less a part of the delay.
// For all we know, it began to do so just after the channel was read.
func (a *account) safeUntil(quartersLeft time.Duration) time.Time {
	began := a.readAt
	if a.WithdrawRequestedAt != 0 {
		began = time.Unix(a.WithdrawRequestedAt, 0)
	}
	return began.Add(a.Delay() - a.Delay()/4*quartersLeft)
}

// A call is admitted while three quarters of the delay are left, and charged while two are. The rest is for redeeming it.
const (
	quartersToAdmit  = 3
	quartersToCharge = 2
)

var (
	errUnread = scheme.Refuse(x402.CodeChannelUnread,
		"The facilitator cannot read the payment channel from the chain, so it cannot rule out a withdrawal. Try again later.")
	errWithdrawing = scheme.Refuse(x402.CodeWithdrawing, "The payer is withdrawing from this payment channel. Close it, and open it again.")
	errClosing     = scheme.Refuse(x402.CodeChannelBusy, "The payment channel is being closed. Try again in a few seconds.")
	errRedeeming   = scheme.Refuse(x402.CodeChannelBusy, "The payment channel is being redeemed. Try again in a few seconds.")
	errOtherNonce  = scheme.Refuse(x402.CodeCumulativeMismatch, "The voucher's refundNonce is not the channel's. Read the channel from the chain, and sign a new one.")
	errUncovered   = scheme.Refuse(x402.CodeCumulativeMismatch, "The voucher does not cover the channel's charges, its calls in flight and this call. Sign a new one.")
	errUnfunded    = scheme.Refuse(x402.CodeExceedsBalance, "The voucher is for more than the payment channel's balance. Send a deposit.")
)

// checkOpen refuses a voucher that might not be redeemed in time.
func (a *account) checkOpen(v channel.Voucher, quartersLeft time.Duration, m moment) error {
	late := !m.now.Before(a.safeUntil(quartersLeft))
	switch {
	case a.readAt.Before(m.lostAt) || late && a.WithdrawRequestedAt == 0:
		return errUnread
	case v.RefundNonce != a.RefundNonce:
		return errOtherNonce
	case a.WithdrawRequestedAt != 0 && (late || quartersLeft == quartersToAdmit):
		return errWithdrawing
	case a.payout != nil && a.payout.closing:
		return errClosing
	}
	return nil
}

// checkRoom refuses an amount that, on top of the charges and other reservations, the buyer has
// not signed for or funded. Calls arrive in any order, so a later voucher may be what covers this one.
func (a *account) checkRoom(v channel.Voucher, amount, reserved, deposit channel.Amount) error {
	total, funds := a.charged.Add(reserved).Add(amount), a.Balance.Add(deposit)
	switch {
	case total.Exceeds(v.MaxClaimable.Max(a.voucher.SignedMaxClaimable)):
		return errUncovered
	case total.Max(v.MaxClaimable).Exceeds(funds):
		return errUnfunded
	}
	return nil
}

// checkAdmission refuses a call that is not reserved already. The deposit is one that has yet to land.
func (a *account) checkAdmission(v channel.Voucher, amount, deposit channel.Amount, m moment) error {
	if err := a.checkOpen(v, quartersToAdmit, m); err != nil {
		return err
	}
	if a.inFlight >= maxInFlight {
		return scheme.Refuse(x402.CodeChannelBusy, "The payment channel has %d calls in flight. Try again when some have ended.", maxInFlight)
	}
	return a.checkRoom(v, amount, a.reserved, deposit)
}

// checkRefund refuses to close a channel that could not then pay its seller in full.
func (a *account) checkRefund(v channel.Voucher) error {
	switch {
	case v.RefundNonce != a.RefundNonce:
		return errOtherNonce
	case a.payout != nil && a.payout.closing:
		return errClosing
	case a.Escrow().IsZero():
		return scheme.Refuse(x402.CodeNothingToRefund, "The payment channel holds nothing.")
	case a.inFlight > 0:
		return scheme.Refuse(x402.CodeChannelBusy, "The payment channel has calls in flight. Close it when they have ended.")
	case a.charged.Exceeds(v.MaxClaimable):
		return errUncovered
	}
	return nil
}

// keep remembers a voucher if it is the highest.
func (a *account) keep(v channel.Voucher) {
	if v.MaxClaimable.Exceeds(a.voucher.SignedMaxClaimable) {
		a.voucher = channel.VoucherState{SignedMaxClaimable: v.MaxClaimable, CallID: v.CallID, Signature: v.Signature}
	}
}

func (a *account) add(charge channel.Amount, now time.Time) {
	a.charged = a.charged.Add(charge)
	a.period.calls++
	if a.owedSince.IsZero() && !charge.IsZero() {
		a.owedSince = now
	}
}

// claim returns what redeems every charge so far.
func (a *account) claim() channel.Claim {
	return channel.Claim{Config: a.Config, TotalClaimed: a.charged, Voucher: channel.Voucher{
		ChannelID: a.ID, RefundNonce: a.RefundNonce, MaxClaimable: a.voucher.SignedMaxClaimable, CallID: a.voucher.CallID, Signature: a.voucher.Signature,
	}}
}

// startPayout also starts a new period, so that each row of channel_sales is paid by one transaction.
func (a *account) startPayout(p payout) {
	if a.payout, a.payoutTotal = &p, a.charged; a.charged.Exceeds(a.period.start) {
		a.period = period{start: a.charged}
	}
}

func (a *account) snapshot() channel.Snapshot {
	return channel.Snapshot{ChannelID: a.ID, State: a.State, Charged: a.charged, Reserved: a.reserved}
}

func (a *account) correction() channel.Correction {
	correction := channel.Correction{State: new(a.snapshot())}
	if !a.voucher.SignedMaxClaimable.IsZero() {
		correction.Voucher = new(a.voucher)
	}
	return correction
}
