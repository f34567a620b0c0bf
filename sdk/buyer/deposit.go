package buyer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/landing"
	"github.com/souk402/souk/sdk/stellar"
)

var errWithdrawing = errors.New("a withdrawal from the payment channel is under way")

// checkDeposit refuses an amount that the seller would not take.
func (c *ChannelCall) checkDeposit(amount channel.Amount) error {
	extra, err := channel.ParseExtra(c.offer.Requirements.Extra)
	if least, format := extra.MinDeposit.Max(c.ceiling()), c.offer.spend.Asset.Format; err == nil && least.Exceeds(amount) {
		return fmt.Errorf("the payment channel's deposit is %s, and the seller needs at least %s", format(amount.Int()), format(least.Int()))
	}
	return err
}

func (c *ChannelCall) endLease(account *ChannelAccount) {
	if account.DepositingUntil.Equal(c.lease) {
		account.DepositingUntil = time.Time{}
	}
	c.lease = time.Time{}
}

// signWithDeposit is signVoucher for the one call that may deposit.
func (b *Buyer) signWithDeposit(ctx context.Context, call *ChannelCall) (*Payment, error) {
	carrier, err := b.depositFor(ctx, call)
	var deposit *channel.Deposit
	var added channel.Amount
	if carrier != nil {
		deposit = ChannelCallOf(carrier, nil).payload.Deposit
		added = deposit.Amount
	}
	_, saveErr := b.Channels.updateAccount(call.ID, func(a *ChannelAccount) {
		if a.Deposit = cmp.Or(carrier, a.Deposit); err == nil && !a.covers(call.ceiling(), added) {
			err = errors.New("the calls in flight need more than the payment channel's deposit")
		}
		if err == nil {
			call.takeVoucher(a)
		}
		if err != nil || deposit == nil && !a.Recovering {
			call.endLease(a)
		}
	})
	switch {
	case err != nil || saveErr != nil:
		return nil, cmp.Or(err, saveErr)
	case deposit == nil:
		return b.voucherPayment(call, nil, 0)
	}
	return b.voucherPayment(call, deposit, carrier.Since)
}

// depositFor returns a payment that holds the deposit for a call, or nil if the chain shows that none is needed after all.
func (b *Buyer) depositFor(ctx context.Context, call *ChannelCall) (*Payment, error) {
	record, err := b.Channels.store().Channel(call.ID)
	if err != nil {
		return nil, err
	}
	earlier, outcome := record.Account.Deposit, landing.Outcome{}
	if earlier != nil {
		outcome, _ = b.Confirm(ctx, earlier, "", 0) // If the chain cannot be read, that shows next.
	}
	if record, err = b.noteDeposit(ctx, call.offer.spend.Chain, call, earlier, outcome); err != nil {
		return nil, err
	}
	amount := record.Terms.TopUp
	switch {
	case record.Account.OnChain.WithdrawRequestedAt != 0:
		return nil, errWithdrawing
	case call.isOpening():
		amount = call.opening
	case !record.InUse():
		return nil, ErrNoChannel
	case record.Account.covers(call.ceiling(), channel.Amount{}):
		return nil, nil
	}
	if err := call.checkDeposit(amount); err != nil {
		return nil, err
	}
	// A call that failed leaves its deposit unused. Sending that one again asks nothing more of the budget.
	if earlier != nil && outcome.Status == landing.Pending && earlier.Payload.Accepted.MaxTimeoutSeconds <= call.offer.Requirements.MaxTimeoutSeconds {
		a, err := earlier.Authorization()
		if err == nil && a.Amount.Cmp(amount.Int()) == 0 && record.Account.Ledger+(a.Expiration-a.Since)/3 < a.Expiration {
			return earlier, nil
		}
	}
	return b.signDeposit(ctx, call, amount)
}

