package buyer

import (
	"context"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/souk402/souk/sdk/channel"
	"github.com/souk402/souk/sdk/stellar"
	"github.com/souk402/souk/sdk/x402"
)

const (
	// maxVouchers is how many one call may send: its first, and one after each of two corrections.
	maxVouchers = 3
	// depositWait is how long other calls wait for one that carries a deposit. Its work may be slow, or its process
	// dead, so the next then carries the same authorization, which can land only once.
	depositWait = 20 * time.Second
	// channelPause is the wait before looking again at a channel that is busy.
	channelPause = 100 * time.Millisecond
)

// A ChannelCall is a call that is paid with a voucher.
type ChannelCall struct {
	channel.Channel
	// Charge is what the call cost: what its receipt says, or else its price if it was served. It is
	// zero if the seller refused the voucher, and nil if unknown. The chain shows only the sum of many charges.
	Charge *big.Int
	// Deposited is what the call was found on chain to have added to the channel, or nil. The purchase's Outcome has the transaction.
	Deposited *big.Int
	// Opened is set if [Buyer.OpenChannel] has succeeded, even if its call then failed.
	Opened bool

	offer     Offer
	challenge x402.PaymentRequired
	payload   channel.Payload // the latest
	vouchers  int             // how many this process has signed
	problem   error           // why a refusal could not be recovered from

	opening channel.Amount // the deposit that OpenChannel was asked for
	lease   time.Time      // the account's DepositingUntil, if this call set it
}

// acceptVoucher gives a purchase its first voucher.
func (b *Buyer) acceptVoucher(ctx context.Context, challenge x402.PaymentRequired, p *Purchase) (err error) {
	if err := checkSecure(p.Offer); err != nil {
		return err
	}
	call := &ChannelCall{Channel: *p.Offer.spend.Channel, offer: p.Offer, challenge: challenge}
	if text := p.Offer.spend.Request.opening; text != "" {
		amount, err := stellar.ParseUnits(text, p.Offer.spend.Asset.Decimals)
		if err != nil {
			return fmt.Errorf("the deposit is not valid: %w", err)
		}
		call.opening = channel.NewAmount(amount)
		if err := call.checkDeposit(call.opening); err != nil {
			return err
		}
	}
	if p.Payment, err = b.signVoucher(ctx, call); err == nil {
		p.Channel = call
	}
	return err
}

// ChannelCallOf returns the call that an earlier payment was for, or nil if it is not a voucher.
// The response may be nil.
func ChannelCallOf(payment *Payment, response *Response) *ChannelCall {
	terms := payment.Payload.Accepted
	if terms.Scheme != x402.SchemeBatch {
		return nil
	}
	payload, payloadErr := channel.ParsePayload(payment.Payload.Payload)
	c, channelErr := channel.For(terms, payload.Config.Payer, payload.Config.PayerAuthorizer, payload.Config.Salt)
	if payloadErr != nil || channelErr != nil {
		return nil
	}
	call := &ChannelCall{Channel: c, payload: payload}
	if response != nil {
		call.readReceipt(response, response.Settlement())
	}
	return call
}

func (c *ChannelCall) ceiling() channel.Amount { return channel.NewAmount(c.offer.spend.Amount) }

func (c *ChannelCall) isOpening() bool { return !c.opening.IsZero() && !c.Opened }

// signVoucher returns a call's next payment, which must end in endVoucher. Only a deposit makes it wait.
func (b *Buyer) signVoucher(ctx context.Context, call *ChannelCall) (*Payment, error) {
	errBusy := errors.New("another call is making a deposit")
	for {
		err := b.Channels.store().UpdateChannel(call.ID, func(r *ChannelRecord) error {
			now := time.Now()
			r.Account.endDeadCalls(now)
			switch {
			case !call.isOpening() && !r.InUse():
				return ErrNoChannel
			case !call.isOpening() && !r.Account.Recovering && r.Account.covers(call.ceiling(), channel.Amount{}):
				call.takeVoucher(&r.Account)
			case now.Before(r.Account.DepositingUntil):
				return errBusy
			default:
				call.lease = now.Add(depositWait)
				if r.Account.DepositingUntil = call.lease; call.isOpening() {
					r.Terms.agree(call.Channel, call.offer.Requirements, call.offer.spend.Request)
				}
			}
			return nil
		})
		switch {
		case errors.Is(err, errBusy):
			if err := sleep(ctx, channelPause); err != nil {
				return nil, err
			}
		case err != nil:
			return nil, err
		case call.lease.IsZero():
			return b.voucherPayment(call, nil, 0)
		default:
			return b.signWithDeposit(ctx, call)
		}
	}
}

func (c *ChannelCall) takeVoucher(account *ChannelAccount) {
	c.payload = c.Payload(account.next(c.ID, c.ceiling(), c.vouchers == 0, time.Now()))
	c.vouchers++
}

// voucherPayment signs the voucher that a call has taken, and saves the payment. The deposit may be nil.
func (b *Buyer) voucherPayment(call *ChannelCall, deposit *channel.Deposit, since uint32) (*Payment, error) {
	if call.payload.Voucher = b.Channels.Key.Sign(call.payload.Voucher); deposit != nil {
		call.payload.Type, call.payload.Deposit = channel.TypeDeposit, deposit
	}
	payment := newPayment(call.offer.Requirements, Spend{}, call.payload.JSON())
	payment.Since = since
	err := payment.echo(call.challenge)
	if err == nil {
		err = call.offer.spend.Request.save(payment)
	}
	if err != nil {
		_, _ = b.Channels.updateAccount(call.ID, func(a *ChannelAccount) { // Otherwise the call counts at its ceiling.
			a.end(call.payload.Voucher, true, nil)
			call.endLease(a)
		})
		return nil, err
	}
	return payment, nil
}

