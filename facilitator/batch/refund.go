package batch

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/facilitator/store"
	"github.com/souk402/souk/internal/platform/retry"
	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/x402"
)

// redemptionWait is how long a refund waits for a redemption of its channel, which takes a ledger or two.
const redemptionWait = 15 * time.Second

// verifyRefund reserves nothing: the channel stays open to calls until its refund is settled.
func (e *entry) verifyRefund(t *attempt) error {
	if e.call != nil {
		return errUsed
	}
	if _, err := t.newCall(e.moment); err != nil {
		return err
	}
	if t.reading == nil {
		return errUnread
	}
	return e.checkRefund(t.Voucher)
}

// startRefund stops the channel's calls until the payout lands or expires.
func (e *entry) startRefund(t *attempt, out payout) error {
	if err := e.verifyRefund(t); err != nil {
		return err
	}
	// After a failure the seller's turn comes first, or a buyer could hold off every redemption with refunds that it makes fail.
	if e.payout != nil || e.failedPayouts > 0 {
		return errRedeeming
	}
	e.call, _ = t.newCall(e.moment)
	e.call.amount = e.Balance.Sub(e.charged)
	e.startPayout(out)
	return nil
}

// settleRefund gives a refund's one success, once it has landed.
func (e *entry) settleRefund(t *attempt) (repeat bool, err error) {
	switch {
	case e.call == nil:
		return false, errLost
	case e.call.isOver():
		return t.hasIdempotencyKey, t.checkSettler(e.call, e.moment)
	}
	e.finish(t)
	return false, nil
}

// landRefund closes the channel. It returns the transaction, and leaves the attempt with a reading that shows it.
func (d *Desk) landRefund(ctx context.Context, t *attempt) (hash string, err error) {
	out, closing, err := d.startRefund(ctx, t)
	if err != nil {
		return "", err
	}
	if closing == nil {
		return d.findRefund(ctx, t, out)
	}

	claim := channel.Claim{Config: t.Config, Voucher: t.Voucher, TotalClaimed: closing.charged}
	to, amount := t.Config.Receiver, closing.owed()
	if amount.IsZero() {
		to, amount = t.Config.Payer, closing.Escrow()
	}
	p, err := d.signPayout(t.channel, channel.Refund(d.contract, t.Config.ReceiverAuthorizer, claim, closing.owed()), out, to, amount)
	if err != nil {
		return "", err
	}
	// The fee is the caller's, but the signer is ours, and no block may trap a buyer's money.
	caller := t.caller
	caller.IsPayer = true
	hash, ledger, err := d.engine.Land(ctx, p, caller)
	if err == nil && d.readFor(ctx, t, ledger, &out) != nil {
		err = errLandedUnread
	}
	return hash, err
}

// startRefund returns the attempt's payout, which a repeat of the request shares. It also returns
// the account as that payout found it, unless the payout is over or the chain shows its effect.
func (d *Desk) startRefund(ctx context.Context, t *attempt) (out payout, closing *account, err error) {
	seed := slices.Concat(t.channel.ID[:], t.Voucher.CallID[:])
	for deadline := time.Now().Add(redemptionWait); ; t.reading = nil {
		err = d.apply(ctx, t, func(e *entry) error {
			out, closing = d.newPayout(seed, e.readLedger), nil
			if out.closing = true; e.call == nil {
				if err := e.startRefund(t, out); err != nil {
					return err
				}
			}
			if e.payout != nil && e.payout.nonce == out.nonce && e.RefundNonce == t.Voucher.RefundNonce {
				out, closing = *e.payout, new(*e.account)
			}
			return nil
		})
		if !errors.Is(err, errRedeeming) || time.Now().After(deadline) || retry.Sleep(ctx, min(d.policy.tick, time.Second)) != nil {
			return out, closing, err
		}
	}
}

// findRefund answers a repeat of a refund that needs no more sending.
func (d *Desk) findRefund(ctx context.Context, t *attempt, out payout) (hash string, err error) {
	record, err := d.engine.Find(ctx, t.Config.ReceiverAuthorizer, out.nonce)
	switch {
	case err != nil || record == nil:
		return "", cmp.Or[error](err, errUsed)
	case record.State == store.Failed:
		return record.Hash(), &scheme.Refusal{Code: record.FailureCode, Reason: record.FailureReason}
	case record.State == store.Pending:
		return record.Hash(), scheme.Refuse(x402.CodePending, "The refund has been sent, and its outcome is not proven yet. Send the same request again.")
	}
	return record.Hash(), nil
}
