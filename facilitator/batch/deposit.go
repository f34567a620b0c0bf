package batch

import (
	"cmp"
	"context"
	"errors"

	"github.com/souk402/souk/facilitator/scheme"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/stellarrpc"
	"github.com/souk402/souk/sdk/x402"
)

// depositOf returns an attempt's deposit as a payment to the contract, for the engine.
func depositOf(t *attempt) (*scheme.Payment, error) {
	entry, err := t.Deposit.Entry(t.channel)
	if err != nil {
		return nil, scheme.Refuse(x402.CodeDepositPayload, "deposit.authorization is %v.", err)
	}
	p := newTransaction(t.payment.Network, t.channel, t.channel.DepositTransfer(t.Deposit.Amount), t.payment.Request.Requirements.MaxTimeoutSeconds)
	p.Entry, p.Nonce, p.Expiration = entry.XDR, entry.Nonce, entry.Expiration
	p.Call = stellar.CallEnvelope(t.channel.Deposit(t.Deposit.Amount).Args, entry.XDR).V1.Tx.Operations[0]
	p.SetDigest(t.Deposit.Authorization)
	return p, nil
}

// checkDeposit refuses a new call whose deposit would not land, or could not be paid out. It leaves the attempt with a reading of its channel.
func (d *Desk) checkDeposit(ctx context.Context, t *attempt) error {
	p, err := depositOf(t)
	if err != nil {
		return err
	}
	if t.limits.minDeposit.Exceeds(t.Deposit.Amount) {
		// One that was sent before the minimum rose must still be told its outcome.
		if sent, err := d.engine.Find(ctx, p.From, p.Nonce); sent == nil {
			return cmp.Or[error](err, scheme.Refuse(x402.CodeDepositTooSmall, "A deposit must be at least %s.", t.limits.minDeposit))
		}
	}
	t.depositLife = d.engine.TimeToSettle(p)
	var seen bool
	var pending *payout
	if err := d.apply(ctx, t, func(e *entry) error { seen, pending = e.call != nil, e.payout; return nil }); err != nil || seen {
		return err
	}
	if t.barred != nil {
		return t.barred
	}
	if err := d.readFor(ctx, t, 0, pending); err != nil {
		return err
	}
	if t.reading.WithdrawRequestedAt != 0 {
		return errWithdrawing
	}
	if err := d.engine.Simulate(ctx, p, t.caller); err != nil {
		return err
	}
	t.depositLife = d.engine.TimeToSettle(p) // The simulation has shown a later ledger.
	return d.checkReceiver(ctx, t)
}

// checkReceiver makes up for the simulation that an exact payment has: no deposit touches the receiver.
func (d *Desk) checkReceiver(ctx context.Context, t *attempt) error {
	ctx, cancel := context.WithTimeout(d.engine.OnBehalfOf(ctx, t.caller, t.payment), readTimeout)
	defer cancel()
	rpc, err := d.engine.CurrentRPC(t.reading.ledger)
	if err == nil {
		_, err = rpc.Balance(ctx, t.Config.Token, t.Config.Receiver)
	}
	if errors.Is(err, stellarrpc.ErrNoBalance) {
		return scheme.Refuse(x402.CodeRecipientTrustlineMissing, "payTo has no account, or no trustline for the asset, so the channel could not pay it.")
	}
	return err
}

// landDeposit returns the deposit's transaction, if Souk sent it, and leaves the attempt with a reading that shows it.
func (d *Desk) landDeposit(ctx context.Context, t *attempt) (hash string, err error) {
	p, err := depositOf(t)
	var useful bool
	if err == nil {
		err = d.apply(ctx, t, func(e *entry) error {
			err := e.prepare(t)
			useful = err == nil && e.needsDeposit(t)
			return err
		})
	}
	if err != nil {
		return "", err
	}
	if !useful {
		// Sending it now could only turn a repeat's success into a refusal, or move money for a call that is refused.
		if record, err := d.engine.Find(ctx, p.From, p.Nonce); err != nil || record == nil {
			return "", err
		}
	}
	hash, ledger, err := d.engine.Land(ctx, p, t.caller)
	if refusal, ok := errors.AsType[*scheme.Refusal](err); ok && refusal.Code == x402.CodeNonceUsed {
		// Someone else may have landed it since it was verified. The channel's balance then decides.
		return "", d.readFor(ctx, t, p.Since, nil)
	}
	if err == nil && d.readFor(ctx, t, ledger, nil) != nil {
		err = errLandedUnread
	}
	return hash, err
}

// needsDeposit reports whether a call that has been admitted has yet to be charged, and could be once its deposit lands.
func (e *entry) needsDeposit(t *attempt) bool {
	return e.call.isHeld(e.now) || !e.call.isOver() && e.checkAdmission(t.Voucher, t.charge, t.Deposit.Amount, e.moment) == nil
}

var errLandedUnread = scheme.Refuse(x402.CodePending,
	"The transaction has landed, and the facilitator has yet to read the payment channel. Send the same request again; do not sign another.")