// signDeposit simulates a plain transfer to the contract, which fails where the deposit would. The payment has no voucher yet.
func (b *Buyer) signDeposit(ctx context.Context, call *ChannelCall, amount channel.Amount) (*Payment, error) {
	spend, err := b.spendFor(call.offer)
	if err != nil {
		return nil, err
	}
	spend.Transfer, spend.Deposit = call.DepositTransfer(amount), true
	if err := b.checkBudget(spend); err != nil {
		return nil, err
	}
	if err := prepareThrough(ctx, call.offer.Requirements, &spend, call.Contract, channel.Code); err != nil {
		return nil, err
	}
	entry, err := b.authorize(ctx, spend, call.Deposit(amount).Authorization(stellar.CredentialsV1, spend.Nonce, spend.Expiration))
	if err != nil {
		return nil, err
	}
	payload, err := call.DepositPayload(channel.Voucher{CallID: channel.NewCallID(time.Now(), call.ceiling())}, amount, entry)
	return newPayment(call.offer.Requirements, spend, payload.JSON()), err
}

// confirmDeposit looks for the deposit that a call carried. If it is not found, the next call that needs it looks again.
func (b *Buyer) confirmDeposit(ctx context.Context, chain Chain, p *Purchase) {
	var timeout time.Duration
	if p.claim.Transaction != "" && ctx.Err() == nil {
		timeout = ConfirmTimeout
	}
	// A caller that has its answer may hang up, while other calls wait for this deposit.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), timeout+finalCheckTimeout)
	defer cancel()
	if p.Outcome, _ = b.Confirm(ctx, p.Payment, p.claim.Transaction, timeout); p.Outcome.Status == landing.Landed {
		p.Channel.Deposited = p.Channel.payload.Deposit.Amount.Int()
	}
	if p.Outcome.Status != landing.Pending {
		_, p.Channel.problem = b.noteDeposit(ctx, chain, p.Channel, p.Payment, p.Outcome)
	}
}

// noteDeposit reads a channel from the chain, and enters the outcome of a deposit, which may be nil, in its record.
func (b *Buyer) noteDeposit(ctx context.Context, chain Chain, call *ChannelCall, deposit *Payment, outcome landing.Outcome) (updated ChannelRecord, _ error) {
	latest, err := read(ctx, chain, call.Channel, outcome.Ledger)
	if err != nil {
		return updated, err
	}
	err = b.Channels.store().UpdateChannel(call.ID, func(r *ChannelRecord) error {
		if r.Account.observe(latest); outcome.Status != landing.Pending {
			ended, _ := deposit.Authorization() // It has an outcome.
			if r.Account.Deposit != nil && isSameDeposit(r.Account.Deposit, ended) {
				if r.Account.Deposit = nil; call.lease.IsZero() { // This call has resumed it, for a process that died.
					r.Account.DepositingUntil = time.Time{}
				}
			}
			// An opening that was interrupted, and is run again, has made its deposit already.
			ours := call.vouchers > 0 || !r.InUse() && !latest.Escrow().IsZero()
			if call.isOpening() && ours && outcome.Status == landing.Landed && ended.Amount.Cmp(call.opening.Int()) == 0 {
				r.Terms.TopUp, call.Opened = call.opening, true
			}
		}
		updated = *r
		return nil
	})
	return updated, err
}

func isSameDeposit(payment *Payment, other landing.Authorization) bool {
	a, err := payment.Authorization()
	return err == nil && a.Nonce == other.Nonce
}

// depositIn returns the authorization of the deposit that a voucher's payment carries.
func depositIn(payment *Payment) (landing.Authorization, error) {
	call := ChannelCallOf(payment, nil)
	if call == nil || call.payload.Deposit == nil {
		return landing.Authorization{}, errors.New("the payment is a voucher, which the chain does not show")
	}
	deposit := call.payload.Deposit
	entry, err := deposit.Entry(call.Channel)
	if err != nil {
		return landing.Authorization{}, fmt.Errorf("the deposit's authorization is %w", err)
	}
	return landing.Authorization{
		Transfer: call.DepositTransfer(deposit.Amount), Nonce: entry.Nonce, Expiration: entry.Expiration, Since: payment.Since, Deposit: true,
	}, nil
}