// presentVouchers is present for a call through a channel. A voucher that is refused for a passing cause is followed by another.
func (b *Buyer) presentVouchers(ctx context.Context, request Request, p *Purchase) {
	for call := p.Channel; ; {
		b.present(ctx, request, p)
		if !b.endVoucher(ctx, p) || call.vouchers == maxVouchers {
			return
		}
		payment, err := b.signVoucher(ctx, call)
		if call.problem = err; err != nil {
			return
		}
		p.Payment = payment
	}
}

// endVoucher enters what became of a voucher in its channel's account, and reports whether a new one may succeed.
func (b *Buyer) endVoucher(ctx context.Context, p *Purchase) (again bool) {
	call := p.Channel
	refused, receipt, reason := p.refusedVoucher(), call.readReceipt(p.Response, p.claim), ""
	if refused {
		if call.Charge = new(big.Int); p.Response != nil {
			reason = p.Response.Refusal()
		}
	}
	chain, err := b.chain(p.Payment.Payload.Accepted.Network)
	if b.Channels == nil || err != nil {
		return false // It is a resumed payment of some other buyer's.
	}
	if call.payload.Deposit != nil {
		b.confirmDeposit(ctx, chain, p)
	}
	// The chain is read while the call is in flight, so that no other call finds the account idle but uncorrected.
	var latest reading
	outdated := isOutdated(reason)
	if outdated {
		latest, call.problem = read(ctx, chain, call.Channel, 0)
	}
	_, err = b.Channels.updateAccount(call.ID, func(a *ChannelAccount) {
		if call.vouchers > 0 { // The process that signed a resumed voucher has counted it.
			a.end(call.payload.Voucher, refused, receipt)
		}
		if call.endLease(a); outdated && call.problem == nil {
			a.observe(latest)
			call.problem = a.correct(call.Channel, correctionIn(p.Response, call.ID))
		}
	})
	// If that was not saved, the call stays counted at its ceiling.
	if call.problem = errors.Join(call.problem, err); !refused || call.problem != nil || call.vouchers == 0 {
		return false
	}
	if x402.ClassOf(reason) == x402.ClassRetryLater {
		return sleep(ctx, time.Duration(call.vouchers)*5*channelPause) == nil
	}
	return outdated || reason == x402.CodeVoucherExpired || call.payload.Deposit != nil && call.Deposited != nil
}

// refusedVoucher reports whether the voucher never left, or the seller says that it was not charged.
func (p *Purchase) refusedVoucher() bool {
	r := p.Response
	if r == nil || r.Status != http.StatusPaymentRequired {
		return !p.delivered
	}
	reason := r.Refusal()
	if p.mayLand { // An earlier copy may have been charged, unless the facilitator takes this one for new.
		return isOutdated(reason)
	}
	used := reason == x402.CodeVoucherUsed || x402.ClassOf(reason) == x402.ClassDuplicate
	return !used && !r.pending() && !r.lostSettlement()
}

// isOutdated reports whether a refusal means that the buyer's account of its channel is behind.
func isOutdated(reason string) bool {
	return reason == x402.CodeCumulativeMismatch || reason == x402.CodeExceedsBalance || reason == x402.CodeWithdrawing
}

// readReceipt sets the call's charge, and returns its receipt if it has one. The response may be nil.
func (c *ChannelCall) readReceipt(response *Response, claim x402.SettleResponse) *channel.Receipt {
	var receipt channel.Receipt
	if claim.Success && json.Unmarshal(claim.Extra, &receipt, x402.Lenient) == nil && receipt.IsFor(c.payload.Voucher) {
		c.Charge = receipt.Charged.Int()
		return &receipt
	}
	if c.Charge = nil; response != nil && response.OK() {
		c.Charge = c.payload.Voucher.CallID.Ceiling().Int()
	}
	return nil
}

// correctionIn returns what a 402 says of a channel, if anything.
func correctionIn(response *Response, id channel.ID) channel.Correction {
	challenge, _ := response.Challenge()
	for _, option := range challenge.Accepts {
		if extra, err := channel.ParseExtra(option.Extra); err == nil && extra.State != nil && extra.State.ChannelID == id {
			return extra.Correction
		}
	}
	return channel.Correction{}
}

// Deposited returns what the call was found on chain to have put into a payment channel, as people read it, or "".
func (p *Purchase) Deposited() string {
	if p.Channel == nil || p.Channel.Deposited == nil {
		return ""
	}
	return p.Offer.spend.Asset.Format(p.Channel.Deposited)
}

// channelSummary is Summary for a call through a channel.
func (p *Purchase) channelSummary() string {
	var summary string
	switch call := p.Channel; {
	case p.Paid():
		summary = fmt.Sprintf("%s was paid through the payment channel %.8s", p.Charged(), call.ID)
	case call.Charge != nil && !p.delivered:
		summary = "nothing was paid"
	case call.Charge != nil:
		summary = fmt.Sprintf("the seller says that it charged nothing, though it holds a voucher for %s", p.Offer.Price)
	default:
		summary = fmt.Sprintf("no charge is confirmed, but the seller holds a voucher for %s", p.Offer.Price)
	}
	if p.Channel.Deposited != nil {
		return fmt.Sprintf("%s, after a deposit of %s in transaction %s", summary, p.Deposited(), p.Outcome.Hash)
	}
	if deposit, err := p.Payment.Authorization(); err == nil && p.delivered && p.Outcome.Ledger == 0 {
		return fmt.Sprintf("%s, and a deposit of %s can land until ledger %d", summary, p.Offer.spend.Asset.Format(deposit.Amount), deposit.Expiration)
	}
	return summary
}
